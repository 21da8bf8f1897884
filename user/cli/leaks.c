#include "cli/commands.h"
#include "cli/run.h"

int command_leaks(int argc, char **argv)
{
    g_auto(Options) options = {0};
    options_parse(
        &options,
        (struct argp){.doc = "Show which code's blocks stay, and whether they keep growing."},
        OPTIONS_FRAMES, argc, argv);
    options.view.subject = SUBJECT_STACKS;
    options.session.measures.stacks = options.session.measures.live = true;
    return run_report(&options);
}
