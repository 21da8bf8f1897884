// Reaches a file through a descriptor of ours, since a target can change what its path leads to.
#pragma once

#include <sys/types.h>

struct descriptor_path {
    char text[sizeof("/proc/self/fd/-2147483648")];
};

struct descriptor_path descriptor_path(int fd);

// That of the kernel's own mount, which also has System V segments and shared anonymous mappings.
// 0, which no file has, if it cannot be learnt.
dev_t descriptor_memfd_device(void);

// Opens for reading what `handle` stands for; -1 unless that is a regular file. Merely opening a
// device may set it going, so a target's files are first opened with O_PATH.
int descriptor_reopen(int handle);
// Opens it for writing too; -1 unless it is a memfd that is still empty. Its path does not tell,
// since a target can give a host's file any path by a mount.
int descriptor_reopen_new_memfd(int handle);
