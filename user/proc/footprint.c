#include "proc/footprint.h"

#include "proc/rows.h"

#include <glib.h>

#define KIB 1024

static char *read_rows(int pid, const char *name)
{
    g_autofree char *process = g_strdup_printf("/proc/%d", pid);
    return rows_read(process, name);
}

bool footprint_read(int pid, struct footprint *footprint)
{
    g_autofree char *status = read_rows(pid, "status");
    struct footprint read = {rows_number(status, "RssAnon:") * KIB,
                             rows_number(status, "RssShmem:") * KIB,
                             rows_number(status, "VmPTE:") * KIB};

    if (read.anonymous >= 0)
        *footprint = read;
    return read.anonymous >= 0;
}

bool footprint_read_shares(int pid, struct footprint *whole, struct footprint *shares)
{
    g_autofree char *rollup = read_rows(pid, "smaps_rollup");

    if (rows_number(rollup, "Pss_Anon:") < 0 || !footprint_read(pid, whole))
        return false;
    whole->anonymous = rows_number(rollup, "Anonymous:") * KIB;
    *shares = (struct footprint){rows_number(rollup, "Pss_Anon:") * KIB,
                                 rows_number(rollup, "Pss_Shmem:") * KIB, whole->page_tables};
    return true;
}
