// Tells BPF where a process's interpreter is.
#include "trace/watched.h"

#include "base/scope.h"

void watched_set_interpreter(struct watch *watch, const struct watched *watched)
{
    struct python python = {0};
    unsigned found = 0;

    if (!watched->wants_stacks)
        return;
    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->mappings->len ? use->file->plan : NULL;
        if (plan && plan->frames_gap)
            ledger_notice(watch->ledger, watched->identity.id, "python_frames",
                          "%s: %s, so stacks show its C frames; they are read from 3.9 to 3.15",
                          use->file->path, plan->frames_gap);
        // A program with the interpreter in it may load a libpython too, which it then overrides.
        if (!plan || !plan->python.runtime || (found++ && !use->file->debug_slot))
            continue;
        uint64_t bias = use_bias(use);
        python = plan->python;
        python.runtime += bias;
        python.code_dealloc += bias;
        python.sees_deallocs &= use->was_armed && use->placed;
    }
    kernel_set_python(watch->kernel, &watched->identity, &python);
}
