// `doctor`: what this kernel and user allow, and the probes that a target would get.
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"

#include "base/scope.h"
#include "kernel/features.h"
#include "trace/inspect.h"

#include <inttypes.h>
#include <jansson.h>
#include <sys/utsname.h>

static const struct argp_option own_options[] = {
    {"repair", FIRST_OWN_KEY, nullptr, 0,
     "take out breakpoints that a tracer left behind when it was killed", 2},
    {},
};

static error_t parse_own(int key, char *, struct argp_state *state)
{
    struct options *options = state->input;

    if (key == ARGP_KEY_END && options->session.target.command)
        argp_failure(state, EXIT_USAGE, 0,
                     "doctor starts no program; start it yourself and give -p PID");
    if (key != FIRST_OWN_KEY)
        return ARGP_ERR_UNKNOWN;
    options->repair = true;
    return 0;
}

// Past a required feature that is missing, the probes for the others mean nothing.
static bool check_features(json_t *checks)
{
    for (const struct feature *feature = features; feature->name; feature++) {
        bool present = feature->probe();
        json_array_append_new(checks, json_pack("{sssbsbss*}", "name", feature->name, "ok", present,
                                                "required", feature->required, "message",
                                                present ? nullptr : feature->if_missing));
        if (feature->required && !present)
            return false;
    }
    return true;
}

static json_t *describe_file(const struct inspected_file *file)
{
    json_t *probes = json_array();

    array_each(struct inspected_site, site, file->sites)
        json_array_append_new(probes,
                              json_pack("{sssssIsbsb}", "function", site->function, "layer",
                                        site->layer, "offset", (json_int_t)site->offset, "emulated",
                                        !site->stepped, "breakpoint", site->has_breakpoint));
    return json_pack("{ssss*sbso}", "path", file->path, "notice", file->gap, "repaired",
                     file->repaired, "probes", probes);
}

static json_t *describe_processes(const GArray *processes)
{
    json_t *list = json_array();

    array_each(struct inspected_process, process, processes) {
        json_t *files = json_array();
        array_each(struct inspected_file, file, process->files)
            json_array_append_new(files, describe_file(file));
        json_array_append_new(list, json_pack("{sissso}", "pid", process->pid, "comm",
                                              process->comm, "files", files));
    }
    return list;
}

static void write_checks(FILE *out, const json_t *checks, enum format format)
{
    size_t index;
    json_t *check;

    json_array_foreach(checks, index, check)
    {
        const char *name = json_string_value(json_object_get(check, "name"));
        const char *message = json_string_value(json_object_get(check, "message"));
        bool required = json_is_true(json_object_get(check, "required"));
        if (format == FORMAT_CSV)
            fprintf(out, "%s,%s,%s,\"%s\"\n", name, message ? "false" : "true",
                    required ? "true" : "false", message ? message : "");
        else
            fprintf(out, "  %-13s %s%s\n", name,
                    !message   ? "ok"
                    : required ? "MISSING: "
                               : "no: ",
                    message ? message : "");
    }
}

static void write_file(FILE *out, const struct inspected_file *file, bool lists_sites)
{
    unsigned breakpoints = 0;

    array_each(struct inspected_site, site, file->sites)
        breakpoints += site->has_breakpoint;
    fprintf(out, "  %s: %u probes%s\n", file->path, file->sites->len,
            file->repaired ? "; breakpoints that were left behind are now out" : "");
    if (breakpoints)
        fprintf(out,
                "    %u have a breakpoint now: a tracer is running, or `doctor --repair` takes "
                "them out\n",
                breakpoints);
    if (file->gap)
        fprintf(out, "    note: %s\n", file->gap);
    array_each(struct inspected_site, site, file->sites)
        if (lists_sites)
            fprintf(out, "    0x%-8" PRIx64 " %-9s %s%s\n", site->offset, site->layer,
                    site->function, site->stepped ? "  (single-stepped)" : "");
}

static void write_processes(FILE *out, const GArray *processes)
{
    array_each(struct inspected_process, process, processes) {
        fprintf(out, "\n%s  pid %d\n", process->comm, process->pid);
        if (!process->files->len)
            fputs("  no allocator found: a stripped static program, a 32-bit one, or one with its "
                  "own\n",
                  out);
        array_each(struct inspected_file, file, process->files)
            write_file(out, file, processes->len == 1);
    }
}

static void write_report(FILE *out, enum format format, bool is_ready, json_t *checks,
                         const GArray *processes)
{
    struct utsname system;

    uname(&system);
    if (format == FORMAT_JSON) {
        json_auto_t *report = json_pack("{sisssbsOso*}", "version", 1, "kernel", system.release,
                                        "ok", is_ready, "checks", checks, "processes",
                                        processes ? describe_processes(processes) : nullptr);
        json_dumpf(report, out, JSON_COMPACT);
        fputc('\n', out);
    } else if (format == FORMAT_CSV) {
        fputs("name,ok,required,message\n", out);
        write_checks(out, checks, format);
    } else {
        fprintf(out, "Linux %s: heapsnoop %s run here.\n", system.release,
                is_ready ? "can" : "cannot");
        write_checks(out, checks, format);
        if (processes)
            write_processes(out, processes);
    }
}

static bool examine(const struct options *options, GError **error)
{
    g_auto(Output) output = {};
    json_auto_t *checks = json_array();
    g_autoptr(GArray) processes = nullptr;
    bool is_ready = check_features(checks);

    if (!output_open(&output, options->output, error))
        return false;
    if (is_ready && (options->repair || !target_is_everything(&options->session.target)) &&
        !(processes = inspect_target(&options->session.target, options->repair, error)))
        return false;
    write_report(output_stream(&output), options->format, is_ready, checks, processes);
    return output_flush(&output, error) && is_ready;
}

int command_doctor(int argc, char **argv)
{
    g_auto(Options) options = {};
    g_autoptr(GError) error = nullptr;

    options_parse(&options,
                  (struct argp){own_options, parse_own,
                                .doc = "Show what this kernel and user allow and, "
                                       "for a target, the probes that would be placed."},
                  WITH_TARGET | WITH_PLAIN_OUTPUT, argc, argv);
    bool is_well = examine(&options, &error);
    if (error)
        complain("%s", error->message);
    return is_well ? EXIT_DONE : EXIT_FAILED;
}
