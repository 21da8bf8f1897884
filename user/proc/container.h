// Names containers and services from cgroup paths and the runtimes' state files. No daemon is
// asked, since a sick one would hang us.
#pragma once

// The strings are names. Unless they are held, they last for a minute, or until containers_free().
struct container {
    const char *id;      // the runtime's whole id, or the unit's name
    const char *name;    // what its users call it; "namespace/pod/container" in Kubernetes
    const char *runtime; // docker, containerd, cri-o, podman, runc or systemd
};

// Remembers what it has found. For one thread at a time.
struct containers;

// `root` is put before every absolute path that is read: "" but in tests.
struct containers *containers_open(const char *root);
void containers_free(struct containers *containers);

// What a cgroup, as cgroup_of() gives it, belongs to. All null if it belongs to nothing.
// Ask again later: a runtime may write its state after the first process has joined the cgroup.
struct container container_of(struct containers *containers, const char *cgroup);

// Whether what a user typed means this container: its name, its id, four or more digits from the
// start of a 64-digit id, a Kubernetes "pod", "namespace/pod" or "pod/container", or a unit
// without ".service".
bool container_matches(const struct container *container, const char *typed);
