// Does what each line of its input says, and answers with one line. The commands are in `commands`.
// With arguments, each is such a line. It allocates only when it is told to.
#include "workload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *own_path, *text;
static long first, second;

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

FRAME static void allocate_blocks(long count, size_t size)
{
    REPEAT(count) free(keep(malloc(size)));
}

static long alloc(void)
{
    allocate_blocks(first, second);
    return first;
}

static long usable(void)
{
    return (long)malloc_usable_size(keep(malloc(first)));
}

static long leak(void)
{
    REPEAT(first) memset(keep(malloc(second)), 1, second);
    return first;
}

static atomic_bool stopping;
static atomic_long background_calls;
static pthread_t background[8];
static int background_count;

FRAME static void work(long steps)
{
    unsigned long value = steps;
    REPEAT(steps) value = (unsigned long)keep((void *)(value * 6364136223846793005UL + 1));
}

// Three small blocks to each larger one, with `steps` of work before each.
static void *churn(void *steps)
{
    long calls = 0;
    for (; !stopping; calls++) {
        work((long)steps);
        free(keep(malloc(calls % 4 ? 40 : 600)));
    }
    background_calls += calls;
    return nullptr;
}

static void *spin(void *unused)
{
    while (!stopping)
        work(1000);
    return unused;
}

// Forks, vforks, execs and unloads a library without end. Aborts if anything comes to harm.
static void *storm(void *library)
{
    for (volatile long round = 0; !stopping; round++) {
        int status, child = round % 3 ? fork() : vfork(); // NOLINT: vfork is what is being tried
        if (!child) {
            if (round % 3)
                allocate_blocks(2000, 64); // NOLINT
            if (round % 3 != 1)
                execl(own_path, own_path, "quit", nullptr);
            _exit(0);
        }
        void *handle = dlopen(library, RTLD_NOW);
        void *(*allocate)(size_t) = dlsym(handle, "plugin_allocate");
        free(allocate(50));
        dlclose(handle);
        if (waitpid(child, &status, 0) != child || status)
            abort();
        background_calls++;
    }
    return nullptr;
}

static long start(void *(*body)(void *), void *argument)
{
    stopping = 0;
    return pthread_create(&background[background_count++], nullptr, body, argument);
}

// Keeps the lock on its mappings contended.
static void *remap(void *unused)
{
    while (!stopping)
        munmap(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    return unused;
}

static long start_remap(void)
{
    return start(remap, nullptr);
}

static long start_churn(void)
{
    return start(churn, (void *)first);
}

static long start_spin(void)
{
    return start(spin, nullptr);
}

static long start_storm(void)
{
    return start(storm, strdup(text));
}

static int wait_for_ever(void *unused)
{
    return pause() + !!unused;
}

// As vfork's child is until its exec, but the parent goes on.
static long vfork_child(void)
{
    static char stack[1 << 16] __attribute__((aligned(16)));
    return clone(wait_for_ever, stack + sizeof(stack), CLONE_VM | SIGCHLD, nullptr);
}

static long stop(void)
{
    stopping = 1;
    while (background_count)
        pthread_join(background[--background_count], nullptr);
    return atomic_exchange(&background_calls, 0);
}

// `first` calls a second, in a burst each millisecond, of `second` bytes. One in 16 is kept.
static void *pace(void *packed)
{
    long rate = (long)packed >> 32, size = (int)(long)packed, calls = 0;
    for (long tick = 1, due = now_ns(); !stopping; tick++) {
        for (; calls < tick * rate / 1000; calls++, background_calls++) {
            if (calls % 16)
                allocate_blocks(1, size);
            else
                memset(keep(malloc(size)), 1, size);
        }
        due += 1000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){due / 1000000000, due % 1000000000}, nullptr);
    }
    return nullptr;
}

static long start_pace(void)
{
    return start(pace, (void *)(first << 32 | second));
}

static long trickle(void)
{
    while (!usleep(100000))
        allocate_blocks(10, 100);
    return 0;
}

// Leaves the longest fork, in nanoseconds, in place of the calls.
static void *time_forks(void *unused)
{
    do {
        long before = now_ns();
        int child = fork();
        if (!child)
            _exit(0);
        long took = now_ns() - before;
        background_calls = took > background_calls ? took : background_calls;
        waitpid(child, nullptr, 0);
    } while (!usleep(10000) && !stopping);
    return unused;
}

static long start_timing_forks(void)
{
    return start(time_forks, nullptr);
}

// The child takes over the conversation until it quits, and then the parent answers.
static long fork_child(void)
{
    int status, child = fork();
    return !child ? getpid() : waitpid(child, &status, 0) == child ? status : -1;
}

static long exec_program(void)
{
    return execl(*text ? text : own_path, *text ? text : own_path, nullptr);
}

static void *exec_body(void *unused)
{
    exec_program();
    return unused;
}

static long exec_in_thread(void)
{
    start(exec_body, nullptr);
    return pause();
}

static void *library;

static long load(void)
{
    if (library)
        dlclose(library);
    library = dlopen(text, RTLD_NOW);
    return (long)(library ? dlsym(library, "plugin_allocate") : nullptr);
}

// Loads the library with a C library of its own.
static long load_apart(void)
{
#ifdef __GLIBC__
    library = dlmopen(LM_ID_NEWLM, text, RTLD_NOW);
#endif
    return library || fputs(dlerror(), stderr) == EOF;
}

