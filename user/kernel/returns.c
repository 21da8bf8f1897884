// On some kernels a return probe makes a system call in the target, and a seccomp filter that does
// not know the call kills it. Vendors have backported both the fault and the fix.
#include "kernel/features.h"

#include "base/scope.h"
#include "kernel/uprobes.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

// Gives its own return address, which shows whether the probe has fired.
void *probed_on_return(void);
__asm__(".text\n"
        "probed_on_return: push %rbx; pop %rbx; mov (%rsp), %rax; ret\n");

G_NORETURN static void call_under_filter(int gate)
{
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    char go;

    bool is_ready = read(gate, &go, 1) == 1 && !prctl(PR_SET_DUMPABLE, 0) &&
                    !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
                    !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                           &(struct sock_fprog){G_N_ELEMENTS(only_exit), only_exit});
    // The kernel's trampoline starts a page. The call is made bare, since _exit may be wrapped.
    long status = !is_ready || (uintptr_t)probed_on_return() % 4096;
    __asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(status));
    __builtin_unreachable();
}

bool features_returns_are_safe(void)
{
    bool multi = features_have_multi_links();
    auto_fd program = features_empty_program(multi);
    auto_fd file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    uint64_t offset = uprobes_own_offset(probed_on_return), cookie = 0;
    int gate[2], status = 1;

    if (program < 0 || pipe2(gate, O_CLOEXEC))
        return false;
    int child = fork();
    if (!child) {
        close(gate[1]);
        call_under_filter(gate[0]);
    }
    Uprobes *uprobes = uprobes_open(program, multi);
    struct uprobe_request request = {file, &offset, &cookie, 1, child, .on_return = true};
    Link *link = child > 0 ? uprobes_attach(uprobes, &request, nullptr) : nullptr;
    (void)!write(gate[1], "", link != nullptr);
    close(gate[0]);
    close(gate[1]);
    if (child > 0)
        waitpid(child, &status, 0);
    uprobes_detach(uprobes, link);
    uprobes_free(uprobes);
    return !status;
}
