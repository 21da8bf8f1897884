// Gives each thread counters of its own, which heapsnoop can still read when the process has gone.
#include "sampler/draw.h"
#include "sampler/sampler.h"

#define THREAD_PROBES 64

__u64 slots_random(struct slot *slot)
{
    return draw_scramble(add(slot->random, RANDOM_STEP));
}

// Threads leave the last quarter, so that new processes find a common slot. 0 if there is none.
static __u32 claim(enum bank bank, bool is_common)
{
    for (__u32 index = 1; index < (is_common ? MAX_SLOTS : MAX_SLOTS / 4 * 3); index++) {
        if (load(memory.shared.taken[index]) || !exchange(memory.shared.taken[index], 0, 1))
            continue;
        struct slot *slot = &memory.shared.slots[index];
        slot->bank = bank;
        slot->random = draw_scramble(add(memory.shared.seed, RANDOM_STEP));
        slot->interval = load(memory.private.blocks.interval);
        slot->grant = load(memory.shared.first_grant);
        if (exchange(memory.private.own.leader, 0, index * sizeof(*slot)))
            store(slot->leads, 1);
        probe_claim(index);
        return index * sizeof(*slot);
    }
    return 0;
}

static __u32 common_offset(enum bank bank)
{
    __u32 *common = &memory.private.own.common[bank];
    __u32 vacancies = load(memory.shared.vacancies);

    if (load(*common) || load(memory.private.own.refused_at) == vacancies)
        return load(*common);
    // The loser of a race leaves its slot unused.
    __u32 offset = claim(bank, true);
    if (!offset)
        store(memory.private.own.refused_at, vacancies);
    else
        exchange(*common, 0, offset);
    return load(*common);
}

// As with slots, the last quarter is for the common ones. 0 if there is none.
static __u32 claim_strip(bool is_common)
{
    for (__u32 word = 0; word < (is_common ? MAX_STRIPS : MAX_STRIPS / 4 * 3) / 64; word++) {
        __u64 *place = &memory.shared.strips_taken[word];
        // Few tries, since another process could keep us here.
        for (int tries = 0; tries < 64; tries++) {
            __u64 taken = load(*place), vacant = ~(taken | !word);
            if (!vacant)
                break;
            if (exchange(*place, taken, taken | (vacant & -vacant)))
                return word * 64 + __builtin_ctzll(vacant);
        }
    }
    return 0;
}

static struct count *find_large(struct slot *slot, __u64 size, bool is_common)
{
    __u32 top_bit = 63 - __builtin_clzll(size - 1), row = top_bit - FIRST_LARGE_BIT;
    __u32 column = large_column(size, top_bit);

    if (column == LARGE_COLUMNS - 1)
        return &slot->powers[row];
    __u16 *place = &slot->strips[row][column / STRIP_COLUMNS];
    if (!load(*place)) {
        __u32 claimed = claim_strip(is_common);
        if (claimed && !exchange(*place, 0, claimed))
            strip_release(&memory.shared, claimed);
    }
    __u32 index = load(*place);
    return is_strip(index) ? &memory.shared.strips[index][column % STRIP_COLUMNS] : 0;
}

struct count *slots_large(struct slot *slot, enum bank bank, __u64 size, bool *is_own)
{
    struct count *sum = find_large(slot, size, !*is_own);

    if (sum || !*is_own)
        return sum;
    *is_own = false;
    __u32 common = common_offset(bank);
    return common ? find_large(slot_at(common), size, true) : 0;
}

__u64 slots_interval(void)
{
    __u64 interval = load(leading_slot()->interval);
    return interval < MOST_INTERVAL ? interval : MOST_INTERVAL;
}

void slots_redraw(struct slot *slot)
{
    __u64 interval = slots_interval();

    slot->drawn_for = interval;
    slot->countdown = interval ? draw_distance(interval, slots_random(slot)) : 0;
}

// Entries are never given up: the next thread on the same stack carries on with the same slots.
struct sampler_thread *slots_thread(void)
{
    struct sampler_thread *threads = memory.private.own.threads;
    __u64 pointer = thread_pointer(), home = thread_home(pointer);

    for (__u32 i = 0; i < THREAD_PROBES; i++) {
        struct sampler_thread *thread = &threads[(home + i) % (1 << THREAD_BITS)];
        __u64 found = load(thread->pointer);
        if (found == pointer || (!found && exchange(thread->pointer, 0, pointer)))
            return thread;
    }
    return 0;
}

struct slot *slots_find(struct sampler_thread *thread, enum bank bank, bool *is_own)
{
    if (!thread)
        return 0;
    if (!thread->slots[bank]) {
        bool is_full = load(memory.private.own.refused_at) == load(memory.shared.vacancies);
        __u32 own = is_full ? 0 : claim(bank, false);
        store(thread->slots[bank], own ? own : common_offset(bank));
    }
    __u32 offset = load(thread->slots[bank]);
    if (!offset)
        return 0;

    struct slot *slot = slot_at(offset);
    quick_slots(thread)[bank] = offset;
    *is_own = offset != load(memory.private.own.common[bank]);
    if (*is_own && load(slot->owner) != thread->pointer) {
        // A full barrier: either we see a new interval, or heapsnoop clears this again.
        __atomic_store_n(&slot->owner, thread->pointer, __ATOMIC_SEQ_CST);
        slots_redraw(slot);
    }
    return slot;
}
