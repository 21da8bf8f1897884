#include "patch/implant.h"

#include "base/scope.h"
#include "elf/image.h"
#include "include/sampler.h"
#include "patch/claims.h"
#include "proc/descriptor.h"
#include "proc/mappings.h"
#include "proc/process.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define COUNTS_NAME "heapsnoop-counts"
#define MEMFD_PATH(name) "/memfd:" name " (deleted)"
#define CODE_SEALS (F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define GET_MDWE 66 // PR_GET_MDWE, from Linux 6.3

#define SHARED_AT (SAMPLER_CODE_SIZE + offsetof(struct sampler_memory, shared))
#define WHOLE_SIZE (SAMPLER_CODE_SIZE + sizeof(struct sampler_memory))
#define PRIVATE_SIZE(member) sizeof(((struct sampler_private *)0)->member)

static const uint8_t sampler_code[] = {
#embed "heapsnoop-sampler"
};

static bool write_code(int fd)
{
    return pwrite(fd, sampler_code, sizeof(sampler_code), 0) == sizeof(sampler_code);
}

bool implant_is_code(int file)
{
    int seals = fcntl(file, F_GET_SEALS);
    if (seals < 0 || (seals & CODE_SEALS) != CODE_SEALS)
        return false;
    g_autofree char *found = g_malloc(sizeof(sampler_code) + 1);
    return pread(file, found, sizeof(sampler_code) + 1, 0) == sizeof(sampler_code) &&
           !memcmp(found, sampler_code, sizeof(sampler_code));
}

static void *find_hooks(void *result)
{
#define SHAPE_ROW(constant, name, count) {#name, FIRST_##constant, count},
    static const struct {
        const char *name;
        unsigned first, count;
    } shapes[] = {HOOK_SHAPES(SHAPE_ROW)};
    uint64_t *offsets = result;
    auto_fd fd = memfd_create(SAMPLER_CODE_NAME, MFD_CLOEXEC);
    g_autoptr(Image) image = write_code(fd) ? image_open(fd, nullptr) : nullptr;

    for (size_t shape = 0; image && shape < SHAPE_COUNT; shape++) {
        for (unsigned i = 0; i < shapes[shape].count; i++) {
            g_autofree char *name = g_strdup_printf("hook_%s_%02o", shapes[shape].name, i);
            offsets[shapes[shape].first + i] = image_find(image, name)->address;
        }
    }
    return offsets;
}

uint64_t implant_hook_offset(unsigned link)
{
    static uint64_t offsets[LINK_COUNT];
    static GOnce once = G_ONCE_INIT;

    g_once(&once, find_hooks, offsets);
    return offsets[link];
}

static off_t slot_offset(uint32_t slot)
{
    return (off_t)(offsetof(struct sampler_shared, slots) + slot * sizeof(struct slot));
}

struct job {
    struct implant *implant;
    int claims;
    Borrowed *thread;
    GError **error;
};

static bool succeeded(const struct job *job, const char *name, int64_t result)
{
    return result >= 0 ||
           fail(job->error, "%s failed in it (%s); check its limits and its security policy", name,
                g_strerror((int)-result));
}

static bool map(const struct job *job, uint64_t address, uint64_t size, int protection, int flags,
                int64_t fd)
{
    return succeeded(job, "mmap",
                     BORROWED_CALL(job->thread, SYS_mmap, address, size, protection,
                                   flags | MAP_FIXED | MAP_NORESERVE, fd));
}

static bool advise(const struct job *job, uint64_t address, uint64_t size, int advice)
{
    return succeeded(job, "madvise",
                     BORROWED_CALL(job->thread, SYS_madvise, address, size, advice));
}

