#include "proc/container.h"

#include "base/scope.h"
#include "base/text.h"
#include "proc/rows.h"
#include "proc/runtimes.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define ID_LENGTH 64
#define SHORT_ID_LENGTH 12
#define SHORTEST_PREFIX 4
// A rootless user chooses them. Kubernetes's reach 381 bytes.
#define LONGEST_NAME 400
// A random id never passes to another container, but a container can be renamed.
#define NAME_LIFETIME (10 * SECOND)
#define SWEEP_INTERVAL (60 * SECOND)
// Each level can cost a search, and the owner of a delegated cgroup can add thousands.
#define MOST_LEVELS 16
#define LONGEST_UNIT 255
#define UNIT_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ":-_.\\@"

struct answer {
    struct container container;
    int64_t expires_at;
};

struct containers {
    struct runtimes *runtimes;
    char *systemd_root;
    GHashTable *answers;             // by cgroup
    GHashTable *names, *older_names; // text keepers
    int64_t swept_at;
};

// A container's cgroup is a prefix, its id and, under the systemd driver, ".scope".
static const struct shape {
    const char *prefix, *runtime;
} shapes[] = {
    {"docker-", "docker"},
    {"cri-containerd-", "containerd"},
    {"*.slice:cri-containerd:", "containerd"}, // the kubelet on systemd, containerd on cgroupfs
    {"nerdctl-", "containerd"},
    {"crio-", "cri-o"},
    {"libpod-", "podman"},
    {"libpod-payload-", "podman"},
    {"", "docker"},
    {"", "containerd"},
};

// One cgroup on the way from the root to a process's.
struct level {
    const char *name, *parent;
    const char *path; // as runtimes_runc_id() takes it
    int depth;        // 0 for the first that has a name
    uid_t user;       // whose slice it is in
};

static bool is_random_id(const char *text)
{
    return strlen(text) == ID_LENGTH && strspn(text, "0123456789abcdef") == ID_LENGTH;
}

// Whether containerd would take it for an id or a namespace, which makes it safe in a path.
static bool is_identifier(const char *text)
{
    return g_ascii_isalnum(*text) &&
           !text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-")];
}

static bool starts_with_parts(const char *name, const char *parts)
{
    return g_str_has_prefix(name, parts) && (!name[strlen(parts)] || name[strlen(parts)] == '/');
}

static struct container make_container(const struct containers *containers, const char *runtime,
                                       const char *id, const char *name)
{
    g_autofree char *shown = *name
                                 ? g_strndup(name, LONGEST_NAME)
                                 : g_strndup(id, is_random_id(id) ? SHORT_ID_LENGTH : LONGEST_NAME);
    return (struct container){text_keep(containers->names, id), text_keep(containers->names, shown),
                              text_name(runtime)};
}

// The id that ends a cgroup's name, and what comes before it. Null if there is none.
static char *split_id(const char *name, char **prefix)
{
    size_t end = strlen(name) - (g_str_has_suffix(name, ".scope") ? strlen(".scope") : 0);
    if (end < ID_LENGTH)
        return nullptr;
    g_autofree char *id = g_strndup(name + end - ID_LENGTH, ID_LENGTH);
    *prefix = g_strndup(name, end - ID_LENGTH);
    return is_random_id(id) ? g_steal_pointer(&id) : nullptr;
}

// A container with a name. Where there is an id but no name, `unnamed` gets that instead.
static struct container by_random_id(const struct containers *containers, const struct level *level,
                                     struct container *unnamed)
{
    g_autofree char *prefix = nullptr;
    g_autofree char *id = split_id(level->name, &prefix);
    const char *runtime = nullptr;
    for (size_t i = 0; id && i < G_N_ELEMENTS(shapes); i++) {
        if (fnmatch(shapes[i].prefix, prefix, 0))
            continue;
        runtime = shapes[i].runtime;
        const char *name = runtimes_name(containers->runtimes,
                                         (struct runtime_query){runtime, id, "*", level->user});
        if (name && *name)
            return make_container(containers, runtime, id, name);
    }
    if (!runtime)
        return (struct container){};

