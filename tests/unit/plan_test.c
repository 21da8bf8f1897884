// Plans functions of this very program, and damaged copies of a real library.
#include "plan/planner.h"
#include "symbol/symbols.h"
#include "unwind/table.h"

#include "base/scope.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>

#define FUNCTION(name, body)                                                                       \
    __asm__(".text\n.type " #name ", @function\n" #name ": .cfi_startproc\n" body                  \
            "\n.cfi_endproc\n")

FUNCTION(slides_to_branch, "endbr64; test %rdi, %rdi; slides_to_branch_site: je 1f; 1: ret");
FUNCTION(moves_argument,
         "sub $24, %rsp; mov %rdi, %rax; xor %edi, %edi; moves_argument_site: jmp 1f; 1: ret");
FUNCTION(loses_argument, "endbr64; loses_argument_site: add $8, %edi; push %rbx; ret");
FUNCTION(loops_back, "loops_back_site: mov %rdi, %rax; 1: dec %rcx; jne 1b; ret");
FUNCTION(calls_first, "calls_first_site: mov %rdi, %rax; call 1f; 1: push %rbx; ret");

static void check_entry(const char *name, enum reg size, int cfa_offset)
{
    auto_fd self = open("/proc/self/exe", O_RDONLY);
    g_autoptr(Image) image = image_open(self, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    g_autoptr(Decoder) decoder = decoder_open(image);
    g_autoptr(GHashTable) functions =
        g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)g_array_unref);
    g_autofree char *label = g_strconcat(name, "_site", nullptr);
    struct planner planner = {image, cfi, decoder, nullptr, functions, false, 0, 0};
    struct site site;

    uint64_t address = entry_site(&planner, image_find(image, name)->address,
                                  (struct signature){.size = 1}, &site);
    assert_int_equal(address, image_find(image, label)->address);
    assert_int_equal(site.size.base, size);
    assert_int_equal(site.rule.cfa_offset, cfa_offset);
}

static void probes_slide_only_where_it_is_safe(void **state)
{
    check_entry("slides_to_branch", RDI, 8);
    check_entry("moves_argument", RAX, 32);
    check_entry("loses_argument", RDI, 8);
    check_entry("loops_back", RDI, 8);
    check_entry("calls_first", RDI, 8);
}

// Returns how many sites it found.
static unsigned read_everything(const char *bytes, size_t length)
{
    auto_fd file = memfd_create("damaged", 0);
    assert_int_equal(write(file, bytes, length), length);
    symbols_free(symbols_read(file));
    g_autoptr(Image) image = image_open(file, nullptr);
    if (!image)
        return 0;

    g_autoptr(Cfi) cfi = cfi_open(image);
    struct plan *plan = plan_file(image, cfi, PLAN_FOLLOWS);
    g_autoptr(GArray) rows = unwind_table_build(image, cfi, plan->evaluators);
    unsigned sites = plan->sites->len;
    array_each(struct planned_site, planned, plan->sites)
        assert_true(planned->site.place.at < length &&
                    (uint8_t)bytes[planned->site.place.at] == planned->first_byte);
    for (unsigned i = 1; i < rows->len; i++)
        assert_true(g_array_index(rows, struct unwind_row, i - 1).offset <
                    g_array_index(rows, struct unwind_row, i).offset);
    plan_free(plan);
    return sites;
}

static void damaged_files_do_no_harm(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree char *original = nullptr;
    size_t length;

    assert_true(g_file_get_contents("/usr/lib/x86_64-linux-gnu/libmimalloc.so.2", &original,
                                    &length, nullptr));
    assert_true(read_everything(original, length) > 10);
    for (int round = 0; round < 400; round++) {
        g_autofree char *copy = g_memdup2(original, length);
        // The headers are at either end.
        int start = round % 3 == 1 ? (int)length - 2048 : 0,
            end = round % 3 == 2 ? 1024 : (int)length;
        for (int i = 0; i < (end - start) / 100; i++)
            copy[g_rand_int_range(random, start, end)] = (char)g_rand_int(random);
        read_everything(copy,
                        round % 10 ? length : (size_t)g_rand_int_range(random, 0, (int)length));
    }
}

UNIT_MAIN(cmocka_unit_test(probes_slide_only_where_it_is_safe),
          cmocka_unit_test(damaged_files_do_no_harm))
