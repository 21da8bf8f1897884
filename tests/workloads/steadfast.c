// Does the kinds of work that its arguments name, the first on its main thread, and aborts if any
// of them goes differently than it must. At the end of its input it says "steady", and the longest
// gap that "clock" saw.
#include "workload.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fputs("not " #condition "\n", stderr), abort()))
#define BLOCKS 64

static thread_local volatile long signals_taken;
static long longest_stop;

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void allocate(void)
{
    unsigned char *blocks[BLOCKS] = {};

    for (unsigned turn = 1; turn % 20000; turn++) {
        unsigned char **block = &blocks[turn * 7 % BLOCKS], mark = turn * 7 % BLOCKS;
        size_t size = 1 + turn * 2654435761U % (turn % 16 ? 200 : 9000);
        CHECK(!*block || **block == mark);
        errno = EDOM;
        if (turn % 3) {
            free(*block);
            *block = turn % 5 ? malloc(size) : calloc(size, 1);
        } else {
            *block = realloc(*block, size); // NOLINT: a failure aborts
        }
        CHECK(*block && errno == EDOM);
        memset(*block, mark, size);
    }
    for (int i = 0; i < BLOCKS; i++)
        free(blocks[i]);
}

typedef double vector __attribute__((vector_size(32)));

// A leaf, so that its array lies in the red zone.
static inline __attribute__((always_inline)) double sum_series(long terms)
{
    volatile long below[12];
    vector sum = {}, term = {1, 2, 3, 4};
    long double extended = 0;

    for (int i = 0; i < 12; i++)
        below[i] = i;
    REPEAT(terms)
    {
        sum += term *= 0.999999;
        extended += 0.1L;
    }
    for (int i = 0; i < 12; i++)
        extended += below[i] * i;
    return sum[0] + sum[1] * 3 + sum[2] * 5 + sum[3] * 7 + (double)extended;
}

FRAME static double sum_narrow(void)
{
    return sum_series(200000);
}

FRAME __attribute__((target("avx"))) static double sum_wide(void)
{
    return sum_series(200000);
}

static void compute(void)
{
    static double expected;
    double found = __builtin_cpu_supports("avx") ? sum_wide() : sum_narrow();
    CHECK(!expected || found == expected);
    expected = found;
}

static void spawn(void)
{
    int status, child = fork();
    if (!child) {
        allocate();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && !status);
}

static void load(void)
{
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the test names it
    void *library = dlopen(getenv("PLUGIN"), RTLD_LAZY);
    void *(*function)(size_t) = dlsym(library, "plugin_allocate");
    REPEAT(200) free(function(50));
    CHECK(!dlclose(library));
}

static void on_signal(int number)
{
    signals_taken += number > 0;
}

// They are queued, so each must come once, and only when it is let in.
static void take_signals(void)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, SIGRTMIN);
    signals_taken = 0;
    pthread_sigmask(SIG_BLOCK, &one, nullptr);
    REPEAT(5) pthread_kill(pthread_self(), SIGRTMIN);
    usleep(200);
    CHECK(signals_taken == 0);
    pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
    REPEAT(50) pthread_kill(pthread_self(), SIGRTMIN);
    CHECK(signals_taken == 55);
}

static void wait_for_input(void)
{
    struct epoll_event event = {EPOLLIN, {}};
    int events = epoll_create1(0);

    epoll_ctl(events, EPOLL_CTL_ADD, STDIN_FILENO, &event);
    CHECK(epoll_wait(events, &event, 1, -1) == 1);
    close(events);
}

static void sleep_fully(void)
{
    long start = now_ns();
    CHECK(!usleep(5000) && now_ns() - start >= 5000000);
}

static void time_stops(void)
{
    long last = now_ns();
    REPEAT(100000)
    {
        long now = now_ns();
        longest_stop = now - last > longest_stop ? now - last : longest_stop;
        last = now;
    }
}

static void *work(void *name)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {{"malloc", allocate},   {"compute", compute},      {"fork", spawn},
                 {"dlopen", load},       {"signals", take_signals}, {"epoll", wait_for_input},
                 {"sleep", sleep_fully}, {"clock", time_stops}};
    size_t kind = 0;
    sigset_t before = {}, after = {};

    while (strcmp(kinds[kind].name, name) != 0)
        kind++;
    pthread_sigmask(SIG_BLOCK, nullptr, &before);
    do
        kinds[kind].run();
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) == 0);
    pthread_sigmask(SIG_BLOCK, nullptr, &after);
    CHECK(!memcmp(&before, &after, sizeof(before)));
    return nullptr;
}

int main(int argc, char **argv)
{
    static char signal_stack[1 << 16];
    pthread_t threads[16];
    stack_t stack = {.ss_sp = signal_stack, .ss_size = sizeof(signal_stack)};

    sigaltstack(&stack, nullptr);
    signal(SIGRTMIN, on_signal);
    for (int i = 2; i < argc; i++)
        pthread_create(&threads[i], nullptr, work, argv[i]);
    printf("ready %d\n", getpid());
    fflush(stdout);
    work(argv[1]);
    for (int i = 2; i < argc; i++)
        pthread_join(threads[i], nullptr);
    CHECK(!sigaltstack(nullptr, &stack) && stack.ss_sp == signal_stack);
    printf("steady %ld\n", longest_stop);
    return 0;
}