// Makes a file in the process, and opens it here too. Returns its number there, or -1.
static int64_t create_file(const struct job *job, const char *name, const char *path, int *ours)
{
    int64_t theirs = BORROWED_CALL(job->thread, SYS_memfd_create, borrowed_text(job->thread, name),
                                   MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (!succeeded(job, "memfd_create", theirs))
        return -1;

    g_autofree char *link =
        g_strdup_printf("/proc/%d/fd/%d", borrowed_tid(job->thread), (int)theirs);
    auto_fd handle = open(link, O_PATH | O_CLOEXEC);
    int failure = handle < 0 && errno != ENOENT ? errno : 0;
    g_autofree char *found = g_file_read_link(descriptor_path(handle).text, nullptr);

    if (!g_strcmp0(found, path)) {
        errno = 0;
        if ((*ours = descriptor_reopen_new_memfd(handle)) >= 0)
            return theirs;
        failure = errno;
    }
    // Another thread may have closed it, and been given the number again.
    if (!failure)
        return (void)fail(job->error, "it closed the sampler's file; try again"), -1;
    BORROWED_CALL(job->thread, SYS_close, theirs);
    return (void)fail(job->error, "cannot open the sampler's file: %s", g_strerror(failure)), -1;
}

static bool filled(const struct job *job, bool success)
{
    return success || fail(job->error, "cannot fill the sampler's file: %s", g_strerror(errno));
}

static bool map_code(const struct job *job)
{
    struct implant *implant = job->implant;
    auto_fd ours = -1;
    int64_t theirs = create_file(job, SAMPLER_CODE_NAME, MEMFD_PATH(SAMPLER_CODE_NAME), &ours);
    struct stat status = {};

    if (theirs < 0)
        return false;
    bool done = filled(job, write_code(ours) && !fstat(ours, &status) &&
                                !fcntl(ours, F_ADD_SEALS, CODE_SEALS));
    implant->inode = status.st_ino;
    claim_take(job->claims, CLAIM_SAMPLER, implant->inode);
    done = done && map(job, implant->base, sizeof(sampler_code), PROT_READ | PROT_EXEC, MAP_PRIVATE,
                       theirs);
    BORROWED_CALL(job->thread, SYS_close, theirs);
    return done;
}

// The file is as long as the mapping and cannot shrink, so no access to it faults.
static bool map_counts(const struct job *job)
{
    struct implant *implant = job->implant;
    int64_t theirs = create_file(job, COUNTS_NAME, MEMFD_PATH(COUNTS_NAME), &implant->counts);

    if (theirs < 0)
        return false;
    bool done = filled(job, !fcntl(implant->counts, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) &&
                                !ftruncate(implant->counts, sizeof(struct sampler_shared))) &&
                map(job, implant->base + SHARED_AT, sizeof(struct sampler_shared),
                    PROT_READ | PROT_WRITE, MAP_SHARED, theirs);
    BORROWED_CALL(job->thread, SYS_close, theirs);
    return done &&
           advise(job, implant->base + SHARED_AT, sizeof(struct sampler_shared), MADV_DONTDUMP);
}

// Over an earlier sampler, threads may be running in it all the while. Its code is the same, its
// links stay, and from the first step on it finds that nobody is watching.
static bool install(Borrowed *thread, void *context, GError **error)
{
    struct job *job = context;
    struct implant *implant = job->implant;
    const int writable = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    bool is_new = !implant->base;

    job->thread = thread;
    job->error = error;
    if (BORROWED_CALL(thread, SYS_prctl, GET_MDWE) > 0)
        return fail(error, "it forbids new code (MemoryDenyWriteExecute); run it without that");
    if (is_new) {
        int64_t base =
            BORROWED_CALL(thread, SYS_mmap, 0, WHOLE_SIZE, writable, anonymous | MAP_NORESERVE, -1);
        if (!succeeded(job, "mmap", base))
            return false;
        implant->base = base;
    }
    if (map_code(job) &&
        (is_new || map(job, implant_private(implant->base, blocks),
                       SHARED_AT - implant_private(0, blocks), writable, anonymous, -1)) &&
        advise(job, implant_private(implant->base, own), PRIVATE_SIZE(own), MADV_WIPEONFORK) &&
        map_counts(job)) {
        // A huge page would make all the buckets resident. A kernel that has none refuses this.
        BORROWED_CALL(thread, SYS_madvise, implant_private(implant->base, blocks),
                      PRIVATE_SIZE(blocks), MADV_NOHUGEPAGE);
        return true;
    }
    if (is_new)
        BORROWED_CALL(thread, SYS_munmap, implant->base, WHOLE_SIZE);
    return false;
}

static int open_mapping(int pid, const struct mapping *mapping)
{
    g_autofree char *path = nullptr;
    return mapping ? proc_open_mapped(pid, mapping->start, mapping->end, &path) : -1;
}

static bool take_over(struct implant *implant, const struct borrow_request *request,
                      const struct mapping *code, int claims, GError **error)
{
    auto_fd file = open_mapping(request->pid, code);

    if (claim_held_by_other(claims, CLAIM_SAMPLER, code->inode))
        return fail(error, "another heapsnoop is using its sampler; end that one first");
    if (!implant_is_code(file))
        return fail(error, "it has the sampler of another build of heapsnoop; restart it");
    implant->base = code->start;
    return true;
}

static bool create(struct implant *implant, struct borrow_request request, int claims,
                   GError **error)
{
    g_autoptr(GArray) mappings = mappings_list(request.pid);

    request.mappings = mappings;
    request.job = install;
    request.context = &(struct job){.implant = implant, .claims = claims};
    array_each(struct mapping, mapping, mappings)
        if (mapping->is_code && !mapping->offset && !implant->base &&
            g_str_equal(mapping->name, MEMFD_PATH(SAMPLER_CODE_NAME)) &&
            !take_over(implant, &request, mapping, claims, error))
            return false;
    if (!implant_hook_offset(0))
        return fail(error, "heapsnoop has run out of descriptors");
    if (!borrow(&request, error))
        return false;

    void *shared = mmap(nullptr, sizeof(*implant->shared), PROT_READ | PROT_WRITE, MAP_SHARED,
                        implant->counts, 0);
    if (shared == MAP_FAILED)
        return fail(error, "cannot map the sampler's counts: %s", g_strerror(errno));
    implant->shared = shared;
    implant->shared->vacancies = 1;
    return true;
}

bool implant_create(struct implant *implant, struct borrow_request request, uint32_t tgid,
                    int claims, GError **error)
{
    *implant = (struct implant){.counts = -1};
    if (!claim_take(claims, CLAIM_IMPLANTING, tgid))
        return fail(error, "another heapsnoop is giving it the sampler; end that one first");
    bool done = create(implant, request, claims, error);
    claim_release(claims, CLAIM_IMPLANTING, tgid);
    if (!done)
        implant_close(implant, claims);
    return done;
}

void implant_close(struct implant *implant, int claims)
{
    if (implant->shared)
        munmap(g_steal_pointer(&implant->shared), sizeof(*implant->shared));
    if (implant->inode)
        claim_release(claims, CLAIM_SAMPLER, implant->inode);
    close_fd(&implant->counts);
}

// The counts are mapped last.
bool implant_is_in(const struct implant *implant, int pid)
{
    g_autoptr(GArray) mappings = mappings_list(pid);
    const struct mapping *counts = mapping_at(mappings, implant->base + SHARED_AT);
    struct stat status;

    return counts && !fstat(implant->counts, &status) && counts->inode == status.st_ino;
}

void implant_vacate(struct implant *implant, uint32_t slot)
{
    struct sampler_shared *shared = implant->shared;

    for (int row = 0; row < LARGE_ROWS; row++) {
        for (int i = 0; i < ROW_STRIPS; i++) {
            uint32_t index =
                __atomic_exchange_n(&shared->slots[slot].strips[row][i], 0, __ATOMIC_RELAXED);
            if (!is_strip(index))
                continue;
            memset(shared->strips[index], 0, sizeof(shared->strips[index]));
            strip_release(shared, index);
        }
    }
    if (fallocate(implant->counts, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, slot_offset(slot),
                  sizeof(struct slot)))
        return;
    shared->taken[slot] = 0;
    __atomic_add_fetch(&shared->vacancies, 1, __ATOMIC_SEQ_CST);
}
