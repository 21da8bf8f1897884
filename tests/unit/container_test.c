#include "tests/fixtures/tree.h"

#include "base/text.h"
#include "proc/container.h"
#include "proc/runtimes.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define SHORT "0123456789ab"
#define INNER "fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210"

#define DOCKER_CONFIG "/var/lib/docker/containers/" ID "/config.v2.json"
#define TASKS "/containerd/io.containerd.runtime.v2.task/"
#define POD_SLICE "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice/"
#define POD_DIRECTORY "/kubepods/burstable/pod1-2/"
#define KUBELET_LABELS                                                                             \
    "{'io.kubernetes.pod.namespace': 'shop', 'io.kubernetes.pod.name': 'cart-0',"                  \
    " 'io.kubernetes.container.name': 'app'}"
#define CRI_POD                                                                                    \
    "'io.kubernetes.cri.sandbox-namespace': 'shop', 'io.kubernetes.cri.sandbox-name': 'cart-0'"
#define PODMAN_LIST(name)                                                                          \
    "[{'id': '" INNER "', 'names': ['other']}, {'names': ['x']}, 3,"                               \
    " {'id': '" ID "', 'names': ['" name "']}]"
#define STORAGE "/home/ann/.local/share/containers/storage"
#define USER_LIST STORAGE "/overlay-containers/containers.json"

// Takes ' for ", to keep the JSON legible.
static void put_json(const char *path, const char *text)
{
    g_autofree char *json = g_strdelimit(g_strdup(text), "'", '"');
    put(path, json);
}

static struct container look_up(const char *cgroup)
{
    struct containers *containers = containers_open(tree);
    struct container container = container_of(containers, cgroup);
    container.id = text_name(container.id);
    container.name = text_name(container.name);
    containers_free(containers);
    return container;
}

static const char *describe(struct container container)
{
    g_autofree char *text = g_strjoin(" ", container.runtime, container.name, nullptr);
    return g_intern_string(text);
}

#define expect(cgroup, expected) assert_string_equal(describe(look_up(cgroup)), expected)

TEST(falls_back_on_the_short_id)
{
    expect("/docker/" ID, "docker " SHORT);
    expect("/system.slice/docker-" ID ".scope", "docker " SHORT);
    expect(POD_DIRECTORY ID, "containerd " SHORT);
    expect(POD_SLICE "crio-" ID ".scope", "cri-o " SHORT);
    expect("/machine.slice/libpod-" ID ".scope/container", "podman " SHORT);
    assert_string_equal(look_up("/docker/" ID).id, ID);

    put_json(DOCKER_CONFIG, "{'Name': '/we");
    expect("/docker/" ID, "docker " SHORT);
    put_json(DOCKER_CONFIG, "{'Name': 3, 'Config': []}");
    expect("/docker/" ID, "docker " SHORT);
}

TEST(names_docker)
{
    put_json(DOCKER_CONFIG, "{'Name': '/web', 'Config': {'Labels': null}}");
    expect("/docker/" ID, "docker web");
    expect("/custom/parent/" ID, "docker web");
    expect("/system.slice/docker-" ID ".scope", "docker web");
    expect("/../docker-" ID ".scope", "docker web");
    expect("/../" ID, "docker web");

    put_json("/etc/docker/daemon.json", "{'data-root': '/srv/big [disk]'}");
    put_json("/srv/big [disk]/containers/" ID "/config.v2.json", "{'Name': '/moved'}");
    expect("/docker/" ID, "docker moved");
}

TEST(names_containerd)
{
    put_json("/run" TASKS "default/" ID "/config.json", "{'annotations': {'nerdctl/name': 'db'}}");
    expect("/default/" ID, "containerd db");
    expect("/system.slice/nerdctl-" ID ".scope", "containerd db");

    put_json("/run" TASKS "default/redis/config.json", "{}");
    expect("/default/redis", "containerd redis");
    expect("/default/redis/worker", "containerd redis");
    expect("/../redis", "containerd redis");
    expect("/../../default/redis", "containerd redis");
    expect("/other/redis", "");
    expect("/other/default/redis", "");
    expect("/default/*", "");
}

TEST(names_pods)
{
    put_json("/run" TASKS "k8s.io/" ID "/config.json",
             "{'process': {'rlimits': [{'hard': 18446744073709551615}]},"
             " 'annotations': {" CRI_POD ", 'io.kubernetes.cri.container-name': 'app'}}");
    expect(POD_DIRECTORY ID, "containerd shop/cart-0/app");
    expect(POD_SLICE "cri-containerd-" ID ".scope", "containerd shop/cart-0/app");
    expect("/system.slice/containerd.service/kubepods-pod1_2.slice:cri-containerd:" ID,
           "containerd shop/cart-0/app");

    put_json("/run/k3s" TASKS "k8s.io/" INNER "/config.json", "{'annotations': {" CRI_POD "}}");
    expect(POD_DIRECTORY INNER, "containerd shop/cart-0/POD");

    put_json("/run/containers/storage/overlay-containers/" ID "/userdata/config.json",
             "{'annotations': " KUBELET_LABELS "}");
    expect(POD_DIRECTORY "crio-" ID, "cri-o shop/cart-0/app");
    expect(POD_SLICE "crio-" ID ".scope/container", "cri-o shop/cart-0/app");
    expect(POD_SLICE "crio-conmon-" ID ".scope", "");

    put_json(DOCKER_CONFIG, "{'Name': '/k8s_app', 'Config': {'Labels': " KUBELET_LABELS "}}");
    expect(POD_SLICE "docker-" ID ".scope", "docker shop/cart-0/app");
}

