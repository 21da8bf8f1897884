// Shared by the files of kernel/ alone.
#pragma once

#include "kernel/kernel.h"

#include <heapsnoop.skel.h>

struct kernel {
    struct heapsnoop_bpf *bpf;
    Uprobes *uprobes;
    struct bpf_link *faults[2];
    struct process_identity self;

    const volatile struct site *sites;
    bool site_is_used[MAX_SITES];
    unsigned next_site;

    const volatile struct count_writers *writers;
    size_t writers_size;
    struct count_key *keys;
    struct count *counts;
};
