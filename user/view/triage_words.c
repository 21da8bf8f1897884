// The phrases that all formats of an account share, and the sentence that names its cause.
#include "view/triage.h"

#include "base/scope.h"
#include "view/census.h"
#include "view/frames.h"
#include "view/words.h"

#define BYTES(bytes) format_bytes((double)(bytes)).text

const char *const occasion_names[] = {
    [OCCASION_END] = "end", [OCCASION_THRESHOLD] = "threshold", [OCCASION_KILL] = "oom_kill"};

const char *words_reclaimable(const struct charge *charge, enum kind kind)
{
    int64_t part = charge_reclaimable(charge, kind), all = charge_of_kind(charge, kind);

    if (part == UNCOUNTED)
        return kind == KIND_KERNEL ? "partly" : nullptr;
    if (kind == KIND_PAGE_CACHE && all - part <= CHARGE_NOISE)
        return "yes";
    return part * 20 <= all ? "no" : part * 20 >= all * 19 ? "yes" : "partly";
}

static void add_actor(GString *text, const char *verb, const struct actor *actor)
{
    if (actor->pid)
        g_string_append_printf(text, ", %s by %s (pid %d%s)", verb, actor->comm, actor->pid,
                               actor->has_exited ? ", exited" : "");
}

char *words_spool(const struct spool *spool)
{
    GString *text = g_string_new(nullptr);
    bool is_mapping = spool->is_deleted && g_str_equal(spool->path, "/dev/zero");

    if (spool->count)
        g_string_append_printf(text, "%s small files in ", format_count(spool->count).text);
    if (is_mapping)
        g_string_append(text, "anonymous shared memory");
    else
        g_string_append_printf(text, "%s%s", spool->path, spool->is_deleted ? " (deleted)" : "");
    add_actor(text, "written", &spool->writer);
    if (spool->holder.pid != spool->writer.pid || spool->is_deleted)
        add_actor(text, is_mapping ? "mapped" : "held open", &spool->holder);
    if (spool->is_unproven)
        g_string_append(text, " (another cgroup may pay for it)");
    return g_string_free(text, false);
}

static const struct code *first_of(const GArray *codes)
{
    const struct code *code = codes && codes->len ? (void *)codes->data : nullptr;
    return code && code->backtrace->depth ? code : nullptr;
}

// "first touched in load_rows hog.py:12"; null if no code is known.
static char *words_code(const struct occupant *occupant)
{
    const struct code *live = first_of(occupant->live), *code = live ?: first_of(occupant->touched);

    // A few pages say nothing of a heap that was there before.
    if (!code || code->bytes.value < 4 * CHARGE_NOISE)
        return nullptr;
    g_autofree char *frame = frame_in_brief(code->backtrace->frames[code->first]);
    return g_strconcat(live ? "allocated in " : "first touched in ", frame, nullptr);
}

static void add_holder(GString *text, const Census *census)
{
    if (!census || !census_shown(census, TABLE_HOLDERS, 1))
        return;
    const struct census_row *holder = census->tables[TABLE_HOLDERS]->pdata[0];
    g_autofree char *name = words_holder(census, holder);
    if (g_strcmp0(holder->kind, "none") != 0 && holder->of[OF_BYTES] * 5 >= census->anonymous)
        g_string_append_printf(text, ", held by %s", name);
}

static void add_anonymous(GString *text, const struct occupant *occupant, int64_t bytes)
{
    if (!occupant)
        return;
    g_autofree char *code = words_code(occupant);
    if (occupant->anonymous.value < 0.8 * (double)bytes)
        g_string_append_printf(text, ", %s of it", words_bytes(occupant->anonymous).text);
    g_string_append_printf(text, " in %s (pid %d)", occupant->comm, occupant->pid);
    if (code)
        g_string_append_printf(text, ", %s", code);
    add_holder(text, occupant->census);
}

static void add_tmpfs(GString *text, const GArray *spools, int64_t bytes)
{
    if (!spools->len)
        return;
    const struct spool *spool = (void *)spools->data;
    g_autofree char *words = words_spool(spool);
    if (spool->bytes.value < 0.8 * (double)bytes)
        g_string_append_printf(text, ", %s of it", words_bytes(spool->bytes).text);
    g_string_append_printf(text, " in %s", words);
}

