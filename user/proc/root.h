// Opens files by paths that a target chooses, inside that target's root directory.
#pragma once

// A handle on the root directory of a process; -1 if it has gone.
int root_open(int pid);
// Where a path that /proc has given us lies for the process itself. Points into `path`.
const char *root_inner_path(int root, const char *path);

// A handle on a directory, or -1. No symlink and no ".." leads out of `root`.
int root_open_folder(int root, const char *path);
// The same for a regular file that holds something, opened for reading.
int root_open_file(int root, const char *path);
// The same for a name in a directory, which must not be a symlink.
int root_open_entry(int folder, const char *name);
