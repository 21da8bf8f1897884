#include "trace/launch.h"

#include "base/nofile.h"
#include "base/scope.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define EXIT_NOT_RUN 127

static bool become(const struct passwd *user)
{
    return !initgroups(user->pw_name, user->pw_gid) && !setgid(user->pw_gid) &&
           !setuid(user->pw_uid) && !setenv("HOME", user->pw_dir, true) &&
           !setenv("USER", user->pw_name, true) && !setenv("LOGNAME", user->pw_name, true);
}

G_NORETURN static void run_child(int gate, char **command, const struct passwd *user,
                                 const int streams[3])
{
    sigset_t none;
    char go;
    bool ready = !user || become(user);
    int cause = errno;

    for (int number = 0; number < 3; number++)
        if (streams[number] >= 0)
            dup2(streams[number], number);
    if (read(gate, &go, 1) != 1)
        _exit(EXIT_NOT_RUN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    nofile_restore();
    if (ready) {
        execvp(command[0], command);
        cause = errno;
    }
    cause = ready ? cause : -cause; // negative if it could not become the user
    send(gate, &cause, sizeof(cause), MSG_NOSIGNAL);
    _exit(EXIT_NOT_RUN);
}

static const struct passwd *find_user(const char *name)
{
    const struct passwd *user = getpwnam(name);
    guint64 number;
    if (!user && g_ascii_string_to_unsigned(name, 10, 0, G_MAXUINT32, &number, nullptr))
        user = getpwuid(number);
    return user;
}

bool launch_prepare(struct launch *launch, char **command, const char *user, const int streams[3],
                    GError **error)
{
    const struct passwd *account = user ? find_user(user) : nullptr;
    int ends[2];

    if (user && !account)
        return fail(error, "no such user: %s; `getent passwd` lists them", user);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail(error, "cannot start %s: %s", command[0], g_strerror(errno));
    int pid = fork();
    if (pid == 0) {
        close(ends[0]);
        run_child(ends[1], command, account, streams);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return fail(error, "cannot start %s: %s", command[0], g_strerror(errno));
    }
    *launch = (struct launch){pid, ends[0], command[0]};
    return true;
}

bool launch_release(struct launch *launch, GError **error)
{
    int cause = 0;

    send(launch->gate, "", 1, MSG_NOSIGNAL);
    bool failed = read(launch->gate, &cause, sizeof(cause)) == sizeof(cause);
    if (failed && cause < 0)
        return fail(error,
                    "cannot change to the user for %s: %s; --user needs CAP_SETUID and CAP_SETGID",
                    launch->program, g_strerror(-cause));
    if (failed)
        return fail(error, "cannot run %s: %s; check its path and permissions", launch->program,
                    g_strerror(cause));
    close_fd(&launch->gate);
    return true;
}

void launch_abandon(struct launch *launch)
{
    if (!launch->pid || launch->gate < 0)
        return;
    close_fd(&launch->gate);
    waitpid(launch->pid, nullptr, 0);
    launch->pid = 0;
}
