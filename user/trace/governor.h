// Keeps each process within the budget. Its thread is the only one that writes breakpoints, and it
// does nothing else, so that nothing delays a pause. The functions are safe for any thread.
#pragma once

#include "kernel/kernel.h"
#include "patch/breakpoints.h"

typedef struct governor Governor;

enum complaint {
    COMPLAINT_STRAY_TRAPS, // it goes on trapping when it should be paused
    COMPLAINT_KEPT_ARMED,  // it is over budget, and another instance will not have it paused
};

// Called on the governor's thread.
typedef void (*governor_complaint)(uint32_t process, enum complaint complaint, void *context);

// With a `budget` (a share of one CPU) of 0, processes are paused only when they are muted.
// One that `yields` has no say in whether another instance's process is paused, and few of its
// windows.
Governor *governor_start(Kernel *kernel, double budget, bool yields, governor_complaint complaint,
                         void *context);
void governor_stop(Governor *governor);

// Before any probe is placed in the process, and before its mappings are listed.
void governor_adopt(Governor *governor, const struct process_identity *identity);
void governor_release(Governor *governor, uint32_t process);

enum cover {
    COVER_NONE,      // no link of ours covers the sites in this process
    COVER_LINKED,    // one does
    COVER_INHERITED, // and the kernel was seen to install them in the process that this is a fork
                     // of
};

enum placement {
    PLACED_ARMED,
    PLACED_RESUMED, // they were paused, so calls have been missed
    PLACED_NOT,     // the kernel did not install them all
};

// Checks a file's sites (struct placed_site) in a process, and takes charge of them if `pausable`.
enum placement governor_place(Governor *governor, uint32_t process, uint32_t file,
                              const GArray *sites, enum cover cover, bool pausable);
// Must be called before the link on the file closes.
void governor_retire(Governor *governor, uint32_t process, uint32_t file);

// Has the kernel report the time that sampled processes have run so far, so that it is estimated
// now.
void governor_end_periods(Governor *governor);

// A muted process is not counted, and stays paused.
void governor_mute(Governor *governor, uint32_t process);
// Mutes all or ends that, and returns once it has taken effect.
void governor_mute_all(Governor *governor, bool muted);
