#include "trace/calibration.h"

#include "base/clock.h"
#include "base/scope.h"

#include <fcntl.h>
#include <math.h>
#include <sys/prctl.h>

#define EMULATED_HITS 64
#define STEPPED_HITS 8
#define ROUNDS_AT_ONCE 4
#define ROUNDS_KEPT 64
#define LINK_SHARE 0.012 // of a trap, for each further link on its site
// In traps, what another tracer may add unmetered: its own program, and our error in a return that
// we could not measure.
#define HIDDEN_RETURN 1.0
#define HIDDEN_PROGRAM 0.3

// Each starts with the instruction to be probed.
void trap_emulated(void), trap_stepped(void), trap_returning(void);
__asm__(".text\n"
        "trap_emulated: push %rbx; pop %rbx; ret\n"
        "trap_returning: push %rbx; pop %rbx; ret\n"
        "trap_stepped: xor %eax, %eax; ret\n");

struct rounds {
    double ns[ROUNDS_KEPT];
    unsigned count;
};

struct calibration {
    Kernel *kernel;
    Link *link;
    Link *return_link;
    bool has_tried_returns;
    struct trap_costs costs;
    struct rounds entries, returns; // the latter with their entries
};

static int compare_doubles(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

static uint64_t spent(Kernel *kernel)
{
    struct process_state state = {};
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

// Interrupts and neighbours only ever add to a round, so the lower quartile is the steadiest.
static double measure_again(Kernel *kernel, struct rounds *rounds, void (*trap)(void),
                            double charged_for_trap)
{
    for (int left = rounds->count ? ROUNDS_AT_ONCE : ROUNDS_KEPT / 2; left; left--)
        rounds->ns[rounds->count++ % ROUNDS_KEPT] =
            measure(kernel, trap, EMULATED_HITS, charged_for_trap);

    struct rounds sorted = *rounds;
    unsigned count = MIN(rounds->count, ROUNDS_KEPT);
    qsort(sorted.ns, count, sizeof(*sorted.ns), compare_doubles);
    return sorted.ns[count / 4];
}

static Link *probe_self(Kernel *kernel, struct uprobe_request request, GError **error)
{
    auto_fd program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

    request.file = program;
    request.pid = getpid();
    return uprobes_attach(kernel_uprobes(kernel), &request, error);
}

// With no site, the program ends at once, as one does that is meant for another process.
static void probe_own_return(Calibration *calibration)
{
    uint64_t offset = uprobes_own_offset(trap_returning), no_site = MAX_SITES;
    struct uprobe_request request = {.offsets = &offset, &no_site, 1, .on_return = true};

    calibration->has_tried_returns = true;
    if (!prctl(PR_GET_SECCOMP)) // a filter may kill us for the return's system call
        calibration->return_link = probe_self(calibration->kernel, request, nullptr);
}

struct trap calibration_update(Calibration *calibration)
{
    Kernel *kernel = calibration->kernel;
    struct trap_costs *costs = &calibration->costs;

    if (!calibration->has_tried_returns && kernel_has_met_returns(kernel))
        probe_own_return(calibration);
    // An alert in the middle would wake the governor, and be timed too.
    kernel_steer(kernel, kernel_self(kernel), COMMAND_ALLOW, ALLOWANCE_NS, nullptr);
    double entry_ns =
        measure_again(kernel, &calibration->entries, trap_emulated, costs->emulated_ns);
    double both_ns = calibration->return_link
                         ? measure_again(kernel, &calibration->returns, trap_returning, 0)
                         : 2 * entry_ns;
    if (!costs->stepped_ns)
        costs->stepped_ns = (uint32_t)fmin(measure(kernel, trap_stepped, STEPPED_HITS, 0),
                                           measure(kernel, trap_stepped, STEPPED_HITS, 0));
    kernel_steer(kernel, kernel_self(kernel), COMMAND_ALLOW, STRAY_ALLOWANCE_NS, nullptr);

    costs->emulated_ns = lround(entry_ns);
    costs->return_ns = lround(fmax(both_ns - entry_ns, 0));
    costs->link_ns = lround(entry_ns * LINK_SHARE);
    kernel_set_trap_costs(kernel, *costs);
    return (struct trap){entry_ns,
                         entry_ns * (calibration->return_link ? HIDDEN_PROGRAM : HIDDEN_RETURN)};
}

Calibration *calibration_start(Kernel *kernel, GError **error)
{
    uint64_t offsets[] = {uprobes_own_offset(trap_emulated), uprobes_own_offset(trap_stepped)};
    uint64_t cookies[2] = {};

    kernel_add_site(kernel, &(struct site){}, &cookies[0]);
    kernel_add_site(kernel, &(struct site){.flags = SITE_STEPPED}, &cookies[1]);
    Link *link = probe_self(kernel, (struct uprobe_request){.offsets = offsets, cookies, 2}, error);
    if (!link) {
        g_prefix_error(error, "the kernel refuses uprobes, which `heapsnoop doctor` may explain: ");
        return nullptr;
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
    uprobes_detach(kernel_uprobes(calibration->kernel), calibration->return_link);
    g_free(calibration);
}
