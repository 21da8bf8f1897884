#include "kernel/internal.h"

#include "base/scope.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#define MOST_EMPTY_READS 4 // each has passed over a million objects

// Runs an iterator over one process, and gives the records that it writes.
static GArray *iterate(const struct bpf_program *program, union bpf_iter_link_info task,
                       size_t size)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &task, .iter_info_len = sizeof(task));
    auto_fd link = bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, &options);
    auto_fd reader = link < 0 ? -1 : bpf_iter_create(link);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    uint8_t buffer[4096];
    int empty_reads = 0;

    for (ssize_t got; reader >= 0 && (got = read(reader, buffer, sizeof(buffer)));) {
        if (got > 0)
            g_byte_array_append(bytes, buffer, got);
        else if (errno != EINTR && (errno != EAGAIN || ++empty_reads == MOST_EMPTY_READS))
            break;
    }
    return g_array_append_vals(g_array_new(false, false, size), bytes->data, bytes->len / size);
}

bool kernel_enrol(Kernel *kernel, int pid, struct process_identity *identity)
{
    g_autoptr(GArray) found = iterate(
        kernel->bpf->progs.enrol, (union bpf_iter_link_info){.task.tid = pid}, sizeof(*identity));
    if (found->len)
        *identity = g_array_index(found, struct process_identity, 0);
    return found->len;
}

GArray *kernel_list_code(Kernel *kernel, int pid)
{
    return iterate(kernel->bpf->progs.list_code, (union bpf_iter_link_info){.task.tid = pid},
                   sizeof(struct code_mapping));
}

uint64_t kernel_inode_of(Kernel *kernel, int fd)
{
    // Shared, so that the kernel puts no breakpoints in it.
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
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

bool kernel_set_python(Kernel *kernel, const struct process_identity *identity,
                       const struct python *python)
{
    return run_command(kernel, &(struct command){COMMAND_SET_PYTHON, identity->tgid, identity->id,
                                                 .python = *python});
}

bool kernel_read_process(Kernel *kernel, const struct process_identity *identity,
                         struct process_state *state)
{
    return !bpf_map_lookup_elem(bpf_map__fd(kernel->bpf->maps.processes), &identity->tgid, state) &&
           state->identity.id == identity->id;
}
