#include "proc/regions.h"

#include "base/scope.h"
#include "proc/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_REGIONS (1 << 20)

static bool parse(char *line, struct region *region)
{
    char *fields[5], *end;

    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        fields[i] = strsep(&line, " ");
    if (!line || strlen(fields[1]) < 3)
        return false;
    region->start = strtoull(fields[0], &end, 16);
    region->end = strtoull(end + (*end == '-'), NULL, 16);
    region->is_writable = fields[1][1] == 'w';
    region->is_executable = fields[1][2] == 'x';
    region->offset = strtoull(fields[2], NULL, 16);
    region->inode = strtoull(fields[4], NULL, 10);
    g_strlcpy(region->name, g_strstrip(line), sizeof(region->name));
    return true;
}

GArray *regions_of(int pid)
{
    GArray *regions = g_array_new(false, false, sizeof(struct region));
    int fd = proc_open(pid, "maps");
    FILE *maps = fd < 0 ? NULL : fdopen(fd, "r");
    char *line = NULL;
    size_t room = 0;

    for (struct region region;
         maps && regions->len < MAX_REGIONS && getline(&line, &room, maps) > 0;)
        if (parse(line, &region))
            g_array_append_val(regions, region);
    free(line);
    if (maps)
        fclose(maps);
    return regions;
}

const struct region *region_at(const GArray *regions, uint64_t address)
{
    array_each(struct region, region, regions)
        if (address - region->start < region->end - region->start)
            return region;
    return NULL;
}
