// Gives BPF the sites, the files and their unwind tables.
#include "kernel/internal.h"

#include "base/scope.h"

#include <bpf/bpf.h>

#define REFILL_TRIES 20
#define REFILL_WAIT_US 500

// These maps draw on per-CPU pools that the kernel refills a moment after they run out.
static bool put(const struct bpf_map *map, const void *key, const void *value)
{
    int status;
    for (int i = 0;
         (status = bpf_map_update_elem(bpf_map__fd(map), key, value, BPF_ANY)) == -ENOMEM &&
         i < REFILL_TRIES;
         i++)
        g_usleep(REFILL_WAIT_US);
    return !status;
}

bool kernel_add_site(Kernel *kernel, const struct site *site, uint64_t *cookie)
{
    // Round robin, so that a link which is still closing does not meet a new site in its place.
    for (unsigned tries = 0; tries < MAX_SITES; tries++) {
        uint32_t index = kernel->next_site++ % MAX_SITES;
        if (!kernel->site_is_used[index]) {
            *cookie = index;
            return kernel->site_is_used[index] = put(kernel->bpf->maps.sites, &index, site);
        }
    }
    return false;
}

const volatile uint32_t *kernel_site_activity(const Kernel *kernel, uint64_t cookie)
{
    return &kernel->sites[cookie].activity;
}

void kernel_remove_site(Kernel *kernel, uint64_t cookie)
{
    kernel->site_is_used[cookie] = false;
}

void kernel_put_mappings(Kernel *kernel, uint64_t process, const GArray *mappings)
{
    struct listed_code code = {};

    if (!mappings) {
        bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.listed_code), &process);
        return;
    }
    memcpy(code.mappings, mappings->data,
           MIN(mappings->len, MAX_LISTED_MAPPINGS) * sizeof(struct code_mapping));
    put(kernel->bpf->maps.listed_code, &process, &code);
}

static bool put_rows(Kernel *kernel, struct file_record *record, const GArray *rows)
{
    for (record->rows = 0; record->rows < rows->len;) {
        struct file_place place = {record->id, record->rows / ROWS_PER_CHUNK};
        struct unwind_chunk chunk = {};
        unsigned count = MIN(ROWS_PER_CHUNK, rows->len - record->rows);
        memcpy(chunk.rows, &g_array_index(rows, struct unwind_row, record->rows),
               count * sizeof(struct unwind_row));
        if (!put(kernel->bpf->maps.unwind_chunks, &place, &chunk)) {
            // The chunk that is missing ends the table: BPF finds no rule in it.
            record->rows++;
            return false;
        }
        record->rows += count;
    }
    return true;
}

bool kernel_put_file(Kernel *kernel, uint64_t inode, struct file_record *record,
                     const GArray *inner_calls, const GArray *rows)
{
    bool whole = !rows || put_rows(kernel, record, rows);

    for (unsigned i = 0; inner_calls && i < inner_calls->len; i++) {
        struct file_place place = {record->id, g_array_index(inner_calls, uint32_t, i)};
        whole &= put(kernel->bpf->maps.inner_calls, &place, &(uint8_t){1});
    }
    return put(kernel->bpf->maps.files, &inode, record) && whole;
}

void kernel_remove_file(Kernel *kernel, uint64_t inode, const struct file_record *record,
                        const GArray *inner_calls)
{
    struct file_place place = {record->id, 0};

    bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.files), &inode);
    for (; place.at * ROWS_PER_CHUNK < record->rows; place.at++)
        bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.unwind_chunks), &place);
    for (unsigned i = 0; inner_calls && i < inner_calls->len; i++) {
        place.at = g_array_index(inner_calls, uint32_t, i);
        bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.inner_calls), &place);
    }
}
