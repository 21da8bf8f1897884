// The blocks whose frees heapsnoop waits for. Only the thread that holds a block adds or removes
// it.
#include "sampler/draw.h"
#include "sampler/sampler.h"

static const __u8 tier_bits[] = {TIER_0_BITS, TIER_1_BITS, TIER_2_BITS};

// Changes one entry in the block's buckets. False if none holds `old`.
static bool replace(__u64 block, __u64 old, __u64 new)
{
    __u64 first = 0;

    for (__u32 tier = 0; tier < sizeof(tier_bits); tier++) {
        __u64 index = first + (block * RANDOM_STEP >> (64 - tier_bits[tier]));
        __u64 *bucket = memory.private.blocks.buckets[index];
        for (int i = 0; i < BUCKET_SIZE; i++)
            if (load(bucket[i]) == old && exchange(bucket[i], old, new))
                return true;
        first += 1ULL << tier_bits[tier];
    }
    return false;
}

// A counter that has once been full no longer knows its count, and stays as it is.
static void change_filter(__u64 block, int change)
{
    __u8 *counter = filter_of(block), count;
    do
        count = load(*counter);
    while (count != FILTER_STUCK && count + change >= 0 &&
           !exchange(*counter, count, count + change));
}

bool blocks_remember(__u64 block)
{
    // The filter first, so that a fork in between has nothing that its filter hides.
    change_filter(block, 1);
    if (!replace(block, 0, block)) {
        change_filter(block, -1);
        return false;
    }
    add(memory.private.blocks.count, 1);
    return true;
}

bool blocks_forget(__u64 block)
{
    if (!replace(block, block, 0))
        return false;
    add(memory.private.blocks.count, -1);
    change_filter(block, -1);
    return true;
}
