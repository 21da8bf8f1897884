#include "cli/commands.h"
#include "cli/run.h"

int command_stacks(int argc, char **argv)
{
    g_auto(Options) options = {0};
    options_parse(&options, (struct argp){.doc = "Show which code allocates."}, OPTIONS_ROWS, argc,
                  argv);
    options.view.subject = SUBJECT_STACKS;
    options.session.measures.stacks = true;
    return run_report(&options);
}
