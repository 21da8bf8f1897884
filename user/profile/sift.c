#include "profile/sift.h"

#include "base/memo.h"
#include "base/scope.h"
#include "profile/wrappers.h"

#include <string.h>

#define MOST_UNNAMED_HELPERS 2

// What is worked out once for each frame, since frames recur in many stacks.
struct traits {
    uint64_t hash;
    bool is_included, is_excluded;
};

struct sieve {
    const struct filter *filter;
    bool folds, with_offsets;
    bool keeps_idle; // stacks with live blocks and no calls
    GHashTable *traits;
    struct memo recent_traits;
    GHashTable *wrappers; // by the name of a native function, whether it is one
    struct holding kept;  // of the process in hand
};

// By content, not address, so that stacks that tie are listed in the same order in every run.
static uint64_t mix_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = key_with(hash, (unsigned char)*text);
    return key_with(hash, 0x100);
}

uint64_t frame_key(const struct frame *frame, bool with_offsets)
{
    uint64_t hash = key_with(key_with(key_with(0, frame->kind + 1), frame->line), frame->inlined);

    hash = mix_text(mix_text(mix_text(hash, frame->function), frame->file), frame->module);
    return with_offsets && frame->module && !frame->line ? key_with(hash, frame->offset) : hash;
}

static struct traits *traits_of(struct sieve *sieve, const struct frame *frame)
{
    void **recent = memo_place(&sieve->recent_traits, (uintptr_t)frame);
    struct traits *traits = *recent ? *recent : g_hash_table_lookup(sieve->traits, frame);

    if (!traits) {
        traits = g_new0(struct traits, 1);
        traits->hash = frame_key(frame, sieve->with_offsets);
        traits->is_included = frame_matches(frame, sieve->filter->include);
        traits->is_excluded = frame_matches(frame, sieve->filter->exclude);
        g_hash_table_insert(sieve->traits, (void *)frame, traits);
    }
    return *recent = traits;
}

static bool is_wrapper(struct sieve *sieve, const struct frame *frame)
{
    void *answer;

    if (frame->kind != FRAME_NATIVE || !frame->named)
        return false;
    if (!g_hash_table_lookup_extended(sieve->wrappers, frame->function, nullptr, &answer)) {
        answer = GINT_TO_POINTER(frame_is_wrapper(frame));
        g_hash_table_insert(sieve->wrappers, (void *)frame->function, answer);
    }
    return answer;
}

// In a stripped library a wrapper's own helpers have no names, so they go with their caller.
static unsigned count_wrappers(struct sieve *sieve, const struct backtrace *backtrace)
{
    const struct frame *const *frames = backtrace->frames;
    unsigned count = 0;

    for (unsigned i = 0; i < backtrace->depth && i - count <= MOST_UNNAMED_HELPERS; i++) {
        if (frames[i]->module != frames[count]->module)
            break;
        if (is_wrapper(sieve, frames[i]))
            count = i + 1;
        else if (frames[i]->named || frames[i]->kind != FRAME_NATIVE)
            break;
    }
    return count < backtrace->depth ? count : 0;
}

static struct backtrace *outer_part(struct backtrace *backtrace, unsigned first)
{
    if (!first)
        return g_atomic_rc_box_acquire(backtrace);
    size_t size = (backtrace->depth - first) * sizeof(void *);
    struct backtrace *part = g_atomic_rc_box_alloc(sizeof(*part) + size);
    part->cut = backtrace->cut;
    part->depth = backtrace->depth - first;
    memcpy(part->frames, backtrace->frames + first, size);
    return part;
}

// False if the filter turns it away. Wrappers can match too, though they are not shown.
static bool add_stack(struct sieve *sieve, struct process *process, const struct row *walked)
{
    struct backtrace *backtrace = walked->backtrace;
    unsigned first = sieve->folds ? count_wrappers(sieve, backtrace) : 0;
    // A saved profile may have had an --include of its own.
    unsigned charged =
        walked->charged > first && !sieve->filter->include ? walked->charged - first : 0;
    bool is_included = !sieve->filter->include;
    uint64_t key = backtrace->cut;

    for (unsigned i = backtrace->depth; i--;) {
        const struct traits *traits = traits_of(sieve, backtrace->frames[i]);
        if (traits->is_excluded)
            return false;
        is_included |= traits->is_included;
        if (i >= first) {
            key = key_with(key, traits->hash);
            charged = traits->is_included ? i - first : charged;
        }
    }
    if (!is_included)
        return false;

    if (walked->holding)
        holding_add(&sieve->kept, walked->holding);
    if (!walked->tally.calls.value && walked->holding && !sieve->keeps_idle)
        return true;

    struct row *row = rows_get(process->stacks, walked->layer, key);
    if (!row->backtrace)
        row->backtrace = outer_part(backtrace, first);
    row->charged = charged;
    process_join(process, &row->tally, &walked->tally);
    holding_merge(&row->holding, walked->holding);
    return true;
}

static void narrow_to_filter(struct process *process, struct tally kept, struct tally left_out)
{
    struct tally all = kept;

    process_join(process, &all, &left_out);
    process_narrow(process, &all, &kept);
    process_narrow(process, &all, &left_out);
    // Windows may have missed the very calls that would count.
    kept.calls.estimated = left_out.calls.estimated = process->total.calls.estimated;
    kept.bytes.estimated = left_out.bytes.estimated = process->total.bytes.estimated;
    process->total = kept;
    tally_add(&process->left_out, &left_out);
    // The kernel counts sizes apart from stacks, so they cannot follow.
    g_hash_table_remove_all(process->sizes);
}

// Samples may have missed the very blocks that would count.
static void narrow_amount(struct amount *kept, struct amount all)
{
    kept->estimated = all.estimated;
    kept->over = all.over;
}

static void narrow_heap(struct holding *total, struct holding kept)
{
    narrow_amount(&kept.blocks, total->blocks);
    narrow_amount(&kept.bytes, total->bytes);
    narrow_amount(&kept.peak_bytes, total->peak_bytes);
    *total = kept;
}

void profile_sift(Profile *profile, const struct filter *filter, bool with_offsets)
{
    g_autoptr(GHashTable) traits = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    g_autoptr(GHashTable) wrappers = g_hash_table_new(nullptr, nullptr);
    struct sieve sieve = {filter,           !profile->measures.native,
                          with_offsets,     profile->measures.live || profile_is_imported(profile),
                          .traits = traits, .wrappers = wrappers};

    pointers_each(struct process, process, profile->processes) {
        g_autoptr(GHashTable) walked = process->stacks;
        struct tally kept = {}, left_out = {};

        process->stacks = rows_new();
        sieve.kept = (struct holding){};
        table_each(struct row, row, walked) {
            bool is_kept = add_stack(&sieve, process, row);
            if (row->layer != LAYER_TOUCH || process_counts_touches(process))
                process_join(process, is_kept ? &kept : &left_out, &row->tally);
        }
        if (profile->measures.filtered)
            narrow_to_filter(process, kept, left_out);
        if (profile->measures.filtered && process->heap)
            narrow_heap(&process->heap->total, sieve.kept);
    }
}
