#include "proc/footprint.h"

#include "proc/rows.h"

#include <glib.h>

#define KIB 1024

// A main thread that has exited has no memory, but the others still do.
static char *read_rows(int pid, const char *name, const char *needed)
{
    g_autofree char *process = g_strdup_printf("/proc/%d", pid);
    g_autofree char *tasks = g_strconcat(process, "/task", nullptr);
    char *text = rows_read(process, name);
    g_autoptr(GDir) threads =
        rows_number(text, needed) < 0 ? g_dir_open(tasks, 0, nullptr) : nullptr;

    for (const char *tid;
         threads && rows_number(text, needed) < 0 && (tid = g_dir_read_name(threads));) {
        g_autofree char *thread = g_build_filename(tasks, tid, nullptr);
        g_free(text);
        text = rows_read(thread, name);
    }
    return text;
}

bool footprint_read(int pid, struct footprint *footprint)
{
    g_autofree char *status = read_rows(pid, "status", "RssAnon:");
    struct footprint read = {rows_number(status, "RssAnon:") * KIB,
                             rows_number(status, "RssShmem:") * KIB,
                             rows_number(status, "VmPTE:") * KIB};

    if (read.anonymous >= 0)
        *footprint = read;
    return read.anonymous >= 0;
}

bool footprint_read_shares(int pid, struct footprint *whole, struct footprint *shares)
{
    g_autofree char *rollup = read_rows(pid, "smaps_rollup", "Pss_Anon:");

    if (rows_number(rollup, "Pss_Anon:") < 0 || !footprint_read(pid, whole))
        return false;
    whole->anonymous = rows_number(rollup, "Anonymous:") * KIB;
    *shares = (struct footprint){rows_number(rollup, "Pss_Anon:") * KIB,
                                 rows_number(rollup, "Pss_Shmem:") * KIB, whole->page_tables};
    return true;
}
