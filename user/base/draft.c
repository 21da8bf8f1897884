#include "base/draft.h"

#include "base/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define OWNER_ONLY 0600

struct draft {
    char *path;
    int fd;     // what has been committed, or is written in place; or -1
    int folder; // -1 if it is written in place
    char *name; // in that folder
    uid_t owner;
    gid_t group;
    bool is_rewritable, has_text;

    // From a beginning to its commit
    FILE *stream;
    char *temporary; // a name in the folder, or NULL
    off_t start;
    int failure; // an errno
    sigset_t old_mask;
    char buffer[64 << 10];
};

// As /dev/stdout and /dev/fd/3 do. The file behind it is the caller's, who may be appending to it.
static bool names_a_descriptor(const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
    auto_fd fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
    return fd < 0 && errno == ELOOP;
}

// Goes by the open file and not by the path, whose links another user could change meanwhile.
static int open_folder(int fd, const struct stat *file, char **name)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    if (!path)
        return -1;
    g_autofree char *parent = g_path_get_dirname(path);
    int folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statx found;

    *name = g_path_get_basename(path);
    if (statx(folder, *name, AT_SYMLINK_NOFOLLOW, STATX_INO, &found) ||
        found.stx_ino != file->st_ino || found.stx_attributes & STATX_ATTR_MOUNT_ROOT ||
        faccessat(folder, ".", W_OK, AT_EACCESS))
        close_fd(&folder);
    return folder;
}

static unsigned id_from(const char *variable)
{
    const char *text = g_getenv(variable);
    guint64 id = -1;

    if (text)
        g_ascii_string_to_unsigned(text, 10, 0, G_MAXUINT, &id, NULL);
    return id;
}

// A file that someone has laid in a shared folder must not make its successor theirs.
static void choose_owner(Draft *draft, const struct stat *file, bool is_new)
{
    struct stat folder;
    bool keeps =
        !is_new && file->st_uid && !fstat(draft->folder, &folder) && folder.st_uid == file->st_uid;

    draft->owner = keeps ? file->st_uid : id_from("SUDO_UID");
    draft->group = keeps ? file->st_gid : id_from("SUDO_GID");
}

Draft *draft_open(const char *path, GError **error)
{
    g_autoptr(Draft) draft = g_new(Draft, 1);
    bool is_new = access(path, F_OK);
    struct stat file;

    // With O_CREAT, so that the kernel's rules for others' files in /tmp apply.
    *draft = (Draft){g_strdup(path), .folder = -1};
    draft->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | O_CLOEXEC, OWNER_ONLY);
    if (draft->fd < 0 || fstat(draft->fd, &file)) {
        (void)fail(error, "cannot write to %s: %s; choose a path that can be written", path,
                   g_strerror(errno));
        return NULL;
    }
    draft->is_rewritable = S_ISREG(file.st_mode) && !names_a_descriptor(path);
    if (draft->is_rewritable)
        draft->folder = open_folder(draft->fd, &file, &draft->name);
    if (draft->folder >= 0) {
        close_fd(&draft->fd);
        choose_owner(draft, &file, is_new);
        if (is_new && !file.st_size)
            unlinkat(draft->folder, draft->name, 0);
    }
    return g_steal_pointer(&draft);
}

bool draft_can_replace(const Draft *draft)
{
    return draft->is_rewritable;
}

static int open_temporary(Draft *draft)
{
    g_autofree char *random = g_uuid_string_random();
    sigset_t stops;

    // They would leave the temporary file behind.
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    sigaddset(&stops, SIGQUIT);
    pthread_sigmask(SIG_BLOCK, &stops, &draft->old_mask);
    draft->temporary = g_strconcat(".heapsnoop-", random, NULL);

    int fd = openat(draft->folder, draft->temporary,
                    O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, OWNER_ONLY);
    // Not every file system has owners.
    if (fd >= 0 && !geteuid())
        (void)!fchown(fd, draft->owner, draft->group);
    return fd;
}

static int open_in_place(Draft *draft, bool replaces)
{
    if (replaces && draft->is_rewritable) {
        fchmod(draft->fd, OWNER_ONLY);
        if (ftruncate(draft->fd, 0))
            return -1;
    }
    draft->start = lseek(draft->fd, 0, SEEK_END);
    return fcntl(draft->fd, F_DUPFD_CLOEXEC, 0);
}

FILE *draft_begin(Draft *draft, enum drafting how)
{
    bool replaces = how == DRAFT_REPLACE || !draft->has_text;
    int fd =
        replaces && draft->folder >= 0 ? open_temporary(draft) : open_in_place(draft, replaces);

    // A limit on the size of files is then an error like a full disk.
    signal(SIGXFSZ, SIG_IGN);
    draft->failure = fd < 0 ? errno : 0;
    draft->stream = fd < 0 ? fopencookie(NULL, "w", (cookie_io_functions_t){0}) : fdopen(fd, "w");
    setvbuf(draft->stream, draft->buffer, _IOFBF, sizeof(draft->buffer));
    return draft->stream;
}

static void end_writing(Draft *draft, bool is_kept)
{
    fclose(g_steal_pointer(&draft->stream));
    if (!is_kept && draft->temporary)
        unlinkat(draft->folder, draft->temporary, 0);
    else if (!is_kept && draft->is_rewritable && !draft->failure)
        (void)!ftruncate(draft->fd, draft->start);
    if (draft->temporary)
        pthread_sigmask(SIG_SETMASK, &draft->old_mask, NULL);
    g_clear_pointer(&draft->temporary, g_free);
}

static bool put_in_place(Draft *draft)
{
    int fd = fileno(draft->stream);

    if (fsync(fd) || renameat(draft->folder, draft->temporary, draft->folder, draft->name))
        return false;
    close_fd(&draft->fd);
    draft->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return true;
}

bool draft_commit(Draft *draft, GError **error)
{
    bool is_whole = !draft->failure && !fflush(draft->stream) && !ferror(draft->stream) &&
                    (!draft->temporary || put_in_place(draft));
    int cause = draft->failure ? draft->failure : errno;

    end_writing(draft, is_whole);
    draft->has_text |= is_whole;
    return is_whole || fail(error, "cannot write to %s: %s", draft->path, g_strerror(cause));
}

void draft_free(Draft *draft)
{
    if (!draft)
        return;
    if (draft->stream)
        end_writing(draft, false);
    close_fd(&draft->fd);
    close_fd(&draft->folder);
    g_free(draft->name);
    g_free(draft->path);
    g_free(draft);
}