TEST(names_podman)
{
    put_json("/var/lib/containers/storage/btrfs-containers/containers.json", "[]");
    put_json("/var/lib/containers/storage/btrfs-containers/volatile-containers.json",
             PODMAN_LIST("db"));
    expect("/machine.slice/libpod-" ID ".scope/container", "podman db");
    expect("/libpod_parent/libpod-" ID, "podman db");
    expect("/system.slice/db.service/libpod-payload-" ID, "podman db");
    expect("/machine.slice/libpod-conmon-" ID ".scope", "");
}

// Makes a user whose home is /home/ann, and returns the cgroup of a container of theirs.
static const char *add_user(uid_t user)
{
    g_autofree char *passwd = g_strdup_printf("ann:x:%u:100::/home/ann:/bin/sh\n", user);
    g_autofree char *cgroup = g_strdup_printf(
        "/user.slice/user-%u.slice/user@%u.service/user.slice/libpod-" ID ".scope", user, user);
    put("/etc/passwd", passwd);
    return g_intern_string(cgroup);
}

TEST(names_rootless_podman)
{
    const char *cgroup = add_user(getuid());
    put_json(USER_LIST, PODMAN_LIST("toolbox"));
    expect(cgroup, "podman toolbox");

    assert_int_equal(rename(in_tree("/home"), in_tree("/elsewhere")), 0);
    assert_int_equal(symlink("elsewhere", in_tree("/home")), 0);
    expect(cgroup, "podman toolbox");
}

TEST(distrusts_a_users_files)
{
    put_json(USER_LIST, PODMAN_LIST("secret"));
    expect(add_user(getuid() + 1), "podman " SHORT);
    const char *cgroup = add_user(getuid());
    expect(cgroup, "podman secret");

    assert_int_equal(rename(in_tree(STORAGE), in_tree("/private")), 0);
    assert_int_equal(symlink(in_tree("/private"), in_tree(STORAGE)), 0);
    expect(cgroup, "podman " SHORT);
    assert_int_equal(unlink(in_tree(STORAGE)), 0);

    g_autofree char *huge = g_strdup_printf("%s%*s", PODMAN_LIST("huge"), 3 << 20, "");
    put_json(USER_LIST, huge);
    expect(cgroup, "podman " SHORT);

    put_json(USER_LIST, PODMAN_LIST("\\u001b[2J"));
    expect(cgroup, "podman \\x1b[2J");
    g_autofree char *wordy = g_strdup_printf(PODMAN_LIST("%05000d"), 0);
    put_json(USER_LIST, wordy);
    assert_int_equal(strlen(look_up(cgroup).name), 400);

    assert_int_equal(unlink(in_tree(USER_LIST)), 0);
    assert_int_equal(
        symlink(in_tree("/private/overlay-containers/containers.json"), in_tree(USER_LIST)), 0);
    expect(cgroup, "podman " SHORT);

    assert_int_equal(unlink(in_tree(USER_LIST)), 0);
    assert_int_equal(mkfifo(in_tree(USER_LIST), 0644), 0);
    alarm(10);
    expect(cgroup, "podman " SHORT);
    alarm(0);
}

TEST(names_runc)
{
    put_json("/run/runc/new/state.json",
             "{'id': 'new', 'cgroup_paths': {'': '/sys/fs/cgroup/ci.service/job'}}");
    expect("/ci.service/job", "runc new");
    expect("/ci.service/job/step", "runc new");
    expect("/../job/step", "runc new");
    expect("/ci.service/job2", "systemd ci.service");
    expect("/job", "");

    put_json("/run/runc/old/state.json",
             "{'id': 'old', 'cgroup_paths': {'memory': '/sys/fs/cgroup/memory/a/b',"
             " 'cpu': '/sys/fs/cgroup/cpu,cpuacct/b', '': '/sys/fs/cgroup/unified'}}");
    expect("/a/b", "runc old");
    expect("/b", "runc old");
    expect("/a", "");
    expect("/", "");

    put_json("/run/runc/" ID "/state.json",
             "{'id': '" ID "', 'cgroup_paths': {'': '/sys/fs/cgroup/crio-" ID "'}}");
    expect("/crio-" ID, "cri-o " SHORT);
}