static void add_kernel(GString *text, const struct charge *charge)
{
    static const char *const meanings[PART_OTHER] = {
        [PART_RECLAIMABLE_SLAB] = "caches of directory entries and inodes, which the kernel drops "
                                  "when it needs the room unless their files are open or in tmpfs",
        [PART_UNRECLAIMABLE_SLAB] =
            "objects that it cannot drop, such as those of open files, pipes and mappings",
        [PART_PAGE_TABLES] = "page tables",
        [PART_SOCKETS] = "socket buffers"};

    for (enum kernel_part part = 0; part < PART_OTHER; part++)
        if (charge_of_part(charge, part) * 2 > charge_of_kind(charge, KIND_KERNEL))
            g_string_append_printf(text, ", mostly %s", meanings[part]);
}

// "109M of anonymous memory in python3 (pid 15923), first touched in load_rows hog.py:12"
static void add_kind(GString *text, const Account *account, const struct cause *cause,
                     enum kind kind)
{
    static const char *const nouns[KIND_COUNT] = {[KIND_ANONYMOUS] = "anonymous memory",
                                                  [KIND_TMPFS] = "tmpfs or shared memory",
                                                  [KIND_KERNEL] = "kernel memory",
                                                  [KIND_HUGETLB] = "hugetlb pages"};
    int64_t bytes = charge_of_kind(&account->standing.charge, kind);

    g_string_append_printf(text, "%s of %s", BYTES(bytes), nouns[kind]);
    if (kind == cause->kind && cause->swapped > 4 * CHARGE_NOISE)
        g_string_append_printf(text, " and %s in swap", BYTES(cause->swapped));
    if (kind == cause->kind && cause->growth)
        g_string_append_printf(text, " (+%s in %s)", BYTES(cause->growth),
                               words_time(cause->seconds).text);
    if (kind == KIND_ANONYMOUS)
        add_anonymous(text, cause->occupant, bytes);
    else if (kind == KIND_TMPFS)
        add_tmpfs(text, account->spools, bytes);
    else if (kind == KIND_KERNEL)
        add_kernel(text, &account->standing.charge);
}

static void add_opening(GString *text, const Account *account, const struct cause *cause)
{
    const struct standing *standing = &account->standing;
    bool is_killed = account->occasion == OCCASION_KILL;

    if (cause->blame == BLAME_HOST)
        g_string_append(text, "No limit of its own was reached, so the host ran out of memory, or "
                              "of swap; its largest part was ");
    else if (cause->blame == BLAME_NEIGHBOURS)
        g_string_append_printf(
            text,
            "Others fill %s of the %s that it shares with them under %s; its own largest "
            "part is ",
            BYTES(standing->limit_held - charge_held(&standing->charge)), BYTES(standing->limit),
            standing->limit_cgroup);
    else if (cause->blame == BLAME_SPIKE)
        g_string_append(text, "A spike killed it: ");
    else if (cause->kind != KIND_ANONYMOUS && cause->second != KIND_ANONYMOUS)
        g_string_append_printf(text, "It %s not the heap, but ", is_killed ? "was" : "is");
    else
        g_string_append(text, is_killed                       ? "It was filled by "
                              : standing_fill(standing) > 0.5 ? "It is filled by "
                                                              : "It holds mainly ");
}

char *words_cause(const Account *account)
{
    const struct charge *charge = &account->standing.charge;
    struct cause cause = account_cause(account);
    const struct occupant *occupant = cause.occupant;

    if (cause.blame == BLAME_EMPTY)
        return g_strdup_printf("It is all but empty, with %s in use.",
                               BYTES(charge->of[CHARGE_USAGE]));
    if (cause.blame == BLAME_NONE)
        return g_strdup_printf("Nothing is to blame, and it is not the heap: %s of its %s is page "
                               "cache, which the kernel drops when it needs the room.",
                               BYTES(charge_of_kind(charge, KIND_PAGE_CACHE)),
                               BYTES(charge->of[CHARGE_USAGE]));
    if (cause.blame == BLAME_PINNED_CACHE)
        return g_strdup_printf("The cause is not the heap, but %s of page cache that the kernel "
                               "cannot drop, since it is locked or is still to be written.",
                               BYTES(charge_of_kind(charge, KIND_PAGE_CACHE)));
    GString *text = g_string_new(nullptr);
    if (cause.blame == BLAME_FRAGMENTATION) {
        g_string_append_printf(text,
                               "The cause is fragmentation: of the %s in %s (pid %d), %s has been "
                               "freed, but its allocator keeps it between the blocks in use",
                               BYTES(occupant->census->anonymous), occupant->comm, occupant->pid,
                               BYTES(occupant_kept(occupant)));
    } else {
        add_opening(text, account, &cause);
        add_kind(text, account, &cause, cause.kind);
    }
    if (cause.second != KIND_COUNT) {
        g_string_append(text, "; beside that, ");
        add_kind(text, account, &cause, cause.second);
    }
    return g_string_free(g_string_append_c(text, '.'), false);
}
