// Prints, for each BPF program that a process holds and then for a control with a large frame,
// whether the kernel has compiled it to use a per-CPU stack.
#include <bpf/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The x86-64 JIT loads the stack's address with: movabs r9, imm64; add r9, gs:[...]
static int has_private_stack(const unsigned char *code, size_t length)
{
    for (size_t i = 0; i + 13 <= length; i++)
        if (!memcmp(code + i, "\x49\xb9", 2) && !memcmp(code + i + 10, "\x65\x4c\x03", 3))
            return 1;
    return 0;
}

static void report(int program)
{
    static unsigned char code[1 << 20];
    struct bpf_prog_info info = {.jited_prog_len = sizeof(code), .jited_prog_insns = (unsigned long)code};
    unsigned length = sizeof(info);

    if (bpf_obj_get_info_by_fd(program, &info, &length) || !info.jited_prog_insns || !info.jited_prog_len)
        exit(1);
    printf("%s %s\n", info.name, has_private_stack(code, info.jited_prog_len) ? "private" : "task");
}

// The arguments are program ids.
int main(int argc, char **argv)
{
    const struct bpf_insn control[] = {
        {.code = BPF_ST | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_10, .off = -256},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K},
        {.code = BPF_JMP | BPF_EXIT},
    };

    for (int i = 1; i < argc; i++)
        report(bpf_prog_get_fd_by_id(strtoul(argv[i], NULL, 10)));
    // Of a type that still gets such a stack where uprobe programs no longer do
    report(bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, "control", "GPL", control, 3, NULL));
    return 0;
}