TEST(names_services)
{
    expect("/system.slice/nginx.service", "systemd nginx.service");
    expect("/system.slice/_cpu.service", "systemd cpu.service");
    expect("/../../system.slice/system-getty.slice/getty@1.service", "systemd getty@1.service");
    expect("/machine.slice/box.service/payload/system.slice/cron.service", "systemd box.service");
    expect("/user.slice/user-5.slice/user@5.service/app.slice/a.service", "systemd a.service");
    expect("/user.slice/user-5.slice/user@5.service/app.slice/terminal.scope", "");
    expect("/user.slice/user-5.slice/session-2.scope", "");
    expect("/user.slice/user-5.slice/user@5.service/init.scope", "");
    expect("/user.slice/user-5.slice/user@5.service/user@6.service/a.service",
           "systemd user@6.service");
    expect("/system.slice/user@web.service/a.service", "systemd user@web.service");
    expect("/_cpu.slice/__a.service", "systemd _a.service");
    expect("/system.slice/fsck@dev-by\\x2did@1.service", "systemd fsck@dev-by\\x2did@1.service");
    expect("/system.slice/getty@.service", "");
    expect("/system.slice/@1.service", "");
    expect("/system.slice/.service", "");
    expect("/system.slice/two words.service", "");
    expect("/system.slice/home.mount/a.service", "");
    expect("/a@b.slice/a.service", "");
    expect("/lxc.payload.box/system.slice/cron.service", "");
    expect("/../..", "");
    expect(nullptr, "");

    put("/proc/1/cgroup", "1:cpu:/\n0::/lxc.payload.box/init.scope\n");
    expect("/lxc.payload.box/system.slice/cron.service", "systemd cron.service");
    expect("/lxc.payload.box2/system.slice/cron.service", "");
}

TEST(prefers_the_innermost_container_on_record)
{
    const char *nested = "/docker/" ID "/kubelet.service/cri-containerd-" INNER ".scope";
    expect(nested, "docker " SHORT);
    put_json(DOCKER_CONFIG, "{'Name': '/node'}");
    expect(nested, "docker node");
    put_json("/run" TASKS "k8s.io/" INNER "/config.json", "{'annotations': {" CRI_POD "}}");
    expect(nested, "containerd shop/cart-0/POD");
}

static void outwait_caches(void)
{
    g_usleep(3 * RUNTIMES_RECHECK / MICROSECOND);
}

TEST(sees_state_that_comes_late)
{
    struct containers *containers = containers_open(tree);
    assert_string_equal(describe(container_of(containers, "/job")), "");
    assert_string_equal(describe(container_of(containers, "/docker/" ID)), "docker " SHORT);

    put_json("/run/runc/a/state.json", "{'id': 'a', 'cgroup_paths': {'': '/sys/fs/cgroup/job'}}");
    put_json(DOCKER_CONFIG, "{'Name': '/web'}");
    outwait_caches();
    assert_string_equal(describe(container_of(containers, "/job")), "runc a");
    assert_string_equal(describe(container_of(containers, "/docker/" ID)), "docker web");

    // A cgroup can pass to another runc container, whereas a random id's name is remembered.
    assert_int_equal(unlink(in_tree("/run/runc/a/state.json")), 0);
    assert_int_equal(unlink(in_tree(DOCKER_CONFIG)), 0);
    put_json("/run/runc/b/state.json", "{'id': 'b', 'cgroup_paths': {'': '/sys/fs/cgroup/job'}}");
    outwait_caches();
    assert_string_equal(describe(container_of(containers, "/job")), "runc b");
    assert_string_equal(describe(container_of(containers, "/docker/" ID)), "docker web");
    containers_free(containers);
}

TEST(matches_what_a_user_types)
{
    static const struct {
        struct container container;
        const char *yes[7], *no[7];
    } cases[] = {
        {{ID, "web", "docker"}, {"web", ID, SHORT, "0123"}, {"", "we", "012", "1234"}},
        {{ID, "shop/cart-0/app", "cri-o"},
         {"shop/cart-0/app", "cart-0", "shop/cart-0", "cart-0/app", SHORT},
         {"shop", "app", "cart", "shop/cart", "shop/app", "shop/"}},
        {{"web10", "web10", "runc"}, {"web10"}, {"web1"}},
        {{"nginx.service", "nginx.service", "systemd"}, {"nginx", "nginx.service"}, {"ngin"}},
        {{}, {}, {"web"}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (const char *const *typed = cases[i].yes; *typed; typed++)
            assert_true(container_matches(&cases[i].container, *typed));
        for (const char *const *typed = cases[i].no; *typed; typed++)
            assert_false(container_matches(&cases[i].container, *typed));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        tree_test(falls_back_on_the_short_id),
        tree_test(names_docker),
        tree_test(names_containerd),
        tree_test(names_pods),
        tree_test(names_podman),
        tree_test(names_rootless_podman),
        tree_test(distrusts_a_users_files),
        tree_test(names_runc),
        tree_test(names_services),
        tree_test(prefers_the_innermost_container_on_record),
        tree_test(sees_state_that_comes_late),
        cmocka_unit_test(matches_what_a_user_types),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
