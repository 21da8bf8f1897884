// Asks BPF about a process, and steers it.
#include "kernel/internal.h"

#include "base/scope.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#define MAPPINGS_AT_ONCE 128

// A descriptor that gives the records of an iterator over one process, or -1.
static int iterate(const struct bpf_program *program, int pid)
{
    // To the kernel, 0 means every process.
    if (pid <= 0)
        return -1;
    union bpf_iter_link_info task = {}; // a designated member would not clear the rest
    task.task.tid = pid;
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &task, .iter_info_len = sizeof(task));
    auto_fd link = bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, &options);
    return link < 0 ? -1 : bpf_iter_create(link);
}

bool kernel_enrol(Kernel *kernel, int pid, struct process_identity *identity)
{
    auto_fd reader = iterate(kernel->bpf->progs.enrol, pid);
    return reader >= 0 &&
           TEMP_FAILURE_RETRY(read(reader, identity, sizeof(*identity))) == sizeof(*identity);
}

// Once it has had to wait for the mappings' lock, the iterator never says that it has ended: each
// further read starts again from where it waited. So the end is a read that brings nothing new.
GArray *kernel_list_code(Kernel *kernel, int pid)
{
    GArray *mappings = g_array_new(false, false, sizeof(struct code_mapping));
    auto_fd reader = iterate(kernel->bpf->progs.list_code, pid);
    struct code_mapping batch[MAPPINGS_AT_ONCE];
    uint64_t reached = 0;

    for (bool has_new = reader >= 0; has_new;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(reader, batch, sizeof(batch)));
        has_new = false;
        for (ssize_t i = 0; i < got / (ssize_t)sizeof(*batch); i++) {
            if (batch[i].end > reached) {
                g_array_append_val(mappings, batch[i]);
                reached = batch[i].end;
                has_new = true;
            }
        }
    }
    return mappings;
}

uint64_t kernel_inode_of(Kernel *kernel, int fd)
{
    // Shared, so that the kernel puts no breakpoints in it.
    void *page = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, fd, 0);
    uint64_t inode = 0;
    if (page == MAP_FAILED)
        return 0;

    g_autoptr(GArray) mappings = kernel_list_code(kernel, getpid());
    array_each(struct code_mapping, mapping, mappings)
        if (mapping->start == (uintptr_t)page)
            inode = mapping->inode;
    munmap(page, 1);
    return inode;
}

static bool run_command(Kernel *kernel, struct command *command)
{
    LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = command, .ctx_size_in = sizeof(*command));
    return !bpf_prog_test_run_opts(bpf_program__fd(kernel->bpf->progs.steer), &options) &&
           !options.retval;
}

bool kernel_steer(Kernel *kernel, const struct process_identity *identity, enum command_type type,
                  uint32_t argument, struct command *result)
{
    struct command command = {type, identity->tgid, identity->id, .argument = argument};
    bool done = run_command(kernel, &command);
    if (result)
        *result = command;
    return done;
}

bool kernel_set_interpreters(Kernel *kernel, const struct process_identity *identity,
                             const struct interpreters *interpreters)
{
    return run_command(kernel, &(struct command){COMMAND_SET_INTERPRETERS, identity->tgid,
                                                 identity->id, .interpreters = *interpreters});
}

bool kernel_read_process(Kernel *kernel, const struct process_identity *identity,
                         struct process_state *state)
{
    return !bpf_map_lookup_elem(bpf_map__fd(kernel->bpf->maps.processes), &identity->tgid, state) &&
           state->identity.id == identity->id;
}
