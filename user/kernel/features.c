#include "kernel/features.h"

#include "base/scope.h"
#include "kernel/uprobes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};

    syscall(SYS_capget, &header, sets);
    return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static bool has_privileges(void)
{
    return has_capability(CAP_SYS_ADMIN) && has_capability(CAP_SYS_PTRACE);
}

static bool reaches_other_users(void)
{
    return has_capability(CAP_DAC_OVERRIDE);
}

static bool has_priority(void)
{
    return has_capability(CAP_SYS_NICE);
}

int features_empty_program(bool multi)
{
    const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                    {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = multi ? UPROBE_MULTI : 0);
    int program =
        bpf_prog_load(BPF_PROG_TYPE_KPROBE, "empty", "GPL", code, G_N_ELEMENTS(code), &options);
    return MAX(program, -1);
}

static bool has_bpf(void)
{
    auto_fd program = features_empty_program(false);
    return program >= 0;
}

static bool has_btf(void)
{
    return !access("/sys/kernel/btf/vmlinux", R_OK);
}

static bool has_uprobes(void)
{
    return !access(UPROBE_PMU_TYPE, R_OK);
}

static bool has_helpers(void)
{
    return libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, BPF_FUNC_loop, nullptr) == 1 &&
           libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, BPF_FUNC_probe_read_kernel, nullptr) ==
               1 &&
           // User ring buffers came in the same release as the iterators over one process, which
           // cannot be tried without a whole program.
           libbpf_probe_bpf_map_type(BPF_MAP_TYPE_USER_RINGBUF, nullptr) == 1;
}

// The first kernels with these links filtered by thread, not by process. The fix also made a
// negative pid invalid, and that is checked before the path.
bool features_have_multi_links(void)
{
    auto_fd program = features_empty_program(true);
    struct uprobe_request all = {.offsets = &(uint64_t){}, .count = 1}, none = all;

    none.pid = -1;
    return program >= 0 && uprobe_multi_create(program, "/", &all) == -EBADF &&
           uprobe_multi_create(program, "/", &none) == -EINVAL;
}

bool features_can_write_code(void)
{
    void *page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto_fd memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
    bool written = page != MAP_FAILED && memory >= 0 && pwrite(memory, "", 1, (off_t)page) == 1;

    munmap(page, 1);
    return written;
}

const struct feature features[] = {
    {"privileges", true, has_privileges,
     "not root: heapsnoop needs CAP_SYS_ADMIN and CAP_SYS_PTRACE; run it with sudo, or in a "
     "privileged container"},
    {"bpf", true, has_bpf,
     "the kernel refuses BPF tracing programs; it needs CONFIG_BPF_EVENTS, and a container must be "
     "privileged, with no user namespace or seccomp filter"},
    {"btf", true, has_btf,
     "no BTF at /sys/kernel/btf/vmlinux; mount /sys, or boot a kernel built with "
     "CONFIG_DEBUG_INFO_BTF, as distributions' are"},
    {"uprobes", true, has_uprobes,
     "this kernel has no uprobes; boot one built with CONFIG_UPROBE_EVENTS"},
    {"helpers", true, has_helpers,
     "this kernel is too old, or is locked down for confidentiality; heapsnoop needs Linux 6.1 or "
     "later"},
    {"multi_links", false, features_have_multi_links,
     "each probe is a perf event, which is slower to place and to remove; Linux 6.10 is quicker"},
    {"pausing", false, features_can_write_code,
     "a process that goes over budget is dropped, not sampled; boot with "
     "proc_mem.force_override=always, or use --exact"},
    {"return_probes", false, features_returns_are_safe,
     "a return probe would kill a process under seccomp, so `leaks` needs --inject; Linux 6.12.14 "
     "and 6.14 have the fix"},
    {"other_users", false, reaches_other_users,
     "other users' processes are not covered, or lose their probes once over budget; grant "
     "CAP_DAC_OVERRIDE"},
    {"priority", false, has_priority,
     "on a busy host a pause waits for a CPU, and the target goes over budget meanwhile; grant "
     "CAP_SYS_NICE"},
    {},
};

bool features_require(GError **error)
{
    for (const struct feature *feature = features; feature->name; feature++)
        if (feature->required && !feature->probe())
            return fail(error, "%s", feature->if_missing);
    return true;
}
