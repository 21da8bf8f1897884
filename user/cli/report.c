// `report`: chooses a view and a weight that the saved profiles can give.
#include "cli/collection.h"
#include "cli/commands.h"
#include "cli/output.h"

#include "base/scope.h"
#include "profile/merge.h"

enum {
    KEY_BASE = FIRST_OWN_KEY,
    KEY_VIEW,
    KEY_BY,
    KEY_CUMULATIVE,
};

enum command {
    TOP,
    HIST,
    STACKS,
    LEAKS,
    OBJECTS,
    AS_SAVED,
};

static const char *const command_names[] = {"top", "hist", "stacks", "leaks", "objects", nullptr};
// The first are those of `enum by`.
static const char *const row_names[] = {"stack", "line",  "function", "file", "module",
                                        "size",  "power", "class",    "type", nullptr};

static const struct argp_option own_options[] = {
    {.doc = "View:", .group = 1},
    {"base", KEY_BASE, "OLD", 0, "show what has changed since this file; may be repeated", 0},
    {"view", KEY_VIEW, "COMMAND", 0,
     "top, hist, stacks, leaks or objects; by default, that of the command that saved it", 0},
    {"by", KEY_BY, "ROWS", 0, "stack, line, function, file, module, size or type", 0},
    {"cumulative", KEY_CUMULATIVE, nullptr, 0,
     "with --by, count a call in every row that its stack passes through", 0},
    {},
};

// argp gives a parser one input, which is the first member.
struct report {
    struct options shared;
    GPtrArray *paths, *base_paths;
    enum command command;
    const char *rows; // one of row_names, or null
};

static bool rows_are(const struct report *report, const char *name)
{
    return !g_strcmp0(report->rows, name);
}

