// The commands, and how they exit.
#pragma once

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_OVER = 3,
};

// argv[0] is "heapsnoop COMMAND".
int command_top(int argc, char **argv);
int command_hist(int argc, char **argv);
int command_stacks(int argc, char **argv);
int command_leaks(int argc, char **argv);
int command_objects(int argc, char **argv);
int command_triage(int argc, char **argv);
int command_report(int argc, char **argv);
int command_serve(int argc, char **argv);
int command_doctor(int argc, char **argv);
