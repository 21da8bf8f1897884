// Finds the command that was asked for, and runs it.
#include "base/error.h"
#include "base/nofile.h"
#include "cli/commands.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *answers;
} commands[] = {
    {"top", command_top, "who allocates and grows right now"},
    {"hist", command_hist, "which sizes"},
    {"stacks", command_stacks, "which code allocates"},
    {"leaks", command_leaks, "which code's blocks stay, and whether they keep growing"},
    {"objects", command_objects, "what a Python or Ruby heap holds, by type"},
    {"triage", command_triage, "what fills a container, and what filled it when it was killed"},
    {"report", command_report, "any view of a saved profile, and what changed since another"},
    {"serve", command_serve, "Prometheus metrics and pprof profiles over HTTP"},
    {"doctor", command_doctor, "what this kernel and user allow, and the probes for a target"},
    {},
};

static void print_usage(FILE *out)
{
    fputs("Usage: heapsnoop COMMAND [OPTION...] [-- PROGRAM [ARG...]]\n"
          "Profile the allocations of running processes, with nothing installed in them.\n\n",
          out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-8s %s\n", command->name, command->answers);
    fputs("\n`heapsnoop COMMAND --help` lists the options. For example:\n"
          "  sudo heapsnoop top\n"
          "  sudo heapsnoop hist -p 1234 -d 10s\n"
          "  sudo heapsnoop objects -p 1234\n"
          "  sudo heapsnoop stacks --exact -- python3 app.py\n",
          out);
}

// Or the next file to be opened, such as a target's memory, would get what is written to one.
static void plug_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static int run_command(const struct command *command, int argc, char **argv)
{
    g_autofree char *name = g_strconcat("heapsnoop ", command->name, nullptr);
    g_autoptr(GError) error = nullptr;
    sigset_t too_large;

    plug_closed_streams();
    // A limit on the size of files is then an error like a full disk.
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &too_large, nullptr);
    if (!nofile_raise(&error)) {
        complain("%s", error->message);
        return EXIT_FAILED;
    }
    argv[0] = name;
    return command->run(argc, argv);
}

static const struct command *find_command(const char *name)
{
    for (const struct command *command = commands; command->name; command++)
        if (!g_strcmp0(name, command->name))
            return command;
    return nullptr;
}

static void complain_of_command(const char *word)
{
    const struct command *like = commands;

    while (like->name && !g_str_has_prefix(like->name, word) && !g_str_has_prefix(word, like->name))
        like++;
    if (*word == '-')
        complain("the command comes before its options, as in `heapsnoop top -p 1234`; `heapsnoop "
                 "--help` lists the commands");
    else if (*word && like->name)
        complain("'%s' is not a command; try `heapsnoop %s`", word, like->name);
    else
        complain("'%s' is not a command; `heapsnoop --help` lists them", word);
}

int main(int argc, char **argv)
{
    // Characters alone: figures keep their decimal point everywhere.
    setlocale(LC_CTYPE, "");
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (g_strv_contains((const char *[]){"--help", "-h", "-?", "help", nullptr}, argv[1])) {
        if (find_command(argv[2]))
            return run_command(find_command(argv[2]), 2, (char *[]){argv[2], "--help", nullptr});
        print_usage(stdout);
        return EXIT_DONE;
    }
    if (g_strv_contains((const char *[]){"--version", "-V", "version", nullptr}, argv[1])) {
        puts("heapsnoop " VERSION);
        return EXIT_DONE;
    }
    const struct command *command = find_command(argv[1]);
    if (command)
        return run_command(command, argc - 1, argv + 1);
    complain_of_command(argv[1]);
    return EXIT_USAGE;
}
