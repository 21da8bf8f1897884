#include "proc/cgroup.h"

#include "base/scope.h"
#include "proc/charge.h"
#include "proc/rows.h"

#include <glob.h>
#include <string.h>

struct mount {
    char *point;
    char **options; // v1's name its controllers; null for v2
    char *cgroup;   // one whose directory is known, which locates all the others
    char *directory;
};

struct cgroups {
    char *root;
    GPtrArray *mounts; // the memory controller's first, then v2's
};

// What follows `top` in `path`, or null if `path` is neither `top` nor below it.
static const char *below(const char *path, const char *top)
{
    size_t length = g_str_equal(top, "/") ? 0 : strlen(top);
    return !strncmp(path, top, length) && (!path[length] || path[length] == '/') ? path + length
                                                                                 : nullptr;
}

// Not counting the ".." that lead out of our cgroup namespace.
static int depth_of(const char *cgroup)
{
    int depth = 0;
    for (const char *at = cgroup; (at = strchr(at, '/')); at++)
        depth += at[1] && !below(at, "/..");
    return depth;
}

static bool has_controller(const struct mount *mount, const char *controller)
{
    return mount->options ? g_strv_contains((const char **)mount->options, controller)
                          : !*controller;
}

// The lines of /proc/PID/cgroup are "number:controller,controller:path".
static char **read_memberships(const struct cgroups *cgroups, int pid)
{
    g_autofree char *process = g_strdup_printf("%s/proc/%d", cgroups->root, pid);
    return rows_read_lines(process, "cgroup");
}

static const char *path_in(const char *membership)
{
    const char *colon = strstr(membership, ":/");
    return colon ? colon + 1 : nullptr;
}

// The path in the hierarchy that has a controller: "" is v2's.
static const char *path_under(char **memberships, const char *controller)
{
    size_t length = strlen(controller);
    for (char **line = memberships; *line; line++) {
        const char *path = path_in(*line);
        for (const char *at = *line; path && at < path - 1; at++)
            if (strchr(":,", *at) && !strncmp(at + 1, controller, length) &&
                strchr(":,", at[1 + length]))
                return path;
    }
    return nullptr;
}

// A hierarchy that was mounted outside our cgroup namespace has a root such as "/../..", which
// hides the names in between. Our own pid shows which directory at that depth is the namespace's.
static void locate_namespace(struct mount *mount, char **memberships)
{
    const char *own = mount->options ? nullptr : path_under(memberships, "");
    for (char **option = mount->options; option && *option && !own; option++)
        own = path_under(memberships, *option);
    if (!own || below(own, "/.."))
        return;

    g_autoptr(GString) pattern = g_string_new(mount->point);
    for (const char *at = mount->cgroup; (at = below(at, "/.."));)
        g_string_append(pattern, "/*");
    g_autofree char *procs = g_strconcat(own, "/cgroup.procs", nullptr);
    g_autofree char *pid = g_strdup_printf("%d", getpid());
    glob_t found = {};
    glob(pattern->str, GLOB_ONLYDIR, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        g_auto(GStrv) pids = rows_read_lines(found.gl_pathv[i], procs);
        if (g_strv_contains((const char **)pids, pid)) {
            g_free(mount->directory);
            mount->directory = g_strdup(found.gl_pathv[i]);
            mount->cgroup[1] = '\0';
            break;
        }
    }
    globfree(&found);
}

// The line is "id parent device root point options [tags] - type source options".
static struct mount *parse_mount(const char *root, const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, " ", -1);
    unsigned count = g_strv_length(fields);
    if (count < 10)
        return nullptr;
    bool v1 = g_str_equal(fields[count - 3], "cgroup");
    if (!v1 && !g_str_equal(fields[count - 3], "cgroup2"))
        return nullptr;

    g_autofree char *point = g_strcompress(fields[4]);
    struct mount *mount = g_new(struct mount, 1);
    mount->point = g_strconcat(root, point, nullptr);
    mount->options = v1 ? g_strsplit(fields[count - 1], ",", -1) : nullptr;
    mount->cgroup = g_strcompress(fields[3]);
    mount->directory = g_strdup(mount->point);
    return mount;
}

static void free_mount(void *data)
{
    struct mount *mount = data;
    g_free(mount->point);
    g_strfreev(mount->options);
    g_free(mount->cgroup);
    g_free(mount->directory);
    g_free(mount);
}

static int rank_of(const struct mount *mount)
{
    return has_controller(mount, "memory") ? 0 : !mount->options ? 1 : 2;
}

static int compare_mounts(const void *a, const void *b)
{
    return rank_of(*(struct mount *const *)a) - rank_of(*(struct mount *const *)b);
}

struct cgroups *cgroups_open(const char *root)
{
    struct cgroups *cgroups = g_new(struct cgroups, 1);
    *cgroups = (struct cgroups){g_strdup(root), g_ptr_array_new_with_free_func(free_mount)};
    g_auto(GStrv) lines = rows_read_lines(root, "proc/self/mountinfo");
    g_auto(GStrv) memberships = rows_read_lines(root, "proc/self/cgroup");
    for (char **line = lines; *line; line++) {
        struct mount *mount = parse_mount(root, *line);
        if (!mount)
            continue;
        if (below(mount->cgroup, "/..") && !depth_of(mount->cgroup))
            locate_namespace(mount, memberships);
        g_ptr_array_add(cgroups->mounts, mount);
    }
    g_ptr_array_sort(cgroups->mounts, compare_mounts);
    return cgroups;
}

void cgroups_free(struct cgroups *cgroups)
{
    if (!cgroups)
        return;
    g_ptr_array_unref(cgroups->mounts);
    g_free(cgroups->root);
    g_free(cgroups);
}

