// Charges each object to the nearest variable that leads to it. The traversal is breadth first from
// all of them at once, so it keeps no graph: only a bit for each object, and one level's addresses.
#include "census/frontier.h"
#include "census/pyshape.h"

#include "base/scope.h"
#include "base/text.h"

#define MAX_HOLDERS (1 << 18)
#define MAX_INTERPRETERS 1024
#define MAX_THREADS (1 << 16)
#define MAX_THREAD_FRAMES (1 << 16)
#define MAX_REFRESHES 32
#define MAX_TRIES 4              // of one container
#define LEAST_WORTH_REFRESHING 8 // items
#define LARGE_CONTAINER 1000
#define BORROWED_BIT 1ULL // of a reference in a frame

struct holder {
    char *name;
    const char *kind;
    uint64_t address; // of what it names, or 0
    const struct pytype *type;
    int64_t entries;
    uint64_t count, bytes, nonresident;
    bool has_many_values;
};

// A module or a class. No holder is charged for what lies beyond one, as those have names of their
// own.
struct scope {
    uint64_t address, dict;
    char *name;
    bool is_class;
};

struct traversal {
    Pyheap *heap;
    GArray *holders, *scopes;
    GHashTable *by_name; // indexes of holders
    unsigned holder;     // the one whose references are being followed
    struct frontier next, guesses;
    object_visitor visit;
    void *data;
    unsigned refreshes;
};

static void refer(void *data, uint64_t address, bool is_guess)
{
    struct traversal *traversal = data;
    Pages *pages = traversal->heap->pages;

    // It would take the mark of the object that it points into.
    if (address % GRAIN && pages_use(pages, address) > USE_STATIC)
        return;
    if (!is_guess && pages_mark(pages, address, MARK_SEEN))
        frontier_add(&traversal->next, address, traversal->holder);
    else if (is_guess && !pages_is_marked(pages, address, MARK_SEEN) &&
             !pages_is_marked(pages, address, MARK_OWNED) &&
             pages_mark(pages, address, MARK_GUESSED))
        frontier_add(&traversal->guesses, address, traversal->holder);
}

// A list's head and its array are read at different moments. If it has moved in between, the array
// is a freed block, or one from before it was filled.
static bool is_stale(Pyheap *heap, const struct pyobject *object, const struct shape *shape)
{
    struct head_copy copy;
    struct pyobject first;

    return object->type->kind == KIND_LIST &&
           !pyobject_at(heap, memory_word(heap->memory, shape->items), &copy, &first);
}

// Half of the refreshes are kept for large containers.
static bool may_refresh(const struct traversal *traversal, const struct pyobject *object)
{
    enum py_kind kind = object->type->kind;

    if (kind != KIND_LIST && kind != KIND_DICT && kind != KIND_SET)
        return false;
    uint64_t items = word_in(object->head, traversal->heap->core.object_size);
    return items >= LEAST_WORTH_REFRESHING &&
           traversal->refreshes < (items >= LARGE_CONTAINER ? MAX_REFRESHES : MAX_REFRESHES / 2);
}

// A container that grows moves its buffer, often to memory that was not mapped when the census
// began. Such containers are the usual leaks, and all that is in them would be left with no holder.
static bool measure(struct traversal *traversal, uint64_t address, struct head_copy *copy,
                    struct pyobject *object, struct shape *shape)
{
    Pyheap *heap = traversal->heap;
    uint64_t torn = heap->memory->torn;

    for (int tries = 1; pyobject_at(heap, address, copy, object); tries++) {
        pyshape_measure(heap, object, shape);
        if (tries == MAX_TRIES || !may_refresh(traversal, object) ||
            (heap->memory->torn == torn && !is_stale(heap, object, shape)))
            return true;
        traversal->refreshes++;
        heap->memory->torn = torn;
        memory_refresh(heap->memory);
    }
    return false;
}

