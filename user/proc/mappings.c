#include "proc/mappings.h"

#include "base/scope.h"
#include "proc/process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_MAPPINGS (1 << 20)
#define MAX_NAME 512

static void clear_mapping(void *data)
{
    g_free(((struct mapping *)data)->name);
}

// "start-end mode offset device inode name"
static void add_mapping(GArray *mappings, char *line)
{
    struct mapping mapping = {.start = strtoull(line, &line, 16)};

    mapping.end = strtoull(line + (*line == '-'), &line, 16);
    if (strlen(line) < sizeof(" rwxp"))
        return;
    mapping.is_readable = line[1] == 'r';
    mapping.is_writable = line[2] == 'w';
    mapping.is_code = line[3] == 'x';
    mapping.is_shared = line[4] == 's';
    mapping.offset = strtoull(line + 5, &line, 16);
    mapping.inode = strtoull(strchrnul(line + (*line == ' '), ' '), &line, 10);
    // A running process can have a range listed again, as part of one that it has merged into.
    while (mappings->len &&
           g_array_index(mappings, struct mapping, mappings->len - 1).start >= mapping.start)
        g_array_set_size(mappings, mappings->len - 1);
    if (mappings->len)
        mapping.start =
            MAX(mapping.start, g_array_index(mappings, struct mapping, mappings->len - 1).end);
    mapping.end = MAX(mapping.start, mapping.end);
    g_strstrip(line);
    mapping.name = g_strdup(line + MAX(strlen(line), MAX_NAME) - MAX_NAME);
    g_array_append_val(mappings, mapping);
}

static void take_kib(const char *line, const char *label, uint64_t *bytes)
{
    if (g_str_has_prefix(line, label))
        *bytes = strtoull(line + strlen(label), nullptr, 10) << 10;
}

static GArray *read_mappings(int pid, const char *name, GError **error)
{
    int fd = proc_open(pid, name);
    FILE *file = fd < 0 ? nullptr : fdopen(fd, "r");

    if (!file) {
        (void)fail(error, "cannot read the mappings of process %d: %s; %s", pid, g_strerror(errno),
                   errno == EACCES ? RUN_AS_ROOT : "name a running process");
        close_fd(&fd);
        return nullptr;
    }

    GArray *mappings = g_array_new(false, false, sizeof(struct mapping));
    char *line = nullptr;
    size_t room = 0;
    g_array_set_clear_func(mappings, clear_mapping);
    while (mappings->len < MAX_MAPPINGS && getline(&line, &room, file) > 0) {
        if (*line < 'A' || *line > 'Z') {
            add_mapping(mappings, line);
        } else if (mappings->len) {
            struct mapping *last = &g_array_index(mappings, struct mapping, mappings->len - 1);
            take_kib(line, "Anonymous:", &last->anonymous);
            take_kib(line, "Swap:", &last->swapped);
        }
    }
    free(line);
    fclose(file);
    return mappings;
}

GArray *mappings_read(int pid, GError **error)
{
    return read_mappings(pid, "smaps", error);
}

GArray *mappings_list(int pid)
{
    GArray *mappings = read_mappings(pid, "maps", nullptr);
    return mappings ? mappings : g_array_new(false, false, sizeof(struct mapping));
}

const struct mapping *mapping_at(const GArray *mappings, uint64_t address)
{
    const struct mapping *mapping = mappings_from(mappings, address);
    return mapping && mapping->start <= address ? mapping : nullptr;
}

const struct mapping *mappings_from(const GArray *mappings, uint64_t address)
{
    const struct mapping *all = (void *)mappings->data;
    unsigned below = count_leading(i, mappings->len, all[i].end <= address);

    return below < mappings->len ? &all[below] : nullptr;
}
