#include "trace/calibration.h"

#include "base/clock.h"
#include "base/scope.h"

#include <fcntl.h>
#include <math.h>

#define EMULATED_HITS 64
#define STEPPED_HITS 8
#define ROUNDS_AT_ONCE 4
#define ROUNDS_KEPT 64
#define LINK_SHARE 0.012 // of a trap, for each further link on its site

// Each starts with the instruction to be probed.
void trap_emulated(void), trap_stepped(void);
__asm__(".text\n"
        "trap_emulated: push %rbx; pop %rbx; ret\n"
        "trap_stepped: xor %eax, %eax; ret\n");

struct calibration {
    Kernel *kernel;
    Link *link;
    struct trap_costs costs;
    double rounds[ROUNDS_KEPT];
    unsigned round_count;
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

// The time of one trap, less what the program charged for itself.
static double measure(Kernel *kernel, void (*trap)(void), int hits, double charged_for_trap)
{
    uint64_t before = spent(kernel);
    trap();
    int64_t start = clock_now();
    for (int i = 0; i < hits; i++)
        trap();
    double each = (double)(clock_now() - start) / hits;
    double charged = (double)(spent(kernel) - before) / (hits + 1);
    return MAX(each - (charged ? charged - charged_for_trap : 0), 1);
}

// Interrupts and neighbours only ever add to a round, so a low one is the steadiest.
static double lower_quartile(const Calibration *calibration)
{
    unsigned count = MIN(calibration->round_count, ROUNDS_KEPT);
    g_autofree double *sorted = g_memdup2(calibration->rounds, sizeof(calibration->rounds));
    qsort(sorted, count, sizeof(*sorted), compare_doubles);
    return sorted[count / 4];
}

double calibration_update(Calibration *calibration)
{
    Kernel *kernel = calibration->kernel;
    struct trap_costs *costs = &calibration->costs;

    // An alert in the middle would wake the governor, and be timed too.
    kernel_steer(kernel, kernel_self(kernel), COMMAND_ALLOW, ALLOWANCE_NS, NULL);
    for (int i = 0; i < (costs->emulated_ns ? ROUNDS_AT_ONCE : ROUNDS_KEPT / 2); i++)
        calibration->rounds[calibration->round_count++ % ROUNDS_KEPT] =
            measure(kernel, trap_emulated, EMULATED_HITS, costs->emulated_ns);
    if (!costs->stepped_ns)
        costs->stepped_ns = (uint32_t)fmin(measure(kernel, trap_stepped, STEPPED_HITS, 0),
                                           measure(kernel, trap_stepped, STEPPED_HITS, 0));
    kernel_steer(kernel, kernel_self(kernel), COMMAND_ALLOW, STRAY_ALLOWANCE_NS, NULL);

    costs->emulated_ns = lround(lower_quartile(calibration));
    costs->link_ns = lround(costs->emulated_ns * LINK_SHARE);
    kernel_set_trap_costs(kernel, *costs);
    return costs->emulated_ns;
}

Calibration *calibration_start(Kernel *kernel, GError **error)
{
    uint64_t offsets[] = {uprobes_own_offset(trap_emulated), uprobes_own_offset(trap_stepped)};
    uint64_t cookies[2] = {0};
    auto_fd program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    struct uprobe_request request = {program, offsets, cookies, 2, .pid = getpid()};

    kernel_add_site(kernel, &(struct site){0}, &cookies[0]);
    kernel_add_site(kernel, &(struct site){.flags = SITE_STEPPED}, &cookies[1]);
    Link *link = uprobes_attach(kernel_uprobes(kernel), &request, error);
    if (!link) {
        g_prefix_error(error, "the kernel refuses uprobes, which `heapsnoop doctor` may explain: ");
        return NULL;
    }
    Calibration *calibration = g_new0(Calibration, 1);
    *calibration = (Calibration){.kernel = kernel, .link = link};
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
