#include "trace/hooking.h"

#include "base/scope.h"
#include "patch/implant.h"
#include "patch/space.h"

#include <link.h>
#include <string.h>

#define SHAPE_RANGE(constant, name, count) {FIRST_##constant, LAST_##constant},
static const struct {
    unsigned first, last;
} shapes[] = {HOOK_SHAPES(SHAPE_RANGE)};

static const struct loaded *find_program(const GArray *loaded)
{
    array_each(struct loaded, object, loaded)
        if (object->is_program)
            return object;
    return nullptr;
}

static bool is_libc(const struct loaded *object)
{
    return object->hooks->plan->layers & LIBC_LAYERS;
}

static const struct loaded *find_libc(const GArray *loaded)
{
    array_each(struct loaded, object, loaded)
        if (is_libc(object) && object->is_permanent)
            return object;
    return nullptr;
}

static bool is_relocated(int memory, const struct loaded *object, struct relocated_word word)
{
    return !word.address || !object->bias ||
           space_word(memory, object->bias + word.address) != word.in_file;
}

// The address of the loader's r_debug, or 0.
static uint64_t find_debug(int memory, const struct loaded *program)
{
    return space_word(memory, program->bias + program->hooks->debug_slot);
}

// The loader relocates only once it has mapped everything.
bool hooking_can_start(int memory, const GArray *loaded, bool is_held)
{
    const struct loaded *program = find_program(loaded), *libc = find_libc(loaded);

    if (!program || !program->hooks->is_dynamic || !program->hooks->debug_slot)
        return true; // to be refused
    uint64_t debug = find_debug(memory, program);
    if (!debug || !libc || !is_relocated(memory, libc, libc->hooks->own_malloc))
        return false;
    array_each(struct loaded, object, loaded)
        if (!is_held && object->is_permanent &&
            !is_relocated(memory, object, object->hooks->python_malloc))
            return false;
    return is_held || space_word(memory, debug + offsetof(struct r_debug, r_map));
}

static const struct loaded *find_exporter(const GArray *loaded, uint64_t function)
{
    array_each(struct loaded, object, loaded)
        if (object->hooks->exports_malloc &&
            object->bias + object->hooks->exported_malloc == function)
            return object;
    return nullptr;
}

// The loader lists files in the order in which it searches them.
static const struct loaded *find_first_exporter(int memory, const GArray *loaded)
{
    g_autoptr(GArray) biases = space_link_map(memory, find_debug(memory, find_program(loaded)));

    array_each(uint64_t, bias, biases)
        array_each(struct loaded, object, loaded)
            if (object->hooks->exports_malloc && object->bias == *bias)
                return object;
    return nullptr;
}

// The file whose malloc the program's calls are bound to, or null.
static const struct loaded *find_bound(int memory, const GArray *loaded, const struct loaded *libc)
{
    uint64_t function = space_word(memory, libc->bias + libc->hooks->own_malloc.address);
    const struct loaded *found = find_exporter(loaded, function);

    // An earlier run's hook is known by where in its page it starts.
    for (unsigned i = FIRST_PLAIN; !found && i <= LAST_GENERAL; i++) {
        uint64_t base = function - implant_hook_offset(i);
        if (base % SAMPLER_PAGE == 0)
            found = find_exporter(loaded, space_word(memory, implant_private(base, links[i].real)));
    }
    // Else it is a PLT entry, as of a non-PIE program, and that may not have been bound yet.
    return found ? found : find_first_exporter(memory, loaded);
}

