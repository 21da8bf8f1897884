#include "cli/survey.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/units.h"
#include "census/take.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

struct survey {
    GThread *thread;
    GArray *findings;
    struct survey_limits limits;
    int64_t deadline;
    uint64_t objects; // of the census in hand
    int bell;
    atomic_bool is_ending, is_over;
};

static bool may_go_on(void *data, const char *, uint64_t objects)
{
    Survey *survey = data;

    survey->objects = MAX(survey->objects, objects);
    return !survey->is_ending && survey->objects <= survey->limits.objects &&
           clock_now() < survey->deadline;
}

static char *explain(const Survey *survey, const GError *error)
{
    if (survey->objects > survey->limits.objects)
        return g_strdup_printf("it has over %s objects",
                               format_count((double)survey->limits.objects).text);
    if (survey->is_ending)
        return g_strdup("the run ended before its census did");
    if (!error || clock_now() >= survey->deadline)
        return g_strdup_printf("the %g s allowed for a census ran out",
                               (double)survey->limits.time / SECOND);
    return g_strdup(error->message);
}

static void *take_all(void *data)
{
    Survey *survey = data;
    struct census_options options = {
        .holders = true, .progress = may_go_on, .progress_data = survey};

    array_each(struct finding, finding, survey->findings) {
        g_autoptr(GError) error = nullptr;
        survey->objects = 0;
        if (may_go_on(survey, nullptr, 0))
            finding->census = census_take(finding->pid, &options, &error);
        if (!finding->census)
            finding->failure = explain(survey, error);
    }
    survey->is_over = true;
    eventfd_write(survey->bell, 1);
    return nullptr;
}

Survey *survey_start(const GArray *pids, struct survey_limits limits)
{
    Survey *survey = g_new0(Survey, 1);

    survey->findings = g_array_new(false, false, sizeof(struct finding));
    array_each(int, pid, pids)
        g_array_append_val(survey->findings, (struct finding){.pid = *pid});
    survey->limits = limits;
    survey->deadline = clock_now() + limits.time;
    survey->bell = eventfd(0, EFD_CLOEXEC);
    survey->thread = g_thread_new("census", take_all, survey);
    return survey;
}

int survey_fd(const Survey *survey)
{
    return survey->bell;
}

bool survey_is_over(const Survey *survey)
{
    return survey->is_over;
}

const GArray *survey_end(Survey *survey)
{
    survey->is_ending = true;
    g_clear_pointer(&survey->thread, g_thread_join);
    return survey->findings;
}

void survey_free(Survey *survey)
{
    if (!survey)
        return;
    survey_end(survey);
    array_each(struct finding, finding, survey->findings) {
        census_free(finding->census);
        g_free(finding->failure);
    }
    g_array_unref(survey->findings);
    close_fd(&survey->bell);
    g_free(survey);
}
