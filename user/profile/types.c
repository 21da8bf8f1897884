#include "profile/types.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/sift.h"
#include "profile/weight.h"

// It holds its own frame.
static struct backtrace *backtrace_of(const char *name)
{
    struct backtrace *backtrace =
        g_atomic_rc_box_alloc0(sizeof(*backtrace) + sizeof(void *) + sizeof(struct frame));
    struct frame *frame = (void *)&backtrace->frames[1];

    *frame = (struct frame){.function = text_name(name), .named = true};
    backtrace->depth = 1;
    backtrace->frames[0] = frame;
    return backtrace;
}

static struct amount level(int64_t figure)
{
    return amount_exact(figure == UNMEASURED ? 0 : (double)figure);
}

static void add_type(struct process *process, const struct census_row *type)
{
    struct holding holding = {.blocks = level(type->of[OF_COUNT]),
                              .bytes = level(type->of[OF_BYTES])};
    struct row *row =
        rows_get(process->stacks, 0, frame_key(&(struct frame){.function = type->name}, false));

    if (!row->backtrace)
        row->backtrace = backtrace_of(type->name);
    holding_merge(&row->holding, &holding);
    holding_add(&process->heap->total, &holding);
}

Profile *profile_of_types(const GPtrArray *censuses, const Profile *period)
{
    Profile *profile = profile_new((struct measures){.stacks = true});

    profile->seconds = period->seconds;
    profile->timestamp_us = period->timestamp_us;
    pointers_each(Census, census, censuses) {
        struct process *process = process_new(&census->about);

        g_ptr_array_add(profile->processes, process);
        process->about.id = profile->processes->len;
        process->about.layers = 0;
        process->about.ended = false;
        process->about.unmeasured = WEIGHT_BIT(WEIGHT_PEAK);
        notices_add_all(process->notices, census->notices);
        if (!census->tables[TABLE_TYPES])
            continue;
        process->heap = g_new0(struct heap, 1);
        pointers_each(struct census_row, type, census->tables[TABLE_TYPES])
            add_type(process, type);
    }
    return profile;
}
