#include "census/duplicates.h"

#include "base/text.h"

#define SHOWN_VALUES 10
#define CHUNK_BYTES (16 << 10)
// Hashes are set aside by their top bits, so that each part can be matched up within the CPU's
// cache.
#define PART_BITS 8
#define BATCH_COPIES 256
#define COST_BITS 20

struct copy {
    uint64_t hash;
    uint64_t place; // its address / 8, and below that its bytes / 8 unless they do not fit
};

// In batches, since growing hundreds of arrays side by side would touch twice the memory.
struct part {
    GPtrArray *batches;
    struct copy *last; // of those
    size_t count;
};

struct repeated {
    uint64_t address;
    struct saving saving;
};

struct duplicates {
    Memory *memory;
    uint64_t seed;
    GHashTable *large; // the bytes that do not fit, by address
    struct part parts[1 << PART_BITS];
};

Duplicates *duplicates_new(Memory *memory)
{
    Duplicates *duplicates = g_new0(Duplicates, 1);

    duplicates->memory = memory;
    // So that a target cannot choose strings that collide.
    duplicates->seed = (uint64_t)g_random_int() << 32 | g_random_int();
    duplicates->large = g_hash_table_new(nullptr, nullptr);
    for (size_t i = 0; i < G_N_ELEMENTS(duplicates->parts); i++)
        duplicates->parts[i].batches = g_ptr_array_new_with_free_func(g_free);
    return duplicates;
}

void duplicates_free(Duplicates *duplicates)
{
    if (!duplicates)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(duplicates->parts); i++)
        g_ptr_array_unref(duplicates->parts[i].batches);
    g_hash_table_unref(duplicates->large);
    g_free(duplicates);
}

static inline uint64_t mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t duplicates_start(const Duplicates *duplicates, uint64_t form)
{
    return mix(duplicates->seed, form ^ 0x9e3779b97f4a7c15ULL);
}

uint64_t duplicates_hash(const Duplicates *duplicates, uint64_t hash, const uint8_t *bytes,
                         size_t size)
{
    for (; size >= 16; bytes += 16, size -= 16)
        hash = mix(word_in(bytes, 0) ^ duplicates->seed, word_in(bytes, 8) ^ hash);

    unsigned __int128 last;
    memcpy(&last, bytes, sizeof(last));
    last &= ((unsigned __int128)1 << size * 8) - 1;
    return mix((uint64_t)last ^ duplicates->seed, (uint64_t)(last >> 64) ^ hash);
}

bool duplicates_read(const Duplicates *duplicates, uint64_t address, uint64_t size, uint64_t *hash,
                     void (*inspect)(void *data, const uint8_t *bytes, size_t size), void *data)
{
    uint8_t chunk[CHUNK_BYTES + HASH_OVERRUN];
    uint64_t done = 0;

    do {
        size_t part = MIN(size - done, CHUNK_BYTES);
        memset(chunk + part, 0, HASH_OVERRUN);
        if (!pages_spend(duplicates->memory->pages, part) ||
            !memory_read(duplicates->memory, address + done, chunk, part))
            return false;
        *hash = duplicates_hash(duplicates, *hash, chunk, part);
        if (inspect)
            inspect(data, chunk, part);
        done += part;
    } while (done < size);
    return true;
}

void duplicates_add(Duplicates *duplicates, uint64_t hash, uint64_t address, uint64_t bytes)
{
    struct part *part = &duplicates->parts[hash >> (64 - PART_BITS)];
    bool is_large = bytes / 8 >> COST_BITS;

    if (is_large)
        g_hash_table_insert(duplicates->large, GSIZE_TO_POINTER(address), GSIZE_TO_POINTER(bytes));
    if (part->count % BATCH_COPIES == 0)
        g_ptr_array_add(part->batches, part->last = g_new(struct copy, BATCH_COPIES));
    part->last[part->count++ % BATCH_COPIES] =
        (struct copy){hash, address / 8 << COST_BITS | (is_large ? 0 : bytes / 8)};
}

static const struct copy *copy_at(const struct part *part, size_t index)
{
    return (struct copy *)part->batches->pdata[index / BATCH_COPIES] + index % BATCH_COPIES;
}

static uint64_t address_of(const struct copy *copy)
{
    return (copy->place >> COST_BITS) * 8;
}

static uint64_t bytes_of(const Duplicates *duplicates, const struct copy *copy)
{
    uint64_t bytes = copy->place % (1 << COST_BITS) * 8;
    return bytes ? bytes
                 : GPOINTER_TO_SIZE(
                       g_hash_table_lookup(duplicates->large, GSIZE_TO_POINTER(address_of(copy))));
}

static void keep_if_worst(struct repeated worst[SHOWN_VALUES], struct repeated value)
{
    for (int i = 0; i < SHOWN_VALUES; i++)
        if (value.saving.bytes > worst[i].saving.bytes) {
            struct repeated displaced = worst[i];
            worst[i] = value;
            value = displaced;
        }
}

// Every copy but the first of each value could be saved. `worst` may be null.
static void match_up(const Duplicates *duplicates, const struct part *part, struct saving *all,
                     struct repeated *worst)
{
    size_t mask = (2ULL << g_bit_storage(part->count)) - 1;
    g_autofree uint32_t *firsts = g_new0(uint32_t, mask + 1); // indexes, plus one
    g_autofree struct saving *savings = worst ? g_new0(struct saving, part->count) : nullptr;

    for (size_t i = 0; i < MIN(part->count, UINT32_MAX); i++) {
        const struct copy *copy = copy_at(part, i);
        size_t slot = copy->hash & mask;

        while (firsts[slot] && copy_at(part, firsts[slot] - 1)->hash != copy->hash)
            slot = (slot + 1) & mask;
        if (!firsts[slot]) {
            firsts[slot] = i + 1;
            continue;
        }
        uint64_t bytes = bytes_of(duplicates, copy);
        all->count++;
        all->bytes += bytes;
        if (savings) {
            savings[firsts[slot] - 1].count++;
            savings[firsts[slot] - 1].bytes += bytes;
        }
    }
    for (size_t i = 0; savings && i < part->count; i++)
        if (savings[i].count)
            keep_if_worst(worst, (struct repeated){address_of(copy_at(part, i)), savings[i]});
}

void duplicates_report(const Duplicates *duplicates, const char *type, value_reader read_value,
                       void *data, Census *census)
{
    struct repeated worst[SHOWN_VALUES] = {};
    struct saving all = {};

    for (size_t i = 0; i < G_N_ELEMENTS(duplicates->parts); i++)
        match_up(duplicates, &duplicates->parts[i], &all, read_value ? worst : nullptr);
    census_waste(census, "duplicate_strings", type, all, "copies that interning would merge");
    for (int i = 0; read_value && i < SHOWN_VALUES && worst[i].address; i++) {
        g_autofree char *value = read_value(data, worst[i].address);
        g_autofree char *name = g_strdup_printf("%s #%d", type, i + 1);
        census_waste(census, "duplicate_value", name, worst[i].saving, "of those copies")->value =
            text_keep(census->names, value);
    }
}