static const struct loaded *find_allocator(int memory, const GArray *loaded, GError **error)
{
    const struct loaded *program = find_program(loaded), *libc = find_libc(loaded);
    const char *problem = nullptr;

    if (!program || !libc || libc == program || !program->hooks->is_dynamic ||
        !program->hooks->debug_slot || program->hooks->exports_malloc)
        return (void)fail(error, "its allocator is linked in, and reached by direct calls; link "
                                 "it dynamically"),
               nullptr;
    const struct loaded *found = find_bound(memory, loaded, libc);
    bool is_known =
        found == libc || (found && found->is_permanent && found->hooks->plan->interposes &&
                          !(found->hooks->plan->layers & LAYER_BIT(LAYER_MALLOC)));
    array_each(struct loaded, object, loaded) {
        problem = problem ? problem : object->hooks->obstacle;
        // One that stands in front of the C library might pass calls on to another.
        if (found != libc && object != found && object->hooks->exports_malloc &&
            object->is_permanent && !is_libc(object))
            is_known = false;
    }
    if (!is_known)
        problem = "its malloc is wrapped, or is not one that heapsnoop knows; run it without that "
                  "library";
    if (!libc->hooks->own_malloc.address || !libc->hooks->call || !libc->hooks->sigreturn)
        problem = "its C library calls malloc directly, or is an unusual build; use a current one";
    return problem ? (void)fail(error, "%s", problem), nullptr : found;
}

static unsigned link_of(const struct hooking *hooking, uint64_t function)
{
    unsigned index = 0;
    while (index < LINK_COUNT && hooking->links[index].real != function)
        index++;
    return index;
}

// The same files always give the same links, which is what lets a later run take a sampler over.
static bool add_links(struct hooking *hooking, const struct loaded *object, enum bank bank)
{
    hooking->biases[bank] = object->bias;
    array_each(struct hook_target, target, object->hooks->plan->hook_targets) {
        struct hook_link link = target->link;
        unsigned index = shapes[target->shape].first;
        if (link.bank != bank || link_of(hooking, link.real + object->bias) < LINK_COUNT)
            continue;
        while (index <= shapes[target->shape].last && hooking->links[index].real)
            index++;
        if (index > shapes[target->shape].last || !link.real)
            return false;
        link.real += object->bias;
        link.attempt += link.attempt ? object->bias : 0;
        hooking->links[index] = link;
        hooking->bank_layers[bank] = target->layer;
        hooking->layers |= LAYER_BIT(target->layer);
    }
    return true;
}

// A program with the interpreter in it may load a libpython too, which it then overrides.
static const struct loaded *find_python(const GArray *loaded)
{
    const struct loaded *found = nullptr;

    array_each(struct loaded, object, loaded)
        if (object->hooks->python_malloc.address && object->is_permanent &&
            (!found || object->is_program))
            found = object;
    return found;
}

// An earlier run's hook will be ours too. It is known by where in its page it starts.
static bool has_default_table(const struct hooking *hooking, const struct loaded *python)
{
    uint64_t function = space_word(hooking->memory, hooking->python_malloc);
    uint64_t base = function - implant_hook_offset(FIRST_PY_PLAIN);

    if (base % SAMPLER_PAGE == 0 && function != hooking->links[FIRST_PY_PLAIN].real)
        function = space_word(hooking->memory, implant_private(base, links[FIRST_PY_PLAIN].real));
    return function == hooking->links[FIRST_PY_PLAIN].real ||
           !is_relocated(hooking->memory, python, python->hooks->python_malloc);
}

bool hooking_choose(struct hooking *hooking, const GArray *loaded, bool with_python, GError **error)
{
    const struct loaded *allocator = find_allocator(hooking->memory, loaded, error);
    const struct loaded *libc = find_libc(loaded);
    const struct loaded *python = with_python ? find_python(loaded) : nullptr;

    if (!allocator)
        return false;
    *hooking = (struct hooking){
        .memory = hooking->memory,
        .loader_state =
            find_debug(hooking->memory, find_program(loaded)) + offsetof(struct r_debug, r_state),
        .call = libc->bias + libc->hooks->call,
        .sigreturn = libc->bias + libc->hooks->sigreturn,
        .python_malloc = python ? python->bias + python->hooks->python_malloc.address : 0,
    };
    if (!add_links(hooking, allocator, BANK_MALLOC) || !hooking->links[FIRST_FREE].real ||
        (python && !add_links(hooking, python, BANK_PYTHON)))
        return fail(error, "its allocator is an unusual build; use a stock one");
    return !python || has_default_table(hooking, python) ||
           fail(error, "Python's allocator has been replaced, as by tracemalloc; stop that first");
}

