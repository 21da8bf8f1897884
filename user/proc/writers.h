// Who closes tmpfs files after writing them, from fanotify. A write itself costs nothing more.
#pragma once

#include <stdint.h>

// -1 without root, or if the kernel has no fanotify.
int writers_open(void);
// Takes in the whole file system that a folder is on.
void writers_watch(int writers, int folder);
// Tells of each closing since the last call.
void writers_read(int writers, void (*closed)(uint64_t file, int pid, void *context),
                  void *context);
// The number by which `closed` knows an open file; 0 if it has none.
uint64_t writers_file(int fd);