    // A bare id does not tell its runtime, so guess from where Docker puts its own.
    if (!*prefix && (g_str_equal(level->parent, "docker") || g_str_equal(level->parent, "..")))
        runtime = "docker";
    *unnamed = make_container(containers, runtime, id, "");
    return (struct container){};
}

// runc and ctr take ids from their users, so only their state tells that a cgroup is theirs.
static struct container by_chosen_id(const struct containers *containers, const struct level *level)
{
    const char *id = runtimes_runc_id(containers->runtimes, level->path);
    if (id)
        return make_container(containers, "runc", id, "");

    bool hidden = g_str_equal(level->parent, "..");
    if (is_identifier(level->name) &&
        (hidden || (level->depth == 1 && is_identifier(level->parent)))) {
        struct runtime_query query = {"containerd", level->name, hidden ? "*" : level->parent,
                                      NO_USER};
        const char *name = runtimes_name(containers->runtimes, query);
        if (name)
            return make_container(containers, "containerd", level->name, name);
    }
    return (struct container){};
}

// systemd puts "_" before a name that could clash with a controller's file.
static const char *unescape(const char *name)
{
    return name + (*name == '_');
}

// Whether systemd could run a unit of this name: "nginx.service" or "getty@1.service", but not the
// template "getty@.service".
static bool is_unit(const char *name, const char *type)
{
    if (!g_str_has_suffix(name, type) || strlen(name) > LONGEST_UNIT)
        return false;
    size_t stem = strlen(name) - strlen(type), prefix = strcspn(name, "@");
    return stem && prefix && prefix != stem - 1 && !name[strspn(name, UNIT_CHARACTERS)];
}

static bool is_slice(const char *name)
{
    return is_unit(unescape(name), ".slice") && !strchr(name, '@');
}

// The UID between a prefix and a suffix, or NO_USER.
static uid_t user_in(const char *name, const char *prefix, const char *suffix)
{
    if (!g_str_has_prefix(name, prefix) || !g_str_has_suffix(name + strlen(prefix), suffix))
        return NO_USER;
    g_autofree char *digits =
        g_strndup(name + strlen(prefix), strlen(name) - strlen(prefix) - strlen(suffix));
    guint64 user;
    return g_ascii_string_to_unsigned(digits, 10, 0, NO_USER, &user, nullptr) ? user : NO_USER;
}

static uid_t user_of(const char *name)
{
    uid_t user = user_in(name, "user-", ".slice");
    return user != NO_USER ? user : user_in(name, "user@", ".service");
}

static char **skip_slices(char **names)
{
    while (*names && (!**names || g_str_equal(*names, "..") || is_slice(*names)))
        names++;
    return names;
}

// The first cgroup below the slices is the unit, and owns everything below it. Only a user's own
// service manager has slices and units again.
static struct container by_unit(const struct containers *containers, const char *cgroup)
{
    const char *systemd_root = containers->systemd_root;
    size_t shift = starts_with_parts(cgroup, systemd_root) ? strlen(systemd_root) : 0;
    g_auto(GStrv) all = g_strsplit(cgroup + shift, "/", -1);
    char **names = skip_slices(all);

    if (*names && user_in(*names, "user@", ".service") != NO_USER)
        names = skip_slices(names + 1);
    return *names && is_unit(unescape(*names), ".service")
               ? make_container(containers, "systemd", unescape(*names), "")
               : (struct container){};
}

