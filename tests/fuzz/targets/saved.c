// A saved profile, ours or another writer's, to each view that `report` has.
#include "tests/fuzz/fuzz.h"

#include "cli/commands.h"
#include "proc/descriptor.h"

#include <stdio.h>

static const char *const views[] = {
    "--format=json --group=container",
    "--format=csv --by=line --cumulative",
    "--format=folded --include=*a*",
    "--view=top FILE",
    "--view=hist",
    "--format=html --base FILE",
    "--view=stacks --sort=calls",
    "--base FILE",
    "--base FILE --format=json --by=size",
};

// With its output to `to`, and its complaints nowhere.
static int report(const char *options, int from, int to)
{
    g_autoptr(GString) line = g_string_new(options);
    FILE *streams[] = {stdout, stderr};

    g_string_prepend(line, "report FILE ");
    g_string_replace(line, "FILE", descriptor_path(from).text, 0);
    g_auto(GStrv) words = g_strsplit(line->str, " ", -1);
    stdout = fdopen(dup(to), "w");
    stderr = fopen("/dev/null", "w");
    int status = command_report((int)g_strv_length(words), words);
    fclose(stdout);
    fclose(stderr);
    stdout = streams[0];
    stderr = streams[1];
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd input = as_file(data, size), again = as_file("", 0), shown = as_file("", 0);

    if (report("--format=pprof", input, again) != EXIT_DONE)
        return 0;
    int status = report("--format=text", again, shown);
    g_assert(status == EXIT_DONE);
    for (size_t i = 0; i < G_N_ELEMENTS(views); i++)
        report(views[i], input, shown);

    // No name reaches a terminal as a control sequence.
    g_autoptr(GMappedFile) text = g_mapped_file_new_from_fd(shown, false, nullptr);
    g_assert(!memchr(g_mapped_file_get_contents(text), '\033', g_mapped_file_get_length(text)));
    return 0;
}
