// The blocks whose frees heapsnoop waits for. Only the thread that holds a block adds or removes
// it.
#include "sampler/draw.h"
#include "sampler/sampler.h"

static __u64 *bucket_of(__u64 block)
{
    return memory.private.blocks.buckets[block * RANDOM_STEP >> (64 - BUCKET_BITS)];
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
    __u64 *bucket = bucket_of(block);

    // The filter first, so that a fork in between has nothing that its filter hides.
    change_filter(block, 1);
    for (int i = 0; i < BUCKET_SIZE; i++) {
        if (!load(bucket[i]) && exchange(bucket[i], 0, block)) {
            add(memory.private.blocks.count, 1);
            return true;
        }
    }
    change_filter(block, -1);
    return false;
}

bool blocks_forget(__u64 block)
{
    __u64 *bucket = bucket_of(block);

    for (int i = 0; i < BUCKET_SIZE; i++) {
        if (load(bucket[i]) == block && exchange(bucket[i], block, 0)) {
            add(memory.private.blocks.count, -1);
            change_filter(block, -1);
            return true;
        }
    }
    return false;
}