static void visit_step(struct traversal *traversal, uint64_t step)
{
    Pyheap *heap = traversal->heap;
    struct holder *holder = &g_array_index(traversal->holders, struct holder, step_holder(step));
    struct head_copy copy;
    struct pyobject object;
    struct shape shape;

    traversal->holder = step_holder(step);
    if (!measure(traversal, step_address(step), &copy, &object, &shape))
        return;
    if (object.type->is_opaque)
        pyshape_adopt(heap, &object, &shape);
    if (object.address == holder->address) {
        holder->type = object.type;
        holder->entries = shape.entries;
    }
    if (object.block.home == HOME_STATIC)
        return;
    holder->count++;
    holder->bytes += shape.cost.bytes;
    holder->nonresident += shape.cost.nonresident;
    traversal->visit(traversal->data, &object, &shape);
}

// The first level stays in the order of its holders, so that ties go the same way each time.
static void follow(struct traversal *traversal)
{
    for (bool is_first = true; traversal->next.count; is_first = false) {
        struct frontier level = traversal->next;

        traversal->next = (struct frontier){};
        if (!is_first)
            frontier_sort(&level);
        for (size_t i = 0; i < level.count && pages_spend(traversal->heap->pages, GRAIN); i++)
            visit_step(traversal, level.steps[i]);
        frontier_clear(&level);
    }
}

// A guess can point into the middle of a block, at a small number that is followed by a type.
static bool is_object(Pyheap *heap, uint64_t address)
{
    struct head_copy copy;
    struct pyobject object;
    struct shape shape;

    return pyobject_at(heap, address, &copy, &object) &&
           pyshape_measure_aside(heap, &object, &shape);
}

static void follow_guesses(struct traversal *traversal)
{
    while (traversal->guesses.count) {
        struct frontier *guesses = &traversal->guesses;

        frontier_sort(guesses);
        for (size_t i = 0; i < guesses->count; i++) {
            uint64_t address = step_address(guesses->steps[i]);

            traversal->holder = step_holder(guesses->steps[i]);
            if (!pages_is_marked(traversal->heap->pages, address, MARK_SEEN) &&
                is_object(traversal->heap, address))
                refer(traversal, address, false);
        }
        frontier_clear(guesses);
        follow(traversal);
    }
}

// Takes the name. What is referred to next is charged to it.
static void start_holder(struct traversal *traversal, const char *kind, char *name,
                         uint64_t address)
{
    struct holder holder = {name, kind, address, .entries = UNMEASURED};
    GArray *holders = traversal->holders;

    // A variable of many frames is one holder, which has no one length.
    traversal->holder = GPOINTER_TO_UINT(g_hash_table_lookup(traversal->by_name, name));
    struct holder *namesake =
        traversal->holder ? &g_array_index(holders, struct holder, traversal->holder) : nullptr;
    if (namesake && g_str_equal(namesake->kind, kind)) {
        namesake->has_many_values = true;
    } else if (holders->len < MAX_HOLDERS) {
        traversal->holder = holders->len;
        g_hash_table_insert(traversal->by_name, name, GUINT_TO_POINTER(holders->len));
        g_array_append_val(holders, holder);
        return;
    }
    g_free(name);
}

static void add_variable(struct traversal *traversal, const char *kind, const char *scope,
                         uint64_t name, uint64_t value)
{
    Pyheap *heap = traversal->heap;

    if (!may_be_pointer(value) || pages_is_marked(heap->pages, value, MARK_SEEN))
        return;
    g_autofree char *text = pytext_read(heap, name);
    start_holder(traversal, kind, g_strconcat(scope, ".", text ? text : "?", nullptr), value);
    refer(traversal, value, false);
}

static char *module_name(Pyheap *heap, uint64_t globals)
{
    char *name = pytext_read(heap, pydict_get(heap, globals, "__name__"));
    return name ? name : g_strdup("?");
}

static void add_scope(struct traversal *traversal, uint64_t address, bool is_class)
{
    Pyheap *heap = traversal->heap;
    const struct pytype *class = is_class ? pytype_at(heap, address) : nullptr;
    uint64_t dict =
        memory_word(heap->memory, address + (is_class ? heap->at.type_dict : heap->at.module_dict));

    if ((is_class && !class) || !may_be_pointer(dict) || traversal->scopes->len >= MAX_HOLDERS ||
        !pages_mark(heap->pages, address, MARK_SEEN))
        return;
    struct scope scope = {address, pages_mark(heap->pages, dict, MARK_SEEN) ? dict : 0,
                          class ? g_strdup(class->name) : module_name(heap, dict), is_class};
    g_array_append_val(traversal->scopes, scope);
}

