// Infers rules for functions of this very program, and for real files whose CFI is hidden.
#include "elf/decode.h"
#include "unwind/infer.h"

#include "base/scope.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"

// Nothing here is run. Each label that a test names is at a call.
__asm__(".section uncovered, \"ax\"\n"
        "call plain; call framed; call switches; call ends_early; call spawns; call realigns\n"
        "call unbalanced; ud2\n"

        "plain: push %rbx; push %rbp; sub $24, %rsp; xor %ebp, %ebp; in_plain: call *%rax\n"
        "push $1; push $2; with_arguments: call *%rax; add $40, %rsp; pop %rbp; pop %rbx; ret\n"

        "framed: push %rbp; mov %rsp, %rbp; sub %rdi, %rsp; in_framed: call *%rax; leave; ret\n"

        "switches: sub $40, %rsp; jmp *%rax\n"
        "in_case: call *%rax; add $40, %rsp; ret\n"

        "ends_early: sub $56, %rsp; before_end: call *%rax\n"
        "push %rbx; in_unreferenced: call *%rax; pop %rbx; ret\n"

        "push %rbx; 1: in_endless: call *%rax; jmp 1b\n"

        "spawns: syscall; test %eax, %eax; jne 1f; xor %ebp, %ebp; pop %rdi\n"
        "in_thread: call *%r9; hlt; 1: ret\n"

        "realigns: push %rbx; mov %rsp, %rbx; and $-64, %rsp; in_realigned: call *%rax\n"
        "after_realigned: call *%rax; mov %rbx, %rsp; pop %rbx; ret\n"

        "unbalanced: push %rbx; test %eax, %eax; je 1f; in_unbalanced: call *%rax; 1: ret\n"

        "before_trampoline: nop; mov $15, %rax; syscall\n"
        ".text\n");

static int compare_address_to_rule(const void *key, const void *element)
{
    const uint64_t *address = key;
    const struct inferred_rule *rule = element;
    return *address < rule[0].address ? -1 : *address >= rule[1].address;
}

static struct unwind_rule rule_at(const GArray *rules, uint64_t address)
{
    const struct inferred_rule *found =
        bsearch(&address, rules->data, rules->len - 1, sizeof(*found), compare_address_to_rule);
    return found ? found->rule : (struct unwind_rule){};
}

static bool is_same(struct unwind_rule a, struct unwind_rule b)
{
    return !memcmp(&a, &b, sizeof(a));
}

