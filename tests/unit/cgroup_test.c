#include "tests/fixtures/tree.h"

#include "proc/cgroup.h"
#include "proc/cgroup_tree.h"

#include <string.h>
#include <unistd.h>

#define PID 7
#define V2(root, point) "30 20 0:26 " root " " point " rw shared:4 - cgroup2 cgroup2 rw\n"
#define V1(root, point, controllers)                                                               \
    "31 20 0:27 " root " " point " rw - cgroup cgroup rw," controllers "\n"

static void expect_cgroup(const char *memberships, const char *expected)
{
    put("/proc/7/cgroup", memberships);
    struct cgroups *cgroups = cgroups_open(tree);
    g_autofree char *cgroup = cgroup_of(cgroups, PID);
    cgroups_free(cgroups);
    assert_string_equal(cgroup ?: "gone", expected);
}

static void expect_limit(const char *memberships, uint64_t limit, uint64_t room)
{
    put("/proc/7/cgroup", memberships);
    struct cgroups *cgroups = cgroups_open(tree);
    struct cgroup_memory memory = cgroup_memory_of(cgroups, PID);
    cgroups_free(cgroups);
    assert_int_equal(memory.limit, limit);
    assert_int_equal(memory.room, room);
}

// `expected` is a directory, or else a part of the error.
static void expect_found(const char *typed, const char *expected)
{
    struct cgroups *cgroups = cgroups_open(tree);
    g_autoptr(GError) error = nullptr;
    g_autofree char *directory = cgroup_find(cgroups, typed, &error);
    cgroups_free(cgroups);
    if (*expected == '/')
        assert_string_equal(directory ?: "none", in_tree(expected));
    else
        assert_true(!directory && error && strstr(error->message, expected));
}

TEST(prefers_the_memory_cgroup_then_the_deepest)
{
    expect_cgroup("0::/a/b\n", "/a/b");
    expect_cgroup("0::/\n", "/");
    expect_cgroup("0::/a.slice:memory:/b c\n", "/a.slice:memory:/b c");
    expect_cgroup("5:cpu:/x/y/z\n4:blkio,memory:/m\n0::/u/v\n", "/m");
    expect_cgroup("5:name=memory:/x/y\n0::/u\n", "/u");
    expect_cgroup("5:cpu:/x\n4:memory:/\n1:name=systemd:/s/t\n0::/\n", "/s/t");
    expect_cgroup("4:memory:/../..\n1:name=systemd:/../s\n", "/../s");
    expect_cgroup("", "gone");
}

TEST(finds_what_a_user_types)
{
    expect_found("a", "no cgroup file system");
    put("/proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V1("/", "/cg/cpu", "cpu")
                                    V2("/", "/cg/all\\040in\\040one") V1("/", "/cg/m", "memory"));
    put("/cg/cpu/a/cgroup.procs", "");
    put("/cg/m/a/cgroup.procs", "");
    put("/cg/cpu/b/cgroup.procs", "");
    put("/cg/all in one/b/cgroup.procs", "");
    put("/cg/cpu/c/d/cgroup.procs", "");
    put("/etc/passwd", "");
    expect_found("/a", "/cg/m/a");
    expect_found("b/", "/cg/all in one/b");
    expect_found("c/d", "/cg/cpu/c/d");
    expect_found("/cg/cpu/a/", "/cg/cpu/a");
    expect_found("/etc", "no cgroup /etc");
    expect_found("", "empty");
    expect_found("./", "for the root cgroup");
}

TEST(lists_members_at_every_depth)
{
    put("/cg/a/cgroup.procs", "1\n0\n20\n");
    put("/cg/a/.b/c/cgroup.procs", "300\n");
    put("/cg/other/cgroup.procs", "4\n");
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(int));
    assert_true(cgroup_members(in_tree("/cg/a"), pids));
    assert_false(cgroup_members(in_tree("/cg/gone"), pids));
    int expected[] = {1, 20, 300};
    assert_int_equal(pids->len, G_N_ELEMENTS(expected));
    assert_memory_equal(pids->data, expected, sizeof(expected));
}

