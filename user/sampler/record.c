// All that the hooks' fast paths leave: large sizes, samples, and frees that the filter let
// through.
#include "sampler/draw.h"
#include "sampler/sampler.h"

// An allocator needs less stack than this. A frame that is further off belongs to another
// coroutine, or was left by a longjmp.
#define NESTING_DEPTH 4096

bool record_is_nested(const struct sampler_thread *thread)
{
    return thread && thread->outer - (__u64)__builtin_frame_address(0) < NESTING_DEPTH;
}

static bool is_wanted(__u64 size)
{
    return size >= memory.shared.min_size && size <= memory.shared.max_size;
}

static void increase(__u64 *counter, __u64 amount, bool is_own)
{
    if (is_own)
        store(*counter, *counter + amount);
    else
        add(*counter, amount);
}

// heapsnoop leaves out the exact sizes that are not wanted, so that the fast paths need not.
static void count(struct slot *slot, enum bank bank, __u64 size, bool is_own)
{
    if (size <= EXACT_SIZE_LIMIT) {
        increase(&slot->small[size], 1, is_own);
    } else if (size >= IMPOSSIBLE_SIZE) {
        increase(&slot->oversize, 1, is_own);
    } else if (is_wanted(size)) {
        struct count *sum = slots_large(slot, bank, size, &is_own);
        if (!sum) {
            add(memory.shared.uncounted, 1);
            return;
        }
        increase(&sum->bytes, size, is_own);
        increase(&sum->calls, 1, is_own);
    }
}

// Gives the interval under which the block was chosen.
static bool is_chosen(struct slot *slot, __u64 size, bool is_own, __u64 *interval)
{
    if (!is_own) {
        *interval = slots_interval();
        return !*interval || draw_hits(*interval, slots_random(slot), size);
    }
    if (size < slot->countdown) {
        slot->countdown -= size;
        return false;
    }
    *interval = slot->drawn_for < MOST_INTERVAL ? slot->drawn_for : MOST_INTERVAL;
    slots_redraw(slot);
    return true;
}

// heapsnoop looks only now and then, and a burst must not spend a second's budget before it does.
static void spend_grant(void)
{
    struct slot *leader = leading_slot();
    __u64 interval = slots_interval();

    if (add(leader->grant, -1) <= 0) {
        interval = interval < LEAST_INTERVAL ? LEAST_INTERVAL : 2 * interval;
        store(leader->interval, interval);
        store(leader->grant, BRAKE_GRANT);
    }
    store(memory.private.blocks.interval, interval);
    store(leader->remembered, load(memory.private.blocks.count));
}

static void report(__u64 block, __u64 size, __u64 weight, enum bank bank, __u64 flags)
{
    flags |= block ? 0 : SAMPLE_FAILED;
    if (!memory.shared.is_exact) {
        flags |= flags || blocks_remember(block) ? 0 : SAMPLE_UNFOLLOWED;
        spend_grant();
    }
    probe_alloc(block, size, weight, flags | memory.shared.layers[bank]);
}

// So that no thread goes on counting, in ever more pages, for nobody.
static void retire(enum bank bank)
{
    __u64 pointer = thread_pointer();
    struct slot *slot = slot_at(load(memory.private.own.threads[thread_home(pointer)].slots[bank]));
    if (load(slot->owner) == pointer)
        store(slot->owner, 0);
}

__u64 record_request(__u64 block, __u64 size, enum bank bank, __u64 flags)
{
    if (!is_watched()) {
        retire(bank);
        return block;
    }
    struct sampler_thread *thread = slots_thread();
    if (record_is_nested(thread))
        return block;
    if (block && load(*filter_of(block)) && !memory.shared.is_exact && blocks_forget(block))
        probe_missed(block);

    bool is_own;
    __u64 interval;
    struct slot *slot = slots_find(thread, bank, &is_own);
    if (!slot) {
        add(memory.shared.uncounted, 1);
        return block;
    }
    count(slot, bank, size, is_own);
    if (size < IMPOSSIBLE_SIZE && is_chosen(slot, size, is_own, &interval) && is_wanted(size))
        report(block, size, draw_weight(interval, slots_random(slot), size), bank, flags);
    return block;
}

bool record_free(__u64 block)
{
    // During a Ctrl-Z the block stays, to be reported as missed when its address is reused.
    if (!block || !is_watched() || (!memory.shared.is_exact && !blocks_forget(block)))
        return false;
    // A fork that has only freed so far has no slot to say this in.
    if (load(memory.private.own.leader))
        store(leading_slot()->remembered, load(memory.private.blocks.count));
    probe_free(block);
    return true;
}

void record_unfree(__u64 block)
{
    if (memory.shared.is_exact || blocks_remember(block))
        probe_unfree(block);
}
