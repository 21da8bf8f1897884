#include "proc/runtimes.h"

#include "base/scope.h"

#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define LARGEST_FILE (2 << 20)
// A user's file that keeps changing gets at most one part in this many of our time.
#define PARSING_SHARE 100

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(glob_t, globfree)

// Reduces a state file to the little that is worth keeping: a name, or an object of names.
typedef json_t *distiller(json_t *state);

struct record {
    json_t *facts;
    struct stat version;
    int64_t recheck_at;
};

struct runtimes {
    char *root, *docker_root;
    GHashTable *records; // by path
    json_t *runc_ids;    // by cgroup
    int64_t runc_recheck_at;
};

static const char *string_at(json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_t *pod_name(json_t *labels)
{
    static const struct {
        const char *namespace, *pod, *container;
    } spellings[] = {
        {"io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.container.name"},
        {"io.kubernetes.cri.sandbox-namespace", "io.kubernetes.cri.sandbox-name",
         "io.kubernetes.cri.container-name"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
        const char *namespace = string_at(labels, spellings[i].namespace);
        const char *pod = string_at(labels, spellings[i].pod);
        // containerd leaves the sandbox nameless, where the others call it POD.
        if (namespace && pod)
            return json_sprintf("%s/%s/%s", namespace, pod,
                                string_at(labels, spellings[i].container) ?: "POD");
    }
    return nullptr;
}

static json_t *docker_name(json_t *config)
{
    const char *name = string_at(config, "Name") ?: "";
    return pod_name(json_object_get(json_object_get(config, "Config"), "Labels"))
               ?: json_string(name + (*name == '/'));
}

static json_t *bundle_name(json_t *config)
{
    json_t *annotations = json_object_get(config, "annotations");
    return pod_name(annotations) ?: json_string(string_at(annotations, "nerdctl/name") ?: "");
}

static json_t *podman_names(json_t *list)
{
    json_t *names = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        json_t *name = json_array_get(json_object_get(entry, "names"), 0);
        if (json_is_string(name))
            json_object_set(names, string_at(entry, "id"), name);
    }
    return names;
}

static json_t *runc_cgroups(json_t *state)
{
    json_t *ids = json_object(), *id = json_object_get(state, "id");
    json_t *paths = json_object_get(state, "cgroup_paths");
    bool v2 = json_object_size(paths) == 1 && json_object_get(paths, "");
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at)) {
        const char *path = json_string_value(json_object_iter_value(at));
        if (!path || !g_str_has_prefix(path, "/sys/fs/cgroup/"))
            continue;
        path += strlen("/sys/fs/cgroup");
        path = v2 ? path : strchr(path + 1, '/');
        json_object_set(ids, path, id);
        for (; path; path = strchr(path + 1, '/')) {
            g_autofree char *ending = g_strconcat("..", path, nullptr);
            json_object_set(ids, ending, id);
        }
    }
    return ids;
}

static json_t *docker_root(json_t *config)
{
    return json_incref(json_object_get(config, "data-root"));
}

#define BUNDLE "io.containerd.runtime.v2.task/$NAMESPACE/$ID/config.json"
#define ROOTLESS "/.local/share/containers/storage/"

// There is no "*" below HOME, where the user would choose how much it matches.
static const struct source {
    const char *runtime;
    enum {
        SYSTEM,
        DOCKER_ROOT,
        HOME
    } base;
    const char *path;
    distiller *distil;
} sources[] = {
    {"docker", DOCKER_ROOT, "/containers/$ID/config.v2.json", docker_name},
    {"containerd", SYSTEM, "/run/containerd/" BUNDLE, bundle_name},
    {"containerd", SYSTEM, "/run/k3s/containerd/" BUNDLE, bundle_name},
    {"cri-o", SYSTEM, "/run/containers/storage/*-containers/$ID/userdata/config.json", bundle_name},
    {"podman", SYSTEM, "/var/lib/containers/storage/*-containers/*containers.json", podman_names},
    {"podman", SYSTEM, "/run/containers/storage/*-containers/*containers.json", podman_names},
    {"podman", HOME, ROOTLESS "overlay-containers/containers.json", podman_names},
    {"podman", HOME, ROOTLESS "overlay-containers/volatile-containers.json", podman_names},
    {"podman", HOME, ROOTLESS "vfs-containers/containers.json", podman_names},
    {"podman", HOME, ROOTLESS "vfs-containers/volatile-containers.json", podman_names},
};

// A user's file must be their own and reached by no symlink, or they could have us read another's.
static int open_state(const char *path, uid_t user, struct stat *status)
{
    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                           .resolve = user == NO_USER ? 0 : RESOLVE_NO_SYMLINKS};
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
    if (fd >= 0 && (fstat(fd, status) || !S_ISREG(status->st_mode) ||
                    status->st_size > LARGEST_FILE || (user != NO_USER && status->st_uid != user)))
        close_fd(&fd);
    return fd;
}

static json_t *parse_state(int fd, size_t size, distiller *distil)
{
    g_autofree char *text = g_malloc(size + 1);
    ssize_t length = read(fd, text, size);
    // Limits of 2^64 - 1 are common, and overflow Jansson's integers.
    json_t *state =
        json_loadb(text, MAX(length, 0), JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, nullptr);
    json_t *facts = state ? distil(state) : nullptr;
    json_decref(state);
    return facts;
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           !memcmp(&a->st_ctim, &b->st_ctim, sizeof(a->st_ctim));
}

