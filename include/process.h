// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Watched processes: their state in the kernel, what BPF tells of them, and how they are steered.
#pragma once

#include "interpreters.h"
#include "live.h"
#include "losses.h"

#include <linux/types.h>

#define MAX_PROCESSES 32768
#define MAX_THREADS 131072
#define COMM_LENGTH 16

#define ALLOWANCE_NS 20000000LL
// A process is reported when this much is left, since pausing it takes a moment.
#define RESERVE_NS 3000000LL
// A paused process is reported once it has spent this much all the same.
#define STRAY_ALLOWANCE_NS 100000

enum process_mode {
    MODE_EXACT,  // every call is counted
    MODE_PAUSED, // none is
    MODE_WINDOW, // calls are counted as a sample
    MODE_OFF,    // not counted and not estimated
};

// An exec ends one of these and starts another.
struct process_identity {
    __u64 start_ns;       // since boot
    __u32 id;             // unique in a run
    __u32 tgid;           // as the kernel numbers it
    __u32 pid;            // in heapsnoop's PID namespace
    __u32 ns_pid;         // in its own
    __u32 borrows_memory; // a vfork child
    __u32 padding;
    char comm[COMM_LENGTH];
};

struct process_state {
    struct process_identity identity;
    __u64 image;      // salts the rule cache; changes when code may have moved
    __u64 image_ns;   // when a pause last changed it
    __u64 code_pages; // as last seen
    __u64 code_epoch; // changes when Python may have freed a code object
    __u32 mode;
    __u32 window;
    __u32 wants_stacks;
    __u32 rescan_asked;
    __u32 links; // that each of its traps has to walk
    __u32 alerted;
    __u32 is_dormant;    // it has no probes, and is to be reported when it next runs
    __u32 touch_shift;   // one page in 2^this is sampled
    __u64 touch_paid_ns; // when those samples will have been paid for
    __s64 credit_ns;     // the token bucket
    __s64 alert_below_ns;
    __u64 refilled_ns;
    __u64 spent_ns;
    __u64 sampler_ns, sampler_traps; // which the bucket does not pay for: the sampler thins out
    __u64 cpu_ns;
    __u64 sleeps;    // since the last period
    __u64 opened_ns; // the last window
    __u64 closed_ns;
    __u64 reported_ns; // of cpu_ns - spent_ns, the part that periods have covered
    __u64 dropped[DROP_LIMIT];
    struct interpreters interpreters;
    struct process_heap heap;
};

enum event_type {
    EVENT_FORK,
    EVENT_EXEC,
    EVENT_THREAD_EXEC, // by a thread that was not the main one, and takes its place
    EVENT_EXIT,
    EVENT_REPLACED, // by an exec
    EVENT_CODE_CHANGED,
    EVENT_WOKEN,        // a dormant process has run
    EVENT_OUTSIDER,     // a process that is not watched has a new name
    EVENT_SAMPLER_SLOT, // `parent` is the slot
};

struct process_event {
    struct process_identity identity;
    __u64 time_ns;
    __u32 type;
    __u32 parent; // the id of the process that was forked or replaced
    __u64 dropped[DROP_LIMIT];
    struct process_heap heap;
};

// A process has run out of credit.
struct budget_alert {
    __u32 id;
};

// One executable mapping of a file.
struct code_mapping {
    __u64 start;
    __u64 end;
    __u64 offset;
    __u64 inode;
    __u32 process;    // id, or 0 if it is not watched
    __u32 code_pages; // of the whole process
};

#define MAX_LISTED_MAPPINGS 96

// A process's first mappings, as user space last saw them.
struct listed_code {
    struct code_mapping mappings[MAX_LISTED_MAPPINGS];
};

enum command_type {
    COMMAND_SET_MODE,
    COMMAND_SET_STACKS, // also forgets the cached rules, since tables may have been added
    COMMAND_SET_INTERPRETERS,
    COMMAND_SET_LINKS,
    COMMAND_SET_DORMANT,
    COMMAND_DOUBT,     // frees may be missed from now on
    COMMAND_ALLOW,     // alert once `argument` more nanoseconds are spent
    COMMAND_RESCANNED, // further changes to the code are to be reported
};

struct command {
    __u32 type;
    __u32 tgid;
    __u32 id;
    __u32 argument;
    struct interpreters interpreters;
    // Results
    __s64 credit_ns;
    __u64 spent_ns;
    __u64 cpu_ns;
};

// Fixed for a run.
struct settings {
    __u64 min_size;
    __u64 max_size;
    __u64 seed;
    __u32 pid_namespace; // its inode number
    __u32 own_pid;
    __u32 cpus;
    __u32 budget_ppm; // 0: no budget
    __u32 most_blocks;
    __u8 watch_all;
    __u8 report_outsiders;
    __u8 wants_stacks;
    __u8 keeps_interpreter; // its own C frames
    __u8 follows_blocks;    // those that samplers tell of
    __u8 follows_returns;   // and all others, with return probes
    __u8 may_count_touches;
    __u8 thins_touches;
    __u8 has_no_probes; // it counts first touches alone
    __u8 padding[3];
};

// What a trap costs outside our program, as measured on this machine.
struct trap_costs {
    __u32 emulated_ns;
    __u32 stepped_ns;
    __u32 link_ns;
    __u32 return_ns; // on top of the entry's
};
