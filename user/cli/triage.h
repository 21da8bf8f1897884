// The parts of `triage`.
#pragma once

#include "cli/output.h"
#include "trace/recorder.h"

// argp gives a parser one input, which is the first member.
struct triage_options {
    struct options shared;
    bool watches;
    double threshold_pct; // 0 unless it watches
};

// triage_watch.c: the accounts of a target.
bool triage_watch(struct triage_options *options, GError **error);

// triage_reports.c: one stream for all accounts, or a folder with a file for each.
typedef struct reports {
    const struct options *options;
    bool is_folder;
    Output output;
    unsigned count;
    GError *failure; // the first
    bool is_cut_off; // nobody reads standard output any more
} Reports;

bool reports_open(Reports *reports, const struct options *options, GError **error);
void reports_close(Reports *reports);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reports, reports_close)
// What a file cannot take goes to standard output. The context is the Reports.
void reports_write(const Account *account, void *context);