// Of two names for one object the first gets it. sys.modules has a module before those that import
// from it, but for __main__.
static void add_imported_modules(struct traversal *traversal, uint64_t sys_globals)
{
    Pyheap *heap = traversal->heap;
    uint64_t modules = pydict_get(heap, sys_globals, "modules");
    uint64_t main = pydict_get(heap, modules, "__main__");

    for (struct pydict_cursor at = pydict_start(heap, modules); pydict_next(heap, &at);) {
        const struct pytype *type =
            pytype_at(heap, memory_word(heap->memory, at.value + heap->core.object_type));
        if (at.value != main && type && type->kind == KIND_MODULE)
            add_scope(traversal, at.value, false);
    }
}

static void add_scopes(struct traversal *traversal)
{
    Pyheap *heap = traversal->heap;

    array_each(uint64_t, module, heap->modules) {
        uint64_t globals = memory_word(heap->memory, *module + heap->at.module_dict);
        g_autofree char *name = module_name(heap, globals);
        if (g_str_equal(name, "sys"))
            add_imported_modules(traversal, globals);
    }
    array_each(uint64_t, module, heap->modules)
        add_scope(traversal, *module, false);
    array_each(uint64_t, class, heap->classes)
        add_scope(traversal, *class, true);
    array_each(struct scope, scope, traversal->scopes)
        for (struct pydict_cursor at = pydict_start(heap, scope->dict); pydict_next(heap, &at);)
            add_variable(traversal, scope->is_class ? "class_attribute" : "global", scope->name,
                         at.key, at.value);
}

static void add_scopes_themselves(struct traversal *traversal)
{
    array_each(struct scope, scope, traversal->scopes) {
        start_holder(traversal, scope->is_class ? "class" : "module", g_steal_pointer(&scope->name),
                     scope->address);
        frontier_add(&traversal->next, scope->address, traversal->holder);
        if (scope->dict)
            frontier_add(&traversal->next, scope->dict, traversal->holder);
    }
}

static void add_frame(struct traversal *traversal, uint64_t frame)
{
    Pyheap *heap = traversal->heap;
    Memory *memory = heap->memory;
    uint64_t code = memory_word(memory, frame + heap->core.frame_code) & ~BORROWED_BIT;
    uint64_t locals = frame + heap->at.frame_locals, count, stack;

    if ((heap->core.frame_owner != ABSENT &&
         (uint8_t)memory_word(memory, frame + heap->core.frame_owner) >=
             heap->core.least_evaluator_owner) ||
        !pycode_slots(heap, code, &count, &stack) || !pages_spend(heap->pages, count * GRAIN))
        return;

    uint64_t globals = memory_word(memory, frame + heap->at.frame_globals);
    uint64_t names = memory_word(memory, code + heap->at.code_local_names) + heap->at.tuple_items;
    g_autofree char *module = module_name(heap, globals);
    g_autofree char *function = pytext_read(heap, memory_word(memory, code + heap->core.code_name));
    char *scope = g_strdup_printf("%s.%s()", module, function ? function : "?");
    for (uint64_t i = 0; i < count; i++)
        add_variable(traversal, "local", scope, memory_word(memory, names + i * 8),
                     memory_word(memory, locals + i * 8) & ~BORROWED_BIT);
    // What it is in the middle of. Before 3.11 the frame is an object too.
    start_holder(traversal, "frame", scope, 0);
    pyheap_refer_to_all(heap, run_of_guesses(locals + count * 8, stack));
    pyheap_refer_to_all(heap, run_of_guesses(frame + heap->at.frame_globals, 1));
    if (heap->core.code_bytecode == ABSENT)
        refer(traversal, frame, true);
}

typedef void (*state_visitor)(void *data, uint64_t state, bool is_thread);

static void each_state(Pyheap *heap, state_visitor visit, void *data)
{
    const struct python_layout *at = &heap->core;
    Memory *memory = heap->memory;
    uint64_t interpreter = memory_word(memory, heap->runtime + at->runtime_interpreters);
    unsigned threads = 0;

    for (int i = 0; i < MAX_INTERPRETERS && may_be_pointer(interpreter); i++) {
        visit(data, interpreter, false);
        for (uint64_t thread = memory_word(memory, interpreter + at->interpreter_threads);
             may_be_pointer(thread) && threads++ < MAX_THREADS;
             thread = memory_word(memory, thread + at->thread_next))
            visit(data, thread, true);
        interpreter = memory_word(memory, interpreter + at->interpreter_next);
    }
}

