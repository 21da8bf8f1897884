// Where the accounts of `triage` go.
#include "cli/triage.h"

#include "view/triage.h"

#include <errno.h>
#include <unistd.h>

#define LONGEST_NAME 128

static const struct {
    void (*write)(FILE *, const Account *, struct triage_view);
    const char *extension;
} formats[] = {
    [FORMAT_TEXT] = {view_account_text, "txt"},
    [FORMAT_JSON] = {view_account_json, "json"},
    [FORMAT_CSV] = {view_account_csv, "csv"},
};

bool reports_open(Reports *reports, const struct options *options, GError **error)
{
    const char *path = options->output;

    *reports = (Reports){options, .is_folder = path && g_file_test(path, G_FILE_TEST_IS_DIR)};
    if (path && !reports->is_folder && g_str_has_suffix(path, "/"))
        return fail(error, "there is no folder %s; make it first", path);
    if (!path || !reports->is_folder)
        return output_open(&reports->output, path, error);
    return !access(path, W_OK | X_OK) ||
           fail(error, "cannot write in %s: %s; give -o a folder that can be written", path,
                g_strerror(errno));
}

void reports_close(Reports *reports)
{
    output_close(&reports->output);
    g_clear_error(&reports->failure);
}

// "web-20270102T124107.250Z-oom_kill.json"
static char *path_for(const Reports *reports, const Account *account)
{
    const struct standing *standing = &account->standing;
    g_autofree char *whole =
        standing->name ? g_strdup(standing->name) : g_path_get_basename(standing->cgroup);
    g_autoptr(GDateTime) time =
        g_date_time_new_from_unix_utc(account->timestamp_us / G_USEC_PER_SEC);
    g_autofree char *second = g_date_time_format(time, "%Y%m%dT%H%M%S");

    g_strcanon(whole, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.@", '_');
    return g_strdup_printf("%s/%.*s-%s.%06dZ-%s.%s", reports->options->output, LONGEST_NAME, whole,
                           second, (int)(account->timestamp_us % G_USEC_PER_SEC),
                           occasion_names[account->occasion],
                           formats[reports->options->format].extension);
}

static bool write_to(Output *output, const Reports *reports, const Account *account, bool is_first,
                     GError **error)
{
    const struct options *options = reports->options;

    formats[options->format].write(output_stream(output), account,
                                   (struct triage_view){options->view.top, is_first});
    return output_flush(output, error);
}

// Opening an output makes an empty file for a moment, which whoever collects them must not see.
static bool write_in_folder(const char *path, const Reports *reports, const Account *account,
                            GError **error)
{
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *hidden = g_strdup_printf("%s/.%s.part", reports->options->output, name);
    g_auto(Output) output = {};

    return output_open(&output, hidden, error) &&
           write_to(&output, reports, account, true, error) &&
           (!rename(hidden, path) ||
            fail(error, "cannot rename %s: %s", hidden, g_strerror(errno)));
}

void reports_write(const Account *account, void *context)
{
    Reports *reports = context;
    g_autofree char *path =
        reports->is_folder ? path_for(reports, account) : g_strdup(reports->options->output);
    g_autoptr(GError) error = nullptr;
    bool is_written = reports->is_folder
                          ? write_in_folder(path, reports, account, &error)
                          : write_to(&reports->output, reports, account, !reports->count, &error);

    reports->count += is_written;
    if (is_written && path && account->occasion != OCCASION_END)
        fprintf(stderr, "%s in %s; its account is in %s.\n",
                account->occasion == OCCASION_KILL ? "OOM kill" : "Threshold crossed",
                account->standing.name ?: account->standing.cgroup, path);
    if (is_written)
        return;
    // The kill cannot be had again, so its account is not dropped with the file.
    g_auto(Output) standard = {};
    reports->is_cut_off = !path;
    if (path && output_open(&standard, nullptr, nullptr))
        write_to(&standard, reports, account, true, nullptr);
    if (!reports->failure)
        reports->failure = g_steal_pointer(&error);
}