static void finish(struct argp_state *state, const struct report *report)
{
    const struct options *options = &report->shared;
    const char *problem = nullptr;

    if (!report->paths->len)
        problem = "name a profile, such as one that `heapsnoop stacks -o FILE.pb.gz` has saved";
    else if (options->view.cumulative && options->view.by == BY_STACK)
        problem = "--cumulative has no meaning here; add --by line, function, file or module";
    else if (report->base_paths->len && options->format == FORMAT_PPROF)
        problem = "a difference cannot be saved as pprof; keep both files, or use html or json";
    if (problem)
        argp_failure(state, EXIT_USAGE, 0, "%s", problem);
}

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct report *report = state->input;
    int rows;

    switch (key) {
    case ARGP_KEY_ARG:
    case KEY_BASE:
        g_ptr_array_add(key == KEY_BASE ? report->base_paths : report->paths, text);
        break;
    case KEY_VIEW:
        report->command = options_choose(state, "--view", text, command_names);
        break;
    case KEY_BY:
        rows = options_choose(state, "--by", text, row_names);
        report->rows = row_names[rows];
        report->shared.view.by = rows < BY_COUNT ? (enum by)rows : BY_STACK;
        break;
    case KEY_CUMULATIVE:
        report->shared.view.cumulative = true;
        break;
    case ARGP_KEY_END:
        finish(state, report);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

// The view that --by asks for, where `usual` has no such rows.
static enum command command_for_rows(const struct report *report, enum command usual)
{
    if (!report->rows)
        return usual;
    if (rows_are(report, "type"))
        return OBJECTS;
    if (g_strv_contains(by_names, report->rows))
        return usual == LEAKS ? LEAKS : STACKS;
    return HIST;
}

static bool choose_command(struct report *report, const Loaded *loaded, GError **error)
{
    enum command saved = loaded->censuses ? OBJECTS : STACKS;

    if (report->command != AS_SAVED)
        return report->command == command_for_rows(report, report->command) ||
               fail(error, "--view %s has no rows by %s; give one or the other",
                    command_names[report->command], report->rows);
    for (enum command command = 0; command < AS_SAVED; command++)
        saved = g_str_equal(loaded->command, command_names[command]) ? command : saved;
    if (report->shared.format == FORMAT_FOLDED && saved < STACKS)
        saved = STACKS;
    report->command = command_for_rows(report, saved);
    return true;
}

static bool has_stacks(const Profile *profile)
{
    pointers_each(struct process, process, profile->processes)
        if (g_hash_table_size(process->stacks))
            return true;
    return profile->measures.stacks;
}

// What the file lacks for that view, and how to get it; or null.
static const char *lack_of(const struct report *report, const Loaded *loaded)
{
    const Profile *profile = loaded->profile;
    const struct measures *measures = &profile->measures;
    enum command command = report->command;

    if (command == OBJECTS)
        return loaded->censuses ? nullptr : "no census; save one with `heapsnoop objects`";
    if (loaded->censuses)
        return "only a census; leave out --view and --by";
    if (command >= STACKS && !has_stacks(profile))
        return "no stacks; save them with `heapsnoop stacks` or `heapsnoop leaks`";
    if (command == LEAKS && !measures->live && !profile_is_imported(profile))
        return "no trends of live blocks; save them with `heapsnoop leaks`";
    if (command == HIST && (measures->filtered || measures->touches))
        return "no sizes, as with --include, --exclude or --first-touch";
    if (rows_are(report, "class") && !measures->by_class)
        return "no size classes; save them with `heapsnoop hist --by class`";
    if (rows_are(report, "power") && measures->by_class)
        return "its sizes by class alone; leave out --by";
    return nullptr;
}

static bool check_file(const struct report *report, const Loaded *loaded, const GPtrArray *paths,
                       GError **error)
{
    const char *lack = lack_of(report, loaded);
    return !lack || fail(error, "%s has %s", (char *)paths->pdata[0], lack);
}

static bool check_base(const struct report *report, Loaded *now, const Loaded *base, GError **error)
{
    const struct measures *a = &now->profile->measures, *b = &base->profile->measures;

    if (a->touches != b->touches)
        return fail(error, "first touches cannot be compared with requests; save both alike");
    if (report->command == HIST && a->by_class != b->by_class)
        return fail(error, "size classes cannot be compared with powers of two; save both alike");
    const char *scope = profile_other_scope(now->profile, base->profile);
    if (scope && !profile_is_imported(now->profile) && !profile_is_imported(base->profile)) {
        notices_printf(now->profile->notices, "unlike_base",
                       "only one side was saved with %s, which shows as a change", scope);
    }
    return true;
}

static unsigned weights_of(const Loaded *loaded)
{
    return loaded->censuses ? WEIGHT_BIT(WEIGHT_BLOCKS) | WEIGHT_BIT(WEIGHT_LIVE)
                            : profile_weights(loaded->profile);
}

static bool choose_weight(struct report *report, const Loaded *now, const Loaded *base,
                          GError **error)
{
    static const enum weight fallbacks[] = {WEIGHT_BYTES, WEIGHT_LIVE, WEIGHT_CALLS, WEIGHT_BLOCKS};
    struct options *options = &report->shared;
    enum weight *weight = &options->view.weight;
    unsigned measured = weights_of(now) & weights_of(base ? base : now);
    bool is_live = now->prefers_live && (report->command != STACKS || !now->profile->measures.live);

    if (options->has_weight)
        return measured & WEIGHT_BIT(*weight) ||
               fail(error, "--weight %s was not measured%s; `heapsnoop leaks` measures them all",
                    weight_names[*weight], base ? " in both" : "");
    *weight = is_live || report->command == LEAKS ? WEIGHT_LIVE : WEIGHT_BYTES;
    options_reconcile_order(options);
    for (size_t i = 0; i < G_N_ELEMENTS(fallbacks) && !(measured & WEIGHT_BIT(*weight)); i++)
        *weight = measured & WEIGHT_BIT(fallbacks[i]) ? fallbacks[i] : *weight;
    return true;
}

static void set_view(struct report *report, Loaded *now, bool has_base)
{
    struct options *options = &report->shared;
    struct measures *measures = &now->profile->measures;

    options->view.subject = report->command == TOP    ? SUBJECT_PROCESSES
                            : report->command == HIST ? SUBJECT_SIZES
                                                      : SUBJECT_STACKS;
    // It is what turns stacks into the view of `leaks`. A file and a page hold all views.
    if (report->command != LEAKS && options->format <= FORMAT_FOLDED)
        measures->live = false;
    if (!options->has_sort && !options->has_weight)
        options->view.sort = measures->live                        ? SORT_GROWTH
                             : options->view.weight > WEIGHT_BYTES ? SORT_LIVE
                                                                   : SORT_BYTES;
    // Another run has other pids.
    if (has_base && !options->has_group)
        options->group = GROUP_COMM;
}

static bool has_any(const struct report *report, const Loaded *loaded, GError **error)
{
    return (loaded->censuses ? loaded->censuses : loaded->profile->processes)->len ||
           target_is_everything(&report->shared.session.target) ||
           fail(error, "no process in %s matches; without -p, --comm and --container all are shown",
                (char *)report->paths->pdata[0]);
}

static bool write_report(struct report *report, GError **error)
{
    struct options *options = &report->shared;
    g_autoptr(Loaded) now = collection_load(report->paths, options, error);
    g_autoptr(Loaded) base = nullptr;
    g_auto(Output) output = {};

    if (!now || !has_any(report, now, error) || !choose_command(report, now, error) ||
        !check_file(report, now, report->paths, error))
        return false;
    if (report->base_paths->len && (!(base = collection_load(report->base_paths, options, error)) ||
                                    !check_file(report, base, report->base_paths, error) ||
                                    !check_base(report, now, base, error)))
        return false;
    if (now->censuses && !base && options->group && options->format <= FORMAT_CSV)
        return fail(error, "a census is shown for each process; leave out --group, or use it with "
                           "--base, html or folded");
    if (!choose_weight(report, now, base, error))
        return false;
    set_view(report, now, base);

    struct result result = {now->profile, base ? base->profile : nullptr, now->censuses,
                            base ? base->censuses : nullptr};
    return output_open(&output, options->output, error) &&
           output_result(&output, options, &result, error);
}

int command_report(int argc, char **argv)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new(), base_paths = g_ptr_array_new();
    struct report report = {.paths = paths, .base_paths = base_paths, .command = AS_SAVED};
    g_autoptr(GError) error = nullptr;

    options_parse(&report.shared,
                  (struct argp){own_options, parse_own, "FILE...",
                                .doc = "Show saved profiles, or heap profiles from Go and other "
                                       "writers of pprof. Several are merged. It needs no root."},
                  OPTIONS_SAVED, argc, argv);
    bool is_done = write_report(&report, &error);
    if (error)
        complain("%s", error->message);
    options_clear(&report.shared);
    return is_done ? EXIT_DONE : EXIT_FAILED;
}
