// Keeps track of which files a process has mapped, and where.
#include "trace/watched.h"

#include "base/scope.h"
#include "patch/space.h"

static GArray *new_mappings(void)
{
    return g_array_new(false, false, sizeof(struct code_mapping));
}

// Takes over the caller's use of the file.
struct use *watched_add_use(struct watched *watched, struct known_file *file)
{
    struct use *use = g_new0(struct use, 1);
    use->file = file;
    use->mappings = new_mappings();
    g_ptr_array_add(watched->uses, use);
    return use;
}

void use_free(void *data)
{
    struct use *use = data;
    files_release(use->file);
    g_array_unref(use->mappings);
    g_free(use);
}

struct use *watched_use_of(const struct watched *watched, uint64_t inode)
{
    pointers_each(struct use, use, watched->uses)
        if (use->file->inode == inode)
            return use;
    return nullptr;
}

void watched_unlink(struct watch *watch, const struct watched *watched, struct use *use)
{
    use->placed = use->was_armed = false;
    if (use->file->plan && use->file->plan->interpreters.python.runtime)
        watched_set_interpreter(watch, watched);
    governor_retire(watch->governor, watched->identity.id, use->file->record.id);
    use->file->own_links -= use->link != nullptr;
    uprobes_detach(kernel_uprobes(watch->kernel), g_steal_pointer(&use->link));
}

static const struct code_mapping *mapping_of(const GArray *mappings, uint64_t offset)
{
    array_each(struct code_mapping, mapping, mappings)
        if (offset - mapping->offset < mapping->end - mapping->start)
            return mapping;
    return nullptr;
}

uint64_t use_address_of(const struct use *use, uint64_t offset)
{
    const struct code_mapping *mapping = mapping_of(use->mappings, offset);
    return mapping ? mapping->start + offset - mapping->offset : 0;
}

// It may have been split or merged since.
static bool is_among(const struct code_mapping *wanted, const GArray *mappings)
{
    array_each(struct code_mapping, mapping, mappings)
        if (wanted->start >= mapping->start && wanted->start < mapping->end &&
            wanted->start - wanted->offset == mapping->start - mapping->offset)
            return true;
    return false;
}

// Sites are in the governor's charge by address, so any move takes them out of it.
static void set_mappings(struct watch *watch, const struct watched *watched, struct use *use,
                         GArray *now)
{
    bool has_stayed = use->mappings->len;

    use->is_doubled = false;
    array_each(struct code_mapping, mapping, now)
        use->is_doubled |= mapping_of(now, mapping->offset) != mapping;
    array_each(struct code_mapping, old, use->mappings)
        has_stayed &= is_among(old, now);
    // A second copy leaves the first as it was.
    if (has_stayed && use->is_doubled)
        return;
    if (!has_stayed && use->mappings->len) {
        governor_retire(watch->governor, watched->identity.id, use->file->record.id);
        use->placed = use->pausable = false;
    }
    g_array_unref(use->mappings);
    use->mappings = g_array_ref(now);
}

// Empty if the process has gone or has made an exec.
static GArray *list_code(const struct watch *watch, const struct watched *watched)
{
    GArray *mappings = kernel_list_code(watch->kernel, (int)watched->identity.pid);
    struct process_state state;

    if (mappings->len &&
        (g_array_index(mappings, struct code_mapping, 0).process != watched->identity.id ||
         !kernel_read_process(watch->kernel, &watched->identity, &state)))
        g_array_set_size(mappings, 0);
    return mappings;
}

bool watched_is_alive(const struct watch *watch, const struct watched *watched)
{
    g_autoptr(GArray) mappings = list_code(watch, watched);
    return mappings->len;
}

bool watched_note_obstacle(const struct watch *watch, const struct watched *watched)
{
    const char *obstacle = space_obstacle((int)watched->identity.pid);

    if (obstacle)
        ledger_notice(watch->ledger, watched->identity.id, "no_access",
                      "its calls may not be counted, since %s", obstacle);
    return obstacle;
}

bool watched_update_uses(struct watch *watch, struct watched *watched)
{
    g_autoptr(GArray) mappings = list_code(watch, watched);
    g_autoptr(GHashTable) by_use =
        g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)g_array_unref);
    g_autoptr(GArray) none = new_mappings();
    bool is_unreadable = false;

    if (!mappings->len)
        return false;
    // Even with no stacks asked for, an allocator's own mappings are known by their stacks.
    kernel_put_mappings(watch->kernel, watched->identity.id, mappings);
    array_each(struct code_mapping, mapping, mappings) {
        struct use *use = watched_use_of(watched, mapping->inode);
        struct known_file *file = use ? nullptr
                                      : files_acquire(watch->files, (int)watched->identity.pid,
                                                      mapping, watched->wants_stacks);
        use = file ? watched_add_use(watched, file) : use;
        is_unreadable |= !use;
        if (!g_hash_table_contains(by_use, use))
            g_hash_table_insert(by_use, use, new_mappings());
        g_array_append_vals(g_hash_table_lookup(by_use, use), mapping, 1);
    }
    for (unsigned i = watched->uses->len; i--;) {
        struct use *use = watched->uses->pdata[i];
        GArray *now = g_hash_table_lookup(by_use, use);
        set_mappings(watch, watched, use, now ? now : none);
        // A link is kept for the file's return, since making one holds up every fork on the host.
        if (!now && use->link && files_was_rewritten(use->file))
            watched_unlink(watch, watched, use);
        if (!now && !use->link)
            g_ptr_array_remove_index(watched->uses, i);
    }
    ledger_retract(watch->ledger, watched->identity.id, "unreadable_file");
    if (is_unreadable && watched_is_alive(watch, watched) && !watched_note_obstacle(watch, watched))
        ledger_notice(watch->ledger, watched->identity.id, "unreadable_file",
                      "a file that it has mapped cannot be opened (an overlay may have replaced "
                      "it), so any allocator in that file is not counted");
    return true;
}