// Unloads the library, puts blank memory where its function `text` was, and counts the bytes there
// that anyone then writes to.
static long replace_library(void)
{
    enum {
        AROUND = 1 << 16
    };
    char *place = (char *)((long)dlsym(library, text) & -4096L) - AROUND / 2;
    long written = 0;

    dlclose(library);
    library = nullptr;
    if (mmap(place, AROUND, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) !=
        place)
        abort();
    usleep(1000000);
    for (int i = 0; i < AROUND; i++)
        written += place[i] != 0;
    return written;
}

static long call_library(void)
{
    void *(*allocate)(size_t) = dlsym(library, "plugin_allocate");
    REPEAT(first) free(allocate(second));
    return first;
}

static long call_library_malloc(void)
{
    void *(*allocate)(size_t) = dlsym(library, "mi_malloc");
    void (*release)(void *) = dlsym(library, "mi_free");
    REPEAT(first) release(allocate(second));
    return first;
}

FRAME static long map_memory(void)
{
    REPEAT(first)
    {
        char *reserved = mmap(nullptr, second, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        char *block = mmap(reserved, second, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        munmap(mremap(block, second, 3 * second, MREMAP_MAYMOVE), 3 * second);
    }
    return keep(sbrk(second)) != (void *)-1;
}

static long rename_self(void)
{
    return prctl(PR_SET_NAME, text);
}

// Any system call but these kills the process.
static long confine(void)
{
#define ALLOW(name)                                                                                \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1),                                         \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read),
        ALLOW(write),
        ALLOW(brk),
        ALLOW(getrandom),
        ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static long forbid_new_code(void)
{
    return prctl(65, 1, 0, 0, 0); // PR_SET_MDWE, from Linux 6.3
}

static void *allocate_once(void *barrier)
{
    allocate_blocks(10, second);
    pthread_barrier_wait(barrier);
    return nullptr;
}

// So many threads at once make ten calls each.
static long crowd(void)
{
    static pthread_t threads[4096];
    pthread_barrier_t barrier;
    pthread_attr_t small;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    pthread_barrier_init(&barrier, nullptr, first);
    for (int i = 0; i < first; i++)
        if (pthread_create(&threads[i], &small, allocate_once, &barrier))
            abort();
    for (int i = 0; i < first; i++)
        pthread_join(threads[i], nullptr);
    return first;
}

// So many children, one after another, make ten calls each.
static long brood(void)
{
    REPEAT(first)
    {
        if (!fork()) {
            allocate_blocks(10, second);
            _exit(0);
        }
        wait(nullptr);
        usleep(1000);
    }
    return first;
}

static long choose_next_pid(void)
{
    int fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
    return dprintf(fd, "%ld", first - 1) < 0 || close(fd);
}

static long rest(void)
{
    return usleep(first * 1000);
}

static long end_thread(void)
{
    pthread_exit(nullptr);
}

static long quit(void)
{
    _exit((int)first);
}

static const struct {
    const char *name;
    long (*run)(void);
} commands[] = {
    {"alloc", alloc},       // COUNT SIZE
    {"usable", usable},     // SIZE
    {"leak", leak},         // COUNT SIZE
    {"churn", start_churn}, // STEPS
    {"spin", start_spin},
    {"remap", start_remap},
    {"storm", start_storm}, // LIBRARY
    {"pace", start_pace},   // RATE SIZE
    {"time-forks", start_timing_forks},
    {"trickle", trickle},
    {"stop", stop}, // answers with the calls of those that were started
    {"fork", fork_child},
    {"vfork", vfork_child},
    {"exec", exec_program}, // [PROGRAM]
    {"thread-exec", exec_in_thread},
    {"load", load},               // LIBRARY
    {"load-apart", load_apart},   // LIBRARY
    {"replace", replace_library}, // FUNCTION
    {"call", call_library},       // COUNT SIZE
    {"call-mimalloc", call_library_malloc},
    {"map", map_memory},   // COUNT SIZE
    {"name", rename_self}, // NAME
    {"confine", confine},
    {"forbid-code", forbid_new_code},
    {"crowd", crowd},              // COUNT SIZE
    {"brood", brood},              // COUNT SIZE
    {"next-pid", choose_next_pid}, // PID
    {"rest", rest},                // MILLISECONDS
    {"end-thread", end_thread},
    {"quit", quit}, // [STATUS]
};

static long obey(char *line)
{
    char *end, *name = strsep(&line, " ");

    text = line ? line : "";
    first = strtol(text, &end, 10);
    second = strtol(end, nullptr, 10);
    for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
        if (!strcmp(name, commands[i].name))
            return commands[i].run();
    abort();
}

static void answer(const char *prefix, long value)
{
    char line[64];
    if (write(STDOUT_FILENO, line, snprintf(line, sizeof(line), "%s%ld\n", prefix, value)) < 0)
        _exit(1);
}

int main(int argc, char **argv)
{
    char line[4096];
    size_t length = 0;

    own_path = argv[0];
    for (int i = 1; i < argc; i++)
        obey(argv[i]);
    if (argc > 1)
        return 0;
    answer("ready ", getpid());
    // Byte by byte, so that no input is taken from a child.
    while (length < sizeof(line) && read(STDIN_FILENO, line + length, 1) == 1) {
        if (line[length++] == '\n') {
            line[length - 1] = '\0';
            length = 0;
            answer("", obey(line));
        }
    }
    _exit(0);
}
