#include "cli/formats.h"

#include "base/scope.h"
#include "pprof/pprof.h"
#include "profile/types.h"
#include "view/census.h"
#include "view/html.h"
#include "view/words.h"

#define MOST_COMPLAINTS 10

static const struct {
    void (*profile)(FILE *out, const Profile *profile, const struct view *view);
    void (*changes)(FILE *out, const Profile *profile, const struct view *view);
    void (*censuses)(FILE *out, const struct census_report *report);
} writers[] = {
    [FORMAT_TEXT] = {view_text, view_changes_text, view_census_text},
    [FORMAT_JSON] = {view_json, view_changes_json, view_census_json},
    [FORMAT_CSV] = {view_csv, view_changes_csv, view_census_csv},
    [FORMAT_FOLDED] = {view_folded, view_folded, nullptr},
};

static bool save(FILE *out, const struct view *view, const struct result *result, GError **error)
{
    const Profile *profile = result->profile;
    struct saved saved = {
        .command = result->censuses                     ? "objects"
                   : view->subject == SUBJECT_PROCESSES ? "top"
                   : view->subject == SUBJECT_SIZES     ? "hist"
                   : profile->measures.live             ? "leaks"
                                                        : "stacks",
        .profile = profile,
        .censuses = result->censuses,
        .prefers_live = result->censuses || profile->measures.live || view->weight > WEIGHT_BYTES,
    };
    return pprof_write(out, &saved, error);
}

static Profile *arrange(const Profile *profile, const GPtrArray *censuses,
                        const struct options *options)
{
    g_autoptr(Profile) types = censuses ? profile_of_types(censuses, profile) : nullptr;

    return profile ? profile_arranged(types ? types : profile, options->group, options->view.sort)
                   : nullptr;
}

// Folded stacks have no place for what was not seen.
static void complain_of_gaps(const Profile *profile)
{
    struct amount lost[LOSS_COUNT];
    unsigned count = 0;

    array_each(struct notice, notice, profile->notices)
        complain("%s", notice->message);
    pointers_each(struct process, process, profile->processes)
        array_each(struct notice, notice, process->notices)
            if (count++ < MOST_COMPLAINTS)
                complain("%s (pid %d): %s", process->about.comm, process->about.pid,
                         notice->message);
    profile_losses(profile, lost);
    for (enum loss loss = 1; loss < DROP_LIMIT; loss++)
        if (lost[loss].value > 0)
            complain("%s %s", words_calls(lost[loss]).text, loss_meaning(loss));
}

static void write_view(FILE *out, const struct options *options, const struct result *result)
{
    g_autoptr(Profile) profile = arrange(result->profile, result->censuses, options);
    g_autoptr(Profile) base = arrange(result->base, result->base_censuses, options);
    struct view view = options->view;

    view.base = base;
    if (result->censuses) {
        view.subject = SUBJECT_TYPES;
        view.weight = view.weight == WEIGHT_BLOCKS ? WEIGHT_BLOCKS : WEIGHT_LIVE;
        view.sort = view.weight == WEIGHT_BLOCKS ? SORT_BLOCKS : SORT_LIVE;
    }
    // The usual text speaks of costs, trends and peaks, of which other tools know nothing.
    if (base || (options->format == FORMAT_TEXT && profile_is_imported(profile)))
        writers[options->format].changes(out, profile, &view);
    else
        writers[options->format].profile(out, profile, &view);
    if (options->format == FORMAT_FOLDED && view.is_first)
        complain_of_gaps(profile);
}

static void write_page(FILE *out, const struct options *options, const struct result *result)
{
    g_autoptr(Profile) profile = arrange(result->profile, result->censuses, options);
    g_autoptr(Profile) base = arrange(result->base, result->base_censuses, options);

    view_page(out, &(struct page){profile, base, result->censuses, result->base_censuses,
                                  options->view.weight});
}

bool format_write(FILE *out, const struct options *options, const struct result *result,
                  GError **error)
{
    const Profile *period = result->profile;

    if (options->format == FORMAT_PPROF)
        return save(out, &options->view, result, error);
    if (options->format == FORMAT_HTML)
        write_page(out, options, result);
    else if (result->censuses && !result->base && writers[options->format].censuses)
        writers[options->format].censuses(
            out, &(struct census_report){(GPtrArray *)result->censuses, period->seconds,
                                         period->timestamp_us, options->view.top});
    else
        write_view(out, options, result);
    return true;
}
