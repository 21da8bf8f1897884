// Tells BPF where a process's interpreters are.
#include "trace/watched.h"

#include "base/scope.h"

static struct python placed_python(const struct use *use)
{
    struct python python = use->file->plan->interpreters.python;
    uint64_t bias = use_bias(use);

    python.runtime += bias;
    python.code_dealloc += bias;
    python.sees_deallocs &= use->was_armed && use->placed;
    return python;
}

static struct ruby placed_ruby(const struct use *use)
{
    struct ruby ruby = use->file->plan->interpreters.ruby;
    uint64_t bias = use_bias(use);

    ruby.vm += bias;
    ruby.names += bias;
    ruby.classpath_id += bias;
    ruby.tls_index += bias;
    ruby.code_start += bias;
    return ruby;
}

void watched_set_interpreter(struct watch *watch, const struct watched *watched)
{
    struct interpreters found = {};

    if (!watched->wants_stacks)
        return;
    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->mappings->len ? use->file->plan : nullptr;
        if (!plan)
            continue;
        if (plan->frames_gap.cause)
            ledger_notice(watch->ledger, watched->identity.id, plan->frames_gap.notice,
                          "%s: %s, so stacks show its C frames; they are read from %s",
                          use->file->path, plan->frames_gap.cause, plan->frames_gap.versions);
        // A program with the interpreter in it may load the library too, which it then overrides.
        if (plan->interpreters.python.runtime && (use->file->debug_slot || !found.python.runtime))
            found.python = placed_python(use);
        if (plan->interpreters.ruby.vm && !found.ruby.vm)
            found.ruby = placed_ruby(use);
    }
    kernel_set_interpreters(watch->kernel, &watched->identity, &found);
}