static json_t *facts_in(struct runtimes *runtimes, const char *path, uid_t user, distiller *distil)
{
    struct record *record = g_hash_table_lookup(runtimes->records, path);
    if (!record) {
        record = g_new0(struct record, 1);
        g_hash_table_insert(runtimes->records, g_strdup(path), record);
    }
    int64_t start = clock_now();
    if (start < record->recheck_at)
        return record->facts;

    struct stat version = {};
    auto_fd fd = open_state(path, user, &version);
    if (fd < 0 || !same_version(&version, &record->version)) {
        json_decref(record->facts);
        record->facts = fd < 0 ? nullptr : parse_state(fd, version.st_size, distil);
        record->version = fd < 0 ? (struct stat){} : version;
    }
    int64_t rest = user == NO_USER ? 0 : (clock_now() - start) * PARSING_SHARE;
    record->recheck_at = start + MAX(RUNTIMES_RECHECK, rest);
    return record->facts;
}

// Not getpwuid(), which may wait for a directory server.
static char *home_of(const char *root, uid_t user)
{
    g_autofree char *path = g_strconcat(root, "/etc/passwd", nullptr);
    FILE *file = user == NO_USER ? nullptr : fopen(path, "re");
    if (!file)
        return nullptr;
    char buffer[4096];
    struct passwd entry, *found;
    g_autofree char *home = nullptr;
    while (!home && !fgetpwent_r(file, &entry, buffer, sizeof(buffer), &found))
        if (entry.pw_uid == user)
            home = g_strconcat(root, entry.pw_dir, nullptr);
    fclose(file);
    // Symlinks this far up, as from /home to /var/home, are the administrator's.
    return home ? realpath(home, nullptr) : nullptr;
}

static const char *name_in(json_t *facts, const char *id)
{
    return json_is_object(facts) ? string_at(facts, id) : json_string_value(facts);
}

const char *runtimes_name(struct runtimes *runtimes, struct runtime_query query)
{
    g_autofree char *home = home_of(runtimes->root, query.user);
    const char *bases[] = {
        [SYSTEM] = runtimes->root, [DOCKER_ROOT] = runtimes->docker_root, [HOME] = home};
    const char *name = nullptr;
    for (size_t i = 0; i < G_N_ELEMENTS(sources) && !name; i++) {
        const struct source *source = &sources[i];
        if (!g_str_equal(source->runtime, query.runtime) || !bases[source->base])
            continue;
        g_autoptr(GString) path = g_string_new(source->path);
        g_string_replace(path, "$NAMESPACE", query.namespace, 1);
        g_string_replace(path, "$ID", query.id, 1);
        g_string_prepend(path, bases[source->base]);
        if (source->base != SYSTEM) {
            uid_t user = source->base == HOME ? query.user : NO_USER;
            name = name_in(facts_in(runtimes, path->str, user, source->distil), query.id);
            continue;
        }
        g_auto(glob_t) found = {};
        glob(path->str, GLOB_NOSORT, nullptr, &found);
        for (char **each = found.gl_pathv; each && *each && !name; each++)
            name = name_in(facts_in(runtimes, *each, NO_USER, source->distil), query.id);
    }
    return name;
}

const char *runtimes_runc_id(struct runtimes *runtimes, const char *cgroup)
{
    if (clock_now() >= runtimes->runc_recheck_at) {
        g_autofree char *pattern = g_strconcat(runtimes->root, "/run/runc/*/state.json", nullptr);
        g_auto(glob_t) found = {};
        glob(pattern, GLOB_NOSORT, nullptr, &found);
        json_object_clear(runtimes->runc_ids);
        for (char **path = found.gl_pathv; path && *path; path++)
            json_object_update(runtimes->runc_ids,
                               facts_in(runtimes, *path, NO_USER, runc_cgroups));
        runtimes->runc_recheck_at = clock_now() + RUNTIMES_RECHECK;
    }
    return string_at(runtimes->runc_ids, cgroup);
}

void runtimes_forget(struct runtimes *runtimes, int64_t since)
{
    table_each(struct record, record, runtimes->records)
        if (record->recheck_at < since)
            g_hash_table_iter_remove(&record_at);
}

static void free_record(void *data)
{
    struct record *record = data;
    json_decref(record->facts);
    g_free(record);
}

struct runtimes *runtimes_open(const char *root)
{
    struct runtimes *runtimes = g_new0(struct runtimes, 1);
    runtimes->root = g_strdup(root);
    runtimes->records = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_record);
    runtimes->runc_ids = json_object();
    g_autofree char *config = g_strconcat(root, "/etc/docker/daemon.json", nullptr);
    const char *custom = json_string_value(facts_in(runtimes, config, NO_USER, docker_root));
    runtimes->docker_root =
        g_strconcat(root, custom && *custom ? custom : "/var/lib/docker", nullptr);
    return runtimes;
}

void runtimes_free(struct runtimes *runtimes)
{
    g_hash_table_unref(runtimes->records);
    json_decref(runtimes->runc_ids);
    g_free(runtimes->docker_root);
    g_free(runtimes->root);
    g_free(runtimes);
}