// The innermost container that a runtime has on record. Failing that, the outermost id, since
// those within it belong to runtimes that the host knows nothing of.
static struct answer identify(const struct containers *containers, const char *cgroup)
{
    g_auto(GStrv) names = g_strsplit(cgroup, "/", -1);
    g_autoptr(GString) path = g_string_new(nullptr);
    struct level level = {.parent = "", .user = NO_USER};
    struct container recorded = {}, outermost = {};
    int64_t lifetime = RUNTIMES_RECHECK;
    for (char **name = names; *name && level.depth < MOST_LEVELS; level.parent = *name++) {
        if (g_str_equal(*name, ".."))
            g_string_assign(path, "..");
        if (g_str_equal(*name, "..") || !**name)
            continue;
        level.name = *name;
        level.path = g_string_append(g_string_append_c(path, '/'), *name)->str;

        struct container unnamed = {};
        struct container found = by_random_id(containers, &level, &unnamed);
        // A level below may yet turn out to be a container, but not crun's "container".
        if (found.id || !g_str_equal(*name, "container"))
            lifetime = found.id ? NAME_LIFETIME : RUNTIMES_RECHECK;
        // CRI-O and Podman keep state in /run/runc too, but their prefix tells more.
        if (!found.id && (!unnamed.id || is_random_id(*name)))
            found = by_chosen_id(containers, &level);
        recorded = found.id ? found : recorded;
        outermost = outermost.id ? outermost : unnamed;
        level.user = level.user == NO_USER ? user_of(*name) : level.user;
        level.depth++;
    }
    struct container best = recorded.id    ? recorded
                            : outermost.id ? outermost
                                           : by_unit(containers, cgroup);
    return (struct answer){best, clock_now() + lifetime};
}

struct container container_of(struct containers *containers, const char *cgroup)
{
    if (!cgroup)
        return (struct container){};
    int64_t now = clock_now();
    if (now >= containers->swept_at + SWEEP_INTERVAL) {
        g_hash_table_remove_all(containers->answers);
        g_hash_table_unref(containers->older_names);
        containers->older_names = containers->names;
        containers->names = text_keeper_new();
        runtimes_forget(containers->runtimes, containers->swept_at);
        containers->swept_at = now;
    }
    struct answer *answer = g_hash_table_lookup(containers->answers, cgroup);
    if (!answer) {
        answer = g_new0(struct answer, 1);
        g_hash_table_insert(containers->answers, g_strdup(cgroup), answer);
    }
    if (now >= answer->expires_at)
        *answer = identify(containers, cgroup);
    return answer->container;
}

// systemd's tree starts where it was started, which on a host that is a container is not the top.
static char *find_systemd_root(const char *root)
{
    g_autofree char *text = rows_read(root, "proc/1/cgroup");
    char *end = strstr(text, "/init.scope\n");

    if (!end)
        return g_strdup("");
    *end = '\0';
    return g_strdup(strchrnul(strrchr(text, '\n') ?: text, '/'));
}

struct containers *containers_open(const char *root)
{
    struct containers *containers = g_new(struct containers, 1);
    containers->runtimes = runtimes_open(root);
    containers->systemd_root = find_systemd_root(root);
    containers->answers = g_hash_table_new_full(text_hash, g_str_equal, g_free, g_free);
    containers->names = text_keeper_new();
    containers->older_names = text_keeper_new();
    containers->swept_at = clock_now();
    return containers;
}

void containers_free(struct containers *containers)
{
    if (!containers)
        return;
    runtimes_free(containers->runtimes);
    g_hash_table_unref(containers->answers);
    g_hash_table_unref(containers->names);
    g_hash_table_unref(containers->older_names);
    g_free(containers->systemd_root);
    g_free(containers);
}

bool container_matches(const struct container *container, const char *typed)
{
    if (!container->id || !*typed)
        return false;
    if (g_str_equal(container->name, typed) || g_str_equal(container->id, typed))
        return true;
    // Not for ids that people choose, or "web1" would also mean "web10".
    if (is_random_id(container->id) && strlen(typed) >= SHORTEST_PREFIX &&
        g_str_has_prefix(container->id, typed))
        return true;
    if (g_str_equal(container->runtime, "systemd")) {
        g_autofree char *unit = g_strconcat(typed, ".service", nullptr);
        return g_str_equal(container->name, unit);
    }
    const char *pod = strchr(container->name, '/');
    return pod && (starts_with_parts(pod + 1, typed) ||
                   (strchr(typed, '/') && starts_with_parts(container->name, typed)));
}