TEST(takes_limit_and_room_from_different_ancestors)
{
    put("/proc/self/mountinfo", V2("/", "/cg"));
    put("/memory.max", "1\n");
    put("/cg/a/memory.max", "9000\n");
    put("/cg/a/memory.current", "8900\n");
    put("/cg/a/memory.stat", "file 5000\nfile_dirty 30\nfile_writeback 20\ninactive_file 200\n"
                             "active_file 100\nactive_file_other 7\n");
    put("/cg/a/b/memory.max", "4000\n");
    put("/cg/a/b/memory.current", "1000\n");
    put("/cg/a/b/c/memory.max", "max\n");
    expect_limit("0::/a/b/c\n", 4000, 350);
    expect_limit("0::/free\n", 0, UINT64_MAX);
    expect_limit("", 0, UINT64_MAX);

    put("/cg/a/b/memory.current", "4096\n");
    expect_limit("0::/a/b/c\n", 4000, 0);
    put("/cg/a/b/memory.max", "0\n");
    expect_limit("0::/a/b/c\n", 1, 0);
}

TEST(reads_v1_in_a_hybrid)
{
    put("/proc/self/mountinfo", V2("/", "/cg/unified") V1("/", "/cg/m", "memory"));
    put("/cg/m/memory.limit_in_bytes", "9223372036854771712\n");
    put("/cg/m/a/memory.limit_in_bytes", "8000\n");
    put("/cg/m/a/memory.usage_in_bytes", "5000\n");
    put("/cg/m/a/memory.stat", "active_file 1\ntotal_dirty 100\ntotal_writeback 0\n"
                               "total_inactive_file 700\ntotal_active_file 400\n");
    expect_limit("4:memory:/a\n0::/\n", 8000, 4000);
    expect_limit("4:memory:/\n0::/a\n", 0, UINT64_MAX);
}

TEST(follows_a_mount_of_part_of_the_hierarchy)
{
    put("/proc/self/mountinfo", V1("/docker/my\\040box", "/cg", "memory"));
    put("/cg/memory.limit_in_bytes", "500\n");
    put("/cg/in/cgroup.procs", "");
    expect_limit("4:memory:/docker/my box/in\n", 500, 500);
    expect_limit("4:memory:/docker/my box2\n", 0, UINT64_MAX);
    expect_found("/docker/my box/in", "/cg/in");
}

TEST(looks_out_of_a_cgroup_namespace_only_through_the_hosts_mount)
{
    put("/proc/self/cgroup", "0::/\n");
    put("/proc/self/mountinfo", V2("/", "/cg"));
    put("/cg/memory.max", "500\n");
    expect_limit("0::/\n", 500, 500);
    expect_limit("0::/../web\n", 0, UINT64_MAX);

    g_autofree char *pids = g_strdup_printf("0\n%d\n", getpid());
    put("/proc/self/mountinfo", V2("/", "/cg") V2("/../..", "/host"));
    put("/host/other/web/cgroup.procs", "0\n");
    put("/host/other/web/memory.max", "100\n");
    put("/host/pod/us/cgroup.procs", pids);
    put("/host/pod/web/cgroup.procs", "0\n");
    put("/host/pod/web/memory.max", "200\n");
    put("/host/pod/memory.max", "300\n");
    expect_limit("0::/\n", 300, 300);
    expect_limit("0::/../web\n", 200, 200);
    expect_limit("0::/../../other/web\n", 100, 100);
    expect_found("/../web", "/host/pod/web");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        tree_test(prefers_the_memory_cgroup_then_the_deepest),
        tree_test(finds_what_a_user_types),
        tree_test(lists_members_at_every_depth),
        tree_test(takes_limit_and_room_from_different_ancestors),
        tree_test(reads_v1_in_a_hybrid),
        tree_test(follows_a_mount_of_part_of_the_hierarchy),
        tree_test(looks_out_of_a_cgroup_namespace_only_through_the_hosts_mount),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