static void add_frames(void *data, uint64_t state, bool is_thread)
{
    struct traversal *traversal = data;
    Pyheap *heap = traversal->heap;
    uint64_t frame = is_thread ? memory_word(heap->memory, state + heap->core.thread_frame) : 0;

    if (frame && heap->core.cframe_frame != ABSENT)
        frame = memory_word(heap->memory, frame + heap->core.cframe_frame);
    for (int i = 0;
         i < MAX_THREAD_FRAMES && may_be_pointer(frame) && pages_spend(heap->pages, PAGE_BYTES);
         i++, frame = memory_word(heap->memory, frame + heap->core.frame_previous))
        add_frame(traversal, frame);
}

// Of generators and coroutines, where an asynchronous program has its variables.
static void add_suspended_frames(struct traversal *traversal)
{
    Pyheap *heap = traversal->heap;
    const struct python_heap_layout *at = &heap->at;

    array_each(uint64_t, object, heap->frame_objects)
        if (at->generator_frame == ABSENT)
            add_frame(traversal, *object);
        else if ((int8_t)memory_word(heap->memory, *object + at->generator_state) <
                 at->least_finished_state)
            add_frame(traversal, *object + at->generator_frame);
}

static void add_state(void *data, uint64_t state, bool is_thread)
{
    struct traversal *traversal = data;
    const struct python_heap_layout *at = &traversal->heap->at;

    start_holder(traversal, "runtime", g_strdup(is_thread ? "(thread state)" : "(interpreter)"), 0);
    pyheap_refer_to_all(
        traversal->heap,
        run_of_guesses(state, (is_thread ? at->thread_bytes : at->interpreter_kib * 1024) / 8));
}

static void reserve_state(void *data, uint64_t state, bool)
{
    Pyheap *heap = data;
    pages_mark(heap->pages, pyheap_block_start(heap, state), MARK_OWNED);
}

void pyheap_reserve_states(Pyheap *heap)
{
    each_state(heap, reserve_state, heap);
}

static void report(const struct holder *holder, Census *census)
{
    struct census_row *row = census_row(census, TABLE_HOLDERS, holder->kind, holder->name);

    row->type = row->type || !holder->type ? row->type : holder->type->name;
    census_add(row, OF_COUNT, holder->count);
    census_add(row, OF_BYTES, holder->bytes);
    census_add(row, OF_NONRESIDENT, holder->nonresident);
    if (holder->entries != UNMEASURED && !holder->has_many_values)
        census_add(row, OF_ENTRIES, holder->entries);
}

void pyheap_traverse(Pyheap *heap, object_visitor visit, void *data, Census *census)
{
    g_autoptr(GArray) holders = g_array_new(false, false, sizeof(struct holder));
    g_autoptr(GArray) scopes = g_array_new(false, false, sizeof(struct scope));
    g_autoptr(GHashTable) by_name = g_hash_table_new(text_hash, g_str_equal);
    struct traversal traversal = {heap, holders, scopes, by_name, .visit = visit, .data = data};

    heap->refer = refer;
    heap->refer_data = &traversal;
    start_holder(&traversal, "runtime", g_strdup("(further holders)"), 0);
    // Each of these gets only what those before it do not reach. A local comes and goes, so it must
    // not take a global's objects; and a guess must take nothing that is known to be another's.
    add_scopes(&traversal);
    follow(&traversal);
    each_state(heap, add_frames, &traversal);
    add_suspended_frames(&traversal);
    follow(&traversal);
    add_scopes_themselves(&traversal);
    follow(&traversal);
    follow_guesses(&traversal);
    each_state(heap, add_state, &traversal);
    follow_guesses(&traversal);
    heap->refer = nullptr;

    pages_unmark_all(heap->pages, MARK_SEEN);
    pages_unmark_all(heap->pages, MARK_GUESSED);
    array_each(struct holder, holder, holders) {
        if (census && holder->count)
            report(holder, census);
        g_free(holder->name);
    }
}
