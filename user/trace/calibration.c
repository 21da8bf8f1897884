#include "trace/calibration.h"

#include "base/clock.h"
#include "base/scope.h"

#include <fcntl.h>

#define EMULATED_HITS 64
#define STEPPED_HITS 8
#define ROUNDS 5
#define FIRST_UPDATES 3
#define LINK_SHARE 0.012 // of a trap, for each further link on its site
#define SMOOTHING 0.3

// Each starts with the instruction to be probed.
void trap_emulated(void), trap_stepped(void);
__asm__(".text\n"
        "trap_emulated: push %rbx; pop %rbx; ret\n"
        "trap_stepped: xor %eax, %eax; ret\n");

struct calibration {
    Kernel *kernel;
    Link *link;
    double emulated_ns, stepped_ns;
};

static int compare_doubles(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

static uint64_t spent(Kernel *kernel)
{
    struct process_state state = {0};
    kernel_read_process(kernel, kernel_self(kernel), &state);
    return state.spent_ns;
}

// The median of a few rounds, less what the program charged for its own time.
static double measure(Kernel *kernel, void (*trap)(void), int hits, double charged_for_trap)
{
    double rounds[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        uint64_t before = spent(kernel);
        trap();
        int64_t start = clock_now();
        for (int i = 0; i < hits; i++)
            trap();
        double each = (double)(clock_now() - start) / hits;
        double charged = (double)(spent(kernel) - before) / (hits + 1);
        rounds[round] = each - (charged ? charged - charged_for_trap : 0);
    }
    qsort(rounds, ROUNDS, sizeof(*rounds), compare_doubles);
    return MAX(rounds[ROUNDS / 2], 1);
}

double calibration_update(Calibration *calibration)
{
    double *emulated = &calibration->emulated_ns;
    double now = measure(calibration->kernel, trap_emulated, EMULATED_HITS, (uint32_t)*emulated);

    *emulated = *emulated ? *emulated + SMOOTHING * (now - *emulated) : now;
    if (!calibration->stepped_ns)
        calibration->stepped_ns = measure(calibration->kernel, trap_stepped, STEPPED_HITS, 0);
    kernel_set_trap_costs(calibration->kernel,
                          (struct trap_costs){(uint32_t)*emulated, (uint32_t)calibration->stepped_ns,
                                              (uint32_t)(*emulated * LINK_SHARE + 0.5)});
    return *emulated;
}

static uint64_t own_offset(Kernel *kernel, void (*function)(void))
{
    g_autoptr(GArray) mappings = kernel_list_code(kernel, getpid());
    array_each(struct code_mapping, mapping, mappings)
        if ((uintptr_t)function >= mapping->start && (uintptr_t)function < mapping->end)
            return (uintptr_t)function - mapping->start + mapping->offset;
    return 0;
}

Calibration *calibration_start(Kernel *kernel, GError **error)
{
    uint64_t offsets[] = {own_offset(kernel, trap_emulated), own_offset(kernel, trap_stepped)};
    uint64_t cookies[2] = {0};
    auto_fd program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    struct uprobe_request request = {program, offsets, cookies, 2, getpid()};

    kernel_add_site(kernel, &(struct site){0}, &cookies[0]);
    kernel_add_site(kernel, &(struct site){.flags = SITE_STEPPED}, &cookies[1]);
    Link *link = uprobes_attach(kernel_uprobes(kernel), &request, error);
    if (!link) {
        g_prefix_error(error, "the kernel refuses uprobes, which `heapsnoop doctor` may explain: ");
        return NULL;
    }
    Calibration *calibration = g_new0(Calibration, 1);
    *calibration = (Calibration){.kernel = kernel, .link = link};
    for (int i = 0; i < FIRST_UPDATES; i++)
        calibration_update(calibration);
    return calibration;
}

void calibration_stop(Calibration *calibration)
{
    if (!calibration)
        return;
    uprobes_detach(kernel_uprobes(calibration->kernel), calibration->link);
    g_free(calibration);
}
