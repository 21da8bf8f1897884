// The files that watched processes have mapped, each opened, planned and given to BPF once.
// For one thread at a time.
#pragma once

#include "kernel/kernel.h"
#include "plan/hooks.h"
#include "symbol/native.h"

#include <sys/stat.h>

struct known_file {
    struct file_record record;
    uint64_t inode;
    int fd;           // belongs to the native names
    int change_watch; // or -1
    struct stat status;
    char *path;

    struct plan *plan; // null if it is not a program that we can read; see `problem`
    char *problem;
    uint64_t *offsets, *cookies; // of the plan's sites
    bool lacks_room;             // in the kernel's tables
    bool has_table;
    struct hook_plan *hooks; // see files_hooks()

    // For telling start-up libraries from those that can be unloaded
    const char *soname;
    GPtrArray *needed;
    uint64_t code_shift; // from a file offset in its code to the address that it was linked for
    uint64_t debug_slot;

    Link *shared_link;  // one for every process, or null
    unsigned own_links; // those for one process each
    bool never_share;
    unsigned users;
    int64_t idle_since;
};

typedef struct files Files;

Files *files_new(Kernel *kernel, NativeNames *native);
void files_free(Files *files);
NativeNames *files_native_names(const Files *files);

// The file behind a mapping, with one more user. Null if it cannot be opened.
struct known_file *files_acquire(Files *files, int pid, const struct code_mapping *mapping,
                                 bool wants_table);
void files_release(struct known_file *file);
// Loads its unwind table, unless it is there.
void files_load_table(Files *files, struct known_file *file);
// Worked out when it is first asked for. Null if the file has no plan.
const struct hook_plan *files_hooks(struct known_file *file);
// Whether its path still leads to the bytes that were planned. An overlay can copy a file up.
bool files_is_unchanged(Files *files, const struct known_file *file);

// `cp` over a program keeps its inode, and a link would put breakpoints at the old offsets in the
// new code. The descriptor becomes readable when a probed file is written to.
int files_change_fd(const Files *files);
bool files_take_changes(Files *files);
bool files_was_rewritten(const struct known_file *file);
// Of those that have no users.
void files_withdraw_rewritten(Files *files);

void files_unshare_all(Files *files);
// Closes those that nobody has used for a while, so that they pin no container's mounts.
void files_expire(Files *files);