char *cgroup_of(const struct cgroups *cgroups, int pid)
{
    g_auto(GStrv) memberships = read_memberships(cgroups, pid);
    const char *best = path_under(memberships, "memory") ?: path_under(memberships, "");
    if (best && depth_of(best))
        return g_strdup(best);
    for (char **line = memberships; *line; line++) {
        const char *path = path_in(*line);
        if (path && (!best || depth_of(path) > depth_of(best)))
            best = path;
    }
    return g_strdup(best);
}

// Null if the mount does not reach the cgroup.
static char *directory_of(const struct mount *mount, const char *cgroup)
{
    const char *rest = below(cgroup, mount->cgroup);
    if (!rest)
        return nullptr;
    g_autofree char *joined = g_strconcat(mount->directory, rest, nullptr);
    g_autofree char *directory = g_canonicalize_filename(joined, nullptr);
    return below(directory, mount->point) ? g_steal_pointer(&directory) : nullptr;
}

static bool is_cgroup(const char *directory)
{
    g_autofree char *procs = g_strconcat(directory, "/cgroup.procs", nullptr);
    return g_file_test(procs, G_FILE_TEST_EXISTS);
}

char *cgroup_find(const struct cgroups *cgroups, const char *typed, GError **error)
{
    // An unset shell variable must not select the whole machine.
    if (!*typed) {
        (void)fail(error, "the cgroup's path is empty");
        return nullptr;
    }
    g_autofree char *absolute = g_canonicalize_filename(typed, nullptr);
    g_autofree char *literal = g_strconcat(cgroups->root, absolute, nullptr);
    if (is_cgroup(literal))
        return g_steal_pointer(&literal);

    g_autofree char *cgroup = g_build_filename("/", typed, nullptr);
    g_autofree char *plain = g_canonicalize_filename(cgroup, nullptr);
    if (*typed != '/' && g_str_equal(plain, "/")) {
        (void)fail(error, "%s is no cgroup's directory; for the root cgroup, give /", typed);
        return nullptr;
    }
    pointers_each(struct mount, mount, cgroups->mounts) {
        g_autofree char *directory = directory_of(mount, cgroup);
        if (directory && is_cgroup(directory))
            return g_steal_pointer(&directory);
    }
    (void)fail(error, "there is no cgroup %s: %s", typed,
               cgroups->mounts->len ? "give a path as /proc/PID/cgroup shows it, or a directory"
                                    : "no cgroup file system is mounted");
    return nullptr;
}

// How far above the root of our cgroup namespace a mount starts; negative if it starts below.
static int height_of(const struct mount *mount)
{
    int height = depth_of(mount->directory) - depth_of(mount->point) - depth_of(mount->cgroup);
    for (const char *at = mount->cgroup; (at = below(at, "/.."));)
        height++;
    return height;
}

// A container may have the hierarchy twice, and only the host's mount shows it all.
static const struct mount *memory_mount(const struct cgroups *cgroups)
{
    const struct mount *best = nullptr;

    pointers_each(struct mount, mount, cgroups->mounts)
        if (best ? rank_of(mount) == rank_of(best) && height_of(mount) > height_of(best)
                 : has_controller(mount, "memory") || !mount->options)
            best = mount;
    return best;
}

const char *cgroups_memory_top(const struct cgroups *cgroups)
{
    const struct mount *mount = memory_mount(cgroups);
    return mount ? mount->point : nullptr;
}

char *cgroup_memory_directory(const struct cgroups *cgroups, int pid)
{
    const struct mount *mount = memory_mount(cgroups);
    g_auto(GStrv) memberships = read_memberships(cgroups, pid);
    const char *cgroup = mount ? path_under(memberships, mount->options ? "memory" : "") : nullptr;

    return cgroup ? directory_of(mount, cgroup) : nullptr;
}

char *cgroup_at(const struct cgroups *cgroups, const char *directory)
{
    pointers_each(struct mount, mount, cgroups->mounts) {
        if (!below(directory, mount->point))
            continue;
        g_autofree char *known = g_strdup(mount->directory);
        GString *cgroup = g_string_new(g_str_equal(mount->cgroup, "/") ? "" : mount->cgroup);
        for (; !below(directory, known); *strrchr(known, '/') = '\0')
            g_string_append(cgroup, "/..");
        g_string_append(cgroup, below(directory, known));
        return g_string_free(cgroup->len ? cgroup : g_string_assign(cgroup, "/"), false);
    }
    return nullptr;
}

static void apply_limit(struct cgroup_memory *memory, const char *directory)
{
    int64_t limit = charge_limit(directory);

    if (!limit)
        return;
    memory->room = MIN(memory->room, (uint64_t)MAX(limit - charge_unclean(directory), 0));
    if (!memory->limit || (uint64_t)limit < memory->limit)
        memory->limit = limit;
}

struct cgroup_memory cgroup_memory_of(const struct cgroups *cgroups, int pid)
{
    struct cgroup_memory memory = {.room = UINT64_MAX};
    g_auto(GStrv) memberships = read_memberships(cgroups, pid);
    const char *v1 = path_under(memberships, "memory");
    const char *cgroup = v1 ?: path_under(memberships, "");
    if (!cgroup)
        return memory;

    // A container may have the hierarchy twice, and only the host's mount shows the ancestors.
    pointers_each(struct mount, mount, cgroups->mounts) {
        g_autofree char *directory =
            has_controller(mount, v1 ? "memory" : "") ? directory_of(mount, cgroup) : nullptr;
        if (!directory)
            continue;
        for (char *slash; below(directory, mount->point) && (slash = strrchr(directory, '/'));
             *slash = '\0')
            apply_limit(&memory, directory);
    }
    return memory;
}
