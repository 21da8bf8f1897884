#include "trace/worker.h"

#include "base/clock.h"

#include <glib.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct worker {
    GThread *thread;
    worker_turn turn;
    void *context;
    int ring, bell, other;
    atomic_bool stopping;
};

static void *run(void *data)
{
    Worker *worker = data;
    struct pollfd sources[] = {
        {worker->ring, POLLIN, 0}, {worker->bell, POLLIN, 0}, {worker->other, POLLIN, 0}};

    while (!worker->stopping) {
        struct timespec timeout = clock_until(worker->turn(worker->context));
        eventfd_t rings;
        if (ppoll(sources, G_N_ELEMENTS(sources), &timeout, nullptr) > 0 && sources[1].revents)
            eventfd_read(worker->bell, &rings);
    }
    return nullptr;
}

Worker *worker_start(const char *name, const struct ring_buffer *ring, int other, worker_turn turn,
                     void *context)
{
    Worker *worker = g_new0(Worker, 1);
    worker->other = other;
    worker->turn = turn;
    worker->context = context;
    worker->ring = ring_buffer__epoll_fd(ring);
    worker->bell = eventfd(0, EFD_CLOEXEC);
    worker->thread = g_thread_new(name, run, worker);
    return worker;
}

void worker_wake(Worker *worker)
{
    if (worker)
        eventfd_write(worker->bell, 1);
}

void worker_stop(Worker *worker)
{
    if (!worker)
        return;
    worker->stopping = true;
    worker_wake(worker);
    g_thread_join(worker->thread);
    close(worker->bell);
    g_free(worker);
}
