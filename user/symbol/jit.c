#include "symbol/jit.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "proc/process.h"
#include "proc/root.h"
#include "symbol/perf_map.h"

#include <fcntl.h>
#include <sys/stat.h>

#define MOST_BYTES (256 << 20)
// Counts can follow word of a process's end by a period.
#define PERIODS_AFTER_END 3
// File times are coarse, and clocks are set.
#define CLOCK_SLACK (2 * SECOND)

struct place {
    int tmp; // a handle on the directory, or -1
    uid_t user;
};

struct jit_process {
    // Under the mutex
    struct process_identity identity;
    struct place place;
    int last_map; // as it was at the end, until that is read; or -1
    bool has_ended;

    PerfMap *map;
    bool is_fresh; // in this period
    unsigned periods_since_end;
};

struct jit {
    GMutex mutex;
    GHashTable *processes;

    size_t bytes;
    bool is_cut_short;
};

static void free_process(void *data)
{
    struct jit_process *process = data;
    close_fd(&process->place.tmp);
    close_fd(&process->last_map);
    perf_map_free(process->map);
    g_free(process);
}

Jit *jit_new(void)
{
    Jit *jit = g_new0(Jit, 1);
    jit->processes = g_hash_table_new_full(nullptr, nullptr, nullptr, free_process);
    return jit;
}

void jit_free(Jit *jit)
{
    g_hash_table_unref(jit->processes);
    g_free(jit);
}

static struct jit_process *find(const Jit *jit, uint32_t id)
{
    return g_hash_table_lookup(jit->processes, GUINT_TO_POINTER(id));
}

// Leaves it as it was if the process has gone.
static void look_up_place(struct jit_process *process)
{
    int pid = (int)process->identity.pid;
    auto_fd root = root_open(pid);
    struct place place = {root < 0 ? -1 : root_open_folder(root, "/tmp"), 0};

    if (place.tmp >= 0 && proc_user_of(pid, &place.user)) {
        close_fd(&process->place.tmp);
        process->place = place;
    } else {
        close_fd(&place.tmp);
    }
}

void jit_see_process(Jit *jit, const struct process_identity *identity, uint32_t parent,
                     bool wants_stacks)
{
    LOCK(&jit->mutex);
    struct jit_process *process = find(jit, identity->id);
    const struct jit_process *forebear = find(jit, parent);

    if (!process) {
        process = g_new(struct jit_process, 1);
        *process = (struct jit_process){.identity = *identity, .place.tmp = -1, .last_map = -1};
        g_hash_table_insert(jit->processes, GUINT_TO_POINTER(identity->id), process);
    }
    if (!wants_stacks)
        return;
    look_up_place(process);
    if (process->place.tmp < 0 && forebear && forebear->place.tmp >= 0)
        process->place =
            (struct place){fcntl(forebear->place.tmp, F_DUPFD_CLOEXEC, 0), forebear->place.user};
}

// Such a file was left by an earlier process with the same pid.
static bool predates(const struct stat *status, const struct process_identity *identity)
{
    struct timespec up;
    clock_gettime(CLOCK_BOOTTIME, &up);
    int64_t age = up.tv_sec * SECOND + up.tv_nsec - (int64_t)identity->start_ns;
    return status->st_mtime < (g_get_real_time() * MICROSECOND - age - CLOCK_SLACK) / SECOND;
}

// Anybody can write to /tmp, and so could put names into another user's stacks.
static int open_map(const struct jit_process *process)
{
    g_autofree char *name = g_strdup_printf("perf-%u.map", process->identity.ns_pid);
    int fd = process->place.tmp < 0 ? -1 : root_open_entry(process->place.tmp, name);
    struct stat status;

    if (fd >= 0 && (fstat(fd, &status) || (status.st_uid && status.st_uid != process->place.user) ||
                    status.st_nlink > 1 || predates(&status, &process->identity)))
        close_fd(&fd);
    return fd;
}

bool jit_end_process(Jit *jit, uint32_t id, bool keep_names)
{
    LOCK(&jit->mutex);
    struct jit_process *process = find(jit, id);

    if (!process || process->has_ended)
        return false;
    process->has_ended = true;
    process->last_map = keep_names ? open_map(process) : -1;
    close_fd(&process->place.tmp);
    return process->last_map >= 0;
}

// Gives the process, and in `fd` its map if there may be something new in it.
static struct jit_process *take_news(Jit *jit, uint32_t id, int *fd)
{
    LOCK(&jit->mutex);
    struct jit_process *process = find(jit, id);

    if (process && process->has_ended) {
        *fd = g_steal_fd(&process->last_map);
    } else if (process && !process->is_fresh) {
        process->is_fresh = true;
        look_up_place(process);
        *fd = open_map(process);
    }
    return process;
}

static void forget_map(Jit *jit, struct jit_process *process)
{
    jit->bytes -= process->map ? perf_map_bytes(process->map) : 0;
    g_clear_pointer(&process->map, perf_map_free);
}

static const PerfMap *current_map(Jit *jit, uint32_t id)
{
    auto_fd fd = -1;
    struct jit_process *process = take_news(jit, id, &fd);

    if (fd >= 0 && jit->bytes > MOST_BYTES) {
        jit->is_cut_short = true;
        forget_map(jit, process); // its names may be stale by now
    } else if (fd >= 0) {
        process->map = process->map ? process->map : perf_map_new();
        jit->bytes -= perf_map_bytes(process->map);
        perf_map_update(process->map, fd);
        jit->bytes += perf_map_bytes(process->map);
    }
    return process ? process->map : nullptr;
}

void jit_read_last(Jit *jit, uint32_t process)
{
    current_map(jit, process);
}

const char *jit_find(Jit *jit, uint32_t process, uint64_t address, uint64_t *displacement)
{
    const PerfMap *map = current_map(jit, process);
    return map ? text_name(perf_map_find(map, address, displacement)) : nullptr;
}

void jit_end_period(Jit *jit)
{
    LOCK(&jit->mutex);
    table_each(struct jit_process, process, jit->processes) {
        process->is_fresh = false;
        if (process->has_ended && ++process->periods_since_end >= PERIODS_AFTER_END) {
            forget_map(jit, process);
            g_hash_table_iter_remove(&process_at);
        }
    }
}

bool jit_is_cut_short(const Jit *jit)
{
    return jit->is_cut_short;
}
