// The tmpfs mounts that a process sees. Their files stay for as long as this does, though the
// container may have gone. It keeps no mount of the host's from being unmounted.
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct vantage {
    int pid;
    // In our own mount namespace these would keep a mount busy, so there they are -1.
    int root, namespace;
    char *root_path;   // in their place
    GPtrArray *points; // paths inside the root
    bool is_cut;       // there are too many to list
} Vantage;

// Null if the process has gone, or may not be looked at.
Vantage *vantage_open(int pid);
void vantage_free(Vantage *vantage);
// The same for all processes that see the same mounts; 0 if the process has gone.
uint64_t vantage_key(int pid);
// A handle on a mount's top folder, or -1 if something else has been mounted over it.
int vantage_open_point(const Vantage *vantage, const char *point);
