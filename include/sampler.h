// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The USDT probes through which a program, or our sampler in it, tells of blocks.
#pragma once

// OpenTelemetry's contract:
//   alloc(block, size, weighted_bytes)  after the allocation; the block stands for so many bytes
//   free(block)                         before the free
// Our sampler gives alloc a fourth argument: an enum layer, with these bits.
#define OTEL_PROVIDER "otel_memory"
#define SAMPLE_LAYER_MASK 0xff
#define SAMPLE_UNFOLLOWED 0x100    // it has no room to remember the block, so no free will come
#define SAMPLE_FAILED 0x200        // there is no block; the request counts all the same
#define SAMPLE_NEEDS_NO_FREE 0x400 // it can go unseen, with its whole heap

// Its further probes, each with one argument:
//   unfree(block)  the realloc for which free() has just come has failed, and the block lives on
//   missed(block)  the allocator has handed out a remembered block again, so its free was not seen
//   claim(slot)    a thread has taken these counters; user space gets EVENT_SAMPLER_SLOT
// The sampler counts calls and sizes itself, so its samples count for stacks and live blocks alone.
#define SAMPLER_PROVIDER "heapsnoop"
#define SAMPLER_CODE_NAME "heapsnoop-sampler" // of its memfd