bool hooking_prepare(const struct hooking *hooking, bool is_exact, GError **error)
{
    uint64_t address = implant_private(hooking->base, links);
    struct hook_link old[LINK_COUNT];
    bool done = space_read(hooking->memory, address, old, sizeof(old));

    // One that is in use is left as it is, since a thread may be reading it.
    for (unsigned i = 0; done && i < LINK_COUNT; i++) {
        const struct hook_link *link = &hooking->links[i];
        if (!link->real || !memcmp(link, &old[i], sizeof(*link)))
            continue;
        if (old[i].real)
            return fail(error, "its sampler was set up for another allocator; restart it");
        done = space_write(hooking->memory, address + i * sizeof(*link), link, sizeof(*link));
    }
    if (done && is_exact) {
        g_autofree void *filter = memset(g_malloc(FILTER_SIZE), FILTER_STUCK, FILTER_SIZE);
        done = space_write(hooking->memory, implant_private(hooking->base, blocks.filter), filter,
                           FILTER_SIZE);
    }
    return done || fail(error, "its memory cannot be written to");
}

struct pass {
    const struct hooking *hooking;
    bool sets;
    bool takes_frees; // and else the others
};

static uint64_t hook_of(const struct hooking *hooking, unsigned link)
{
    return hooking->base + implant_hook_offset(link);
}

// `lack` is what has to be added to the words to give addresses.
static void change_words(const struct pass *pass, const struct loaded *object, const GArray *words,
                         uint64_t lack)
{
    const struct hooking *hooking = pass->hooking;

    array_each(uint64_t, word, words) {
        uint64_t address = object->bias + *word, old = space_word(hooking->memory, address);
        for (unsigned i = 0; old && i < LINK_COUNT; i++) {
            const struct hook_link *link = &hooking->links[i];
            uint64_t real = link->real - lack, hook = hook_of(hooking, i) - lack;
            if (!link->real || old != (pass->sets ? real : hook) ||
                (link->block != 0) != pass->takes_frees)
                continue;
            if (object->is_permanent)
                space_swap(hooking->memory, address, old, pass->sets ? hook : real);
            else
                space_swap_unloadable(hooking->memory, hooking->loader_state, address, old,
                                      pass->sets ? hook : real);
        }
    }
}

// The symbols first, so that whatever is bound meanwhile is bound as we want it.
static void make_pass(struct pass pass, const GArray *loaded)
{
    array_each(struct loaded, object, loaded)
        if (object->bias == pass.hooking->biases[BANK_MALLOC])
            change_words(&pass, object, object->hooks->exports, object->bias);
    array_each(struct loaded, object, loaded)
        change_words(&pass, object, object->hooks->pointers, 0);
}

// No block is sampled while its free could go unseen.
bool hooking_set(const struct hooking *hooking, const GArray *loaded)
{
    const struct loaded *python = hooking->python_malloc ? find_python(loaded) : nullptr;

    make_pass((struct pass){hooking, true, true}, loaded);
    make_pass((struct pass){hooking, true, false}, loaded);
    return !python || is_relocated(hooking->memory, python, python->hooks->python_malloc);
}

void hooking_keep(const struct hooking *hooking)
{
    space_write(hooking->memory, implant_private(hooking->base, keeps_hooks), &(uint64_t){1},
                sizeof(uint64_t));
}

void hooking_clear(const struct hooking *hooking, const GArray *loaded)
{
    if (space_word(hooking->memory, implant_private(hooking->base, keeps_hooks)))
        return;
    make_pass((struct pass){hooking, false, false}, loaded);
    make_pass((struct pass){hooking, false, true}, loaded);
}

bool hooking_has_python(const struct hooking *hooking)
{
    return !hooking->python_malloc ||
           space_word(hooking->memory, hooking->python_malloc) == hook_of(hooking, FIRST_PY_PLAIN);
}