static void known_shapes_get_their_rules(void **state)
{
    static const struct {
        const char *label;
        struct unwind_rule rule;
    } cases[] = {
        {"in_plain", {48, -24, RULE_SP, RULE_FP_SAVED}},
        {"with_arguments", {64, -24, RULE_SP, RULE_FP_SAVED}},
        {"in_framed", {16, -16, RULE_FP, RULE_FP_SAVED}},
        {"in_case", {48, 0, RULE_SP, 0}},
        {"before_end", {64, 0, RULE_SP, 0}},
        {"in_unreferenced", {16, 0, RULE_SP, 0}},
        {"in_endless", {16, 0, RULE_SP, 0}},
        {"in_thread", {.kind = RULE_ROOT}},
        {"before_trampoline", {.kind = RULE_SIGNAL}},
        {"in_realigned", {.kind = RULE_NONE}},
        {"after_realigned", {.kind = RULE_NONE}},
        {"in_unbalanced", {.kind = RULE_NONE}},
    };
    auto_fd self = open("/proc/self/exe", O_RDONLY);
    g_autoptr(Image) image = image_open(self, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    g_autoptr(GArray) rules = infer_rules(image, cfi);

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (!is_same(rule_at(rules, image_find(image, cases[i].label)->address), cases[i].rule))
            fail_msg("wrong rule at %s", cases[i].label);
}

static GArray *infer_from_bytes(const char *bytes, size_t length)
{
    auto_fd file = memfd_create("copy", 0);
    assert_int_equal(write(file, bytes, length), length);
    g_autoptr(Image) image = image_open(file, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    assert_int_equal(cfi_functions(cfi)->len, 0);
    return infer_rules(image, cfi);
}

static char *read_without_cfi(const char *path, size_t *length)
{
    char *bytes;
    assert_true(g_file_get_contents(path, &bytes, length, nullptr));
    for (char *at = bytes;
         (at = memmem(at, bytes + *length - at, ".eh_frame", sizeof(".eh_frame")));)
        *at = '_';
    return bytes;
}

static void check_against_cfi(const char *path, unsigned least_percent)
{
    size_t length;
    g_autofree char *bytes = read_without_cfi(path, &length);
    g_autoptr(GArray) rules = infer_from_bytes(bytes, length);
    auto_fd file = open(path, O_RDONLY);
    g_autoptr(Image) image = image_open(file, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    g_autoptr(Decoder) decoder = decoder_open(image);
    unsigned calls = 0, right = 0;

    array_each(struct range, function, cfi_functions(cfi)) {
        struct instruction call = {.next = function->start};
        // glibc's entry point is a root, but its CFI says otherwise.
        while (function->start != image_entry(image) && call.next < function->end &&
               decode(decoder, call.next, &call)) {
            uint64_t end;
            if (call.op != OP_CALL)
                continue;
            struct unwind_rule real = cfi_rule_at(cfi, call.next - 1, &end);
            struct unwind_rule inferred = rule_at(rules, call.next - 1);
            calls++;
            if (real.kind == RULE_NONE || inferred.kind == RULE_NONE)
                continue;
            if (!is_same(real, inferred))
                fail_msg("wrong rule at %#lx in %s", call.address, path);
            right++;
        }
    }
    print_message("%s: rules for %u of %u calls\n", path, right, calls);
    assert_true(calls > 1000 && 100 * right >= least_percent * calls);
}

static void no_rule_differs_from_the_compilers(void **state)
{
    check_against_cfi(LIBRARIES "libc.so.6", 98);
    check_against_cfi(LIBRARIES "libsqlite3.so.0", 98);
    check_against_cfi("/usr/bin/python3", 98);
    // Only the tables of exceptions lead to the rest.
    check_against_cfi(LIBRARIES "libstdc++.so.6", 70);
}

// A program with no sections, whose code repeats a pattern.
static void infer_from_pattern(const char *pattern, size_t pattern_length, uint64_t claimed)
{
    struct {
        Elf64_Ehdr file;
        Elf64_Phdr segment;
        char code[1 << 19];
    } *program = g_malloc0(sizeof(*program));

    program->file = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_machine = EM_X86_64,
        .e_phoff = sizeof(Elf64_Ehdr),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = 1,
    };
    program->segment = (Elf64_Phdr){
        .p_type = PT_LOAD,
        .p_flags = PF_X,
        .p_offset = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr),
        .p_vaddr = 0x1000,
        .p_filesz = claimed ?: sizeof(program->code),
    };
    for (size_t i = 0; i < sizeof(program->code); i++)
        program->code[i] = pattern[i % pattern_length];
    g_array_unref(infer_from_bytes((char *)program, sizeof(*program)));
    g_free(program);
}

#define PATTERN(bytes) bytes, sizeof(bytes) - 1

static void hostile_code_takes_bounded_work(void **state)
{
    alarm(120); // work that grew with the square of these would take far longer
    infer_from_pattern(PATTERN("\xff\xd0"), 0);                     // guesses within guesses
    infer_from_pattern(PATTERN("\x50\x74\x01\xc3"), 0);             // each guess fails
    infer_from_pattern(PATTERN("\x50\xeb\x00"), 0);                 // each runs to the end
    infer_from_pattern(PATTERN("\x50\x74\x02\xff\xe0"), 0);         // each switch has another frame
    infer_from_pattern(PATTERN("\x48\x81\xec\xff\xff\xff\x0f"), 0); // the depth would overflow
    infer_from_pattern(PATTERN("\x90"), 1ULL << 40);
    alarm(0);
}

UNIT_MAIN(cmocka_unit_test(known_shapes_get_their_rules),
          cmocka_unit_test(no_rule_differs_from_the_compilers),
          cmocka_unit_test(hostile_code_takes_bounded_work))
