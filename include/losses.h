// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Every way in which a call, or a part of its stack, can go unrecorded.
#pragma once

// X(constant, name in reports, meaning)
#define DROPS(X)                                                                                   \
    X(THREAD_TABLE_FULL, "thread_table_full", "calls not counted: no room for the thread")         \
    X(COUNT_TABLE_FULL, "count_table_full", "calls not counted: no room for the size")             \
    X(SIZE_UNREADABLE, "size_unreadable", "calls not counted: the size was in unreadable memory")  \
    X(MAPPING_UNPLACED, "mapping_unplaced", "mappings not counted: they may be an allocator's")    \
    X(LIVE_TABLE_FULL, "live_table_full", "blocks left out of the live heap: no room for them")    \
    X(LIVE_UNFOLLOWED, "live_unfollowed",                                                          \
      "blocks left out of the live heap: their calls cannot be followed")                          \
    X(FREE_MISSED, "free_missed", "blocks whose free was not seen, dropped when found reused")     \
    X(STACK_TABLE_FULL, "stack_table_full", "calls counted without a stack: no room for it")

#define CUTS(X)                                                                                    \
    X(STACK_TOO_DEEP, "stack_too_deep", "calls whose stack was cut for its depth")                 \
    X(STACK_UNREADABLE, "stack_unreadable", "calls whose stack was cut at unreadable memory")      \
    X(STACK_NO_RULE, "stack_no_unwind_info", "calls whose stack was cut in code with no CFI")      \
    X(STACK_FILE_PENDING, "stack_file_pending",                                                    \
      "calls whose stack was cut in a file not yet read")                                          \
    X(STACK_PYTHON, "stack_python_unreadable", "calls whose Python frames could not all be read")  \
    X(STACK_RUBY, "stack_ruby_unreadable", "calls whose Ruby frames could not all be read")        \
    X(STACK_MAPS_BUSY, "stack_maps_busy", "calls whose stack was cut while mappings were locked")

#define HOST_LOSSES(X)                                                                             \
    X(PROCESS_TABLE_FULL, "process_table_full", "processes not watched: no room for them")         \
    X(PROCESS_EVENT, "process_event_dropped", "forks, execs and exits that were noticed late")

#define LOSSES(X) DROPS(X) CUTS(X) HOST_LOSSES(X)

#define LOSS_CONSTANT(constant, name, meaning) LOSS_##constant,
enum loss {
    LOSS_NONE,
    LOSSES(LOSS_CONSTANT) LOSS_COUNT
};

// The kernel counts drops in each process; cuts travel with the stack that they cut.
#define DROP_LIMIT (LOSS_STACK_TABLE_FULL + 1)
