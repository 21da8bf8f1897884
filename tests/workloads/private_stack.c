// Prints, for each BPF program whose id is given and then for two controls with large frames,
// whether the kernel has compiled it to use a per-CPU stack, and whether it keeps a tail call.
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

// After the verifier has taken out dead code.
static int has_tail_call(int program)
{
    static struct bpf_insn code[1 << 16];
    struct bpf_prog_info info = {.xlated_prog_len = sizeof(code),
                                 .xlated_prog_insns = (unsigned long)code};
    unsigned length = sizeof(info);

    if (bpf_obj_get_info_by_fd(program, &info, &length))
        exit(1);
    for (size_t i = 0; i < info.xlated_prog_len / sizeof(*code); i++)
        if (code[i].code == (BPF_JMP | BPF_CALL) && !code[i].src_reg &&
            code[i].imm == BPF_FUNC_tail_call)
            return 1;
    return 0;
}

static void report(int program)
{
    static unsigned char code[1 << 20];
    struct bpf_prog_info info = {.jited_prog_len = sizeof(code),
                                 .jited_prog_insns = (unsigned long)code};
    unsigned length = sizeof(info);

    if (bpf_obj_get_info_by_fd(program, &info, &length) || !info.jited_prog_insns ||
        !info.jited_prog_len)
        exit(1);
    printf("%s %s %s\n", info.name,
           has_private_stack(code, info.jited_prog_len) ? "private" : "task",
           has_tail_call(program) ? "tail" : "none");
}

// Of a type that still gets such a stack on kernels where uprobe programs no longer do.
static int load_control(const char *name, int calls_on)
{
    int array = bpf_map_create(BPF_MAP_TYPE_PROG_ARRAY, nullptr, 4, 4, 1, nullptr);
    const struct bpf_insn skip = {.code = BPF_ALU64 | BPF_MOV | BPF_K};
    const struct bpf_insn tail_call = {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_tail_call};
    const struct bpf_insn code[] = {
        {.code = BPF_ST | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_10, .off = -256},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_3},
        {.code = BPF_LD | BPF_DW, .dst_reg = BPF_REG_2, .src_reg = BPF_PSEUDO_MAP_FD, .imm = array},
        {},
        calls_on ? tail_call : skip,
        skip,
        {.code = BPF_JMP | BPF_EXIT},
    };
    return bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, name, "GPL", code, sizeof(code) / sizeof(*code),
                         nullptr);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        report(bpf_prog_get_fd_by_id(strtoul(argv[i], nullptr, 10)));
    report(load_control("control", 0));
    report(load_control("with_tail_call", 1));
    return 0;
}
