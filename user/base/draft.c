#include "base/draft.h"
#include "base/signals.h"

#include "base/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define OWNER_ONLY 0600

struct draft {
    char *path;
    int fd;     // what has been committed, or is written in place; or -1
    int folder; // -1 if the file cannot be replaced
    char *name; // in that folder
    uid_t owner;
    gid_t group;
    mode_t mode;
    bool is_new, is_rewritable, is_in_place, has_text;

    // From a beginning to its commit
    FILE *stream;
    char *temporary; // a name in the folder, or null
    bool is_in_memory;
    char *text; // if so
    size_t size;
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
    g_autofree char *path = g_file_read_link(link, nullptr);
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
        g_ascii_string_to_unsigned(text, 10, 0, G_MAXUINT, &id, nullptr);
    return id;
}

// A file that a stranger has laid in a shared folder must not make its successor theirs.
static bool is_planted(const Draft *draft, const struct stat *file)
{
    struct stat folder;
    return !fstat(draft->folder, &folder) && folder.st_mode & S_ISVTX && file->st_uid &&
           file->st_uid != folder.st_uid && file->st_uid != geteuid();
}

static void choose_access(Draft *draft, const struct stat *file)
{
    bool keeps = !draft->is_new && !is_planted(draft, file);

    draft->owner = keeps ? file->st_uid : id_from("SUDO_UID");
    draft->group = keeps ? file->st_gid : id_from("SUDO_GID");
    // What is open to all was left so by a umask; anything less is someone's choice.
    draft->mode = keeps && !(file->st_mode & S_IRWXO) ? file->st_mode & ACCESSPERMS : OWNER_ONLY;
}

// Not every file system has owners, and not every user may give a file away.
static void set_access(const Draft *draft, int fd)
{
    fchmod(fd, fchown(fd, draft->owner, draft->group) ? OWNER_ONLY : draft->mode);
}

// Through a link, another user could have root overwrite what that user cannot.
static bool open_path(Draft *draft, struct stat *file, GError **error)
{
    struct stat link;
    bool is_anothers = !geteuid() && !lstat(draft->path, &link) && link.st_uid;
    bool is_lent = is_anothers && S_ISLNK(link.st_mode);
    // As an earlier run under sudo has left it.
    bool is_callers = is_anothers && S_ISREG(link.st_mode) && link.st_uid == id_from("SUDO_UID");

    draft->is_new = access(draft->path, F_OK);
    // With O_CREAT, so that the kernel's rules for others' files in /tmp apply.
    draft->fd = open(draft->path,
                     O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC |
                         (is_lent      ? 0
                          : is_callers ? O_NOFOLLOW | O_NONBLOCK
                                       : O_CREAT),
                     OWNER_ONLY);
    bool is_open = draft->fd >= 0 && !fstat(draft->fd, file);

    if (is_lent && (is_open ? file->st_uid != link.st_uid : errno == ENOENT))
        return fail(error,
                    "cannot write to %s: it is another user's link to a file that is not theirs; "
                    "name the file itself",
                    draft->path);
    if (!is_open && is_anothers && errno == EACCES)
        return fail(error,
                    "cannot write to %s: it is another user's; remove it, or choose another name",
                    draft->path);
    return is_open || fail(error, "cannot write to %s: %s; choose a path that can be written",
                           draft->path, g_strerror(errno));
}

static Draft *open_draft(const char *path, bool is_log, GError **error)
{
    g_autoptr(Draft) draft = g_new0(Draft, 1);
    struct stat file;

    draft->path = g_strdup(path);
    draft->folder = -1;
    if (!open_path(draft, &file, error))
        return nullptr;
    draft->is_new &= !file.st_size;
    draft->is_rewritable = S_ISREG(file.st_mode) && !names_a_descriptor(path);
    if (draft->is_rewritable)
        draft->folder = open_folder(draft->fd, &file, &draft->name);
    choose_access(draft, &file);
    draft->is_in_place = is_log || draft->folder < 0;
    if (!draft->is_in_place)
        close_fd(&draft->fd);
    if (!draft->is_in_place && draft->is_new)
        unlinkat(draft->folder, draft->name, 0);
    if (draft->is_in_place && draft->is_new)
        set_access(draft, draft->fd);
    return g_steal_pointer(&draft);
}

Draft *draft_open(const char *path, GError **error)
{
    return open_draft(path, false, error);
}

Draft *draft_open_log(const char *path, GError **error)
{
    return open_draft(path, true, error);
}

bool draft_can_replace(const Draft *draft)
{
    return draft->is_rewritable;
}

static int open_temporary(Draft *draft)
{
    g_autofree char *random = g_uuid_string_random();
    sigset_t stops = signals_that_end();

    // They would leave the temporary file behind.
    pthread_sigmask(SIG_BLOCK, &stops, &draft->old_mask);
    draft->temporary = g_strconcat(".heapsnoop-", random, nullptr);

    int fd = openat(draft->folder, draft->temporary,
                    O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, OWNER_ONLY);
    if (fd >= 0)
        set_access(draft, fd);
    return fd;
}

FILE *draft_begin(Draft *draft, enum drafting how)
{
    bool replaces = draft->is_rewritable && (how == DRAFT_REPLACE || !draft->has_text);

    draft->failure = 0;
    draft->is_in_memory = replaces && draft->is_in_place;
    if (draft->is_in_memory)
        return draft->stream = open_memstream(&draft->text, &draft->size);

    draft->start = replaces ? 0 : lseek(draft->fd, 0, SEEK_END);
    int fd = replaces ? open_temporary(draft) : fcntl(draft->fd, F_DUPFD_CLOEXEC, 0);
    draft->failure = fd < 0 ? errno : 0;
    draft->stream = fd < 0 ? fopencookie(nullptr, "w", (cookie_io_functions_t){}) : fdopen(fd, "w");
    setvbuf(draft->stream, draft->buffer, _IOFBF, sizeof(draft->buffer));
    return draft->stream;
}

static void end_writing(Draft *draft, bool is_kept)
{
    fclose(g_steal_pointer(&draft->stream));
    if (!is_kept && draft->temporary)
        unlinkat(draft->folder, draft->temporary, 0);
    else if (!is_kept && draft->is_rewritable && !draft->is_in_memory && !draft->failure)
        (void)!ftruncate(draft->fd, draft->start);
    if (draft->temporary)
        pthread_sigmask(SIG_SETMASK, &draft->old_mask, nullptr);
    g_clear_pointer(&draft->temporary, g_free);
    g_clear_pointer(&draft->text, free);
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

// The old text goes only once the disk has shown that it has room for the new.
static bool overwrite(const Draft *draft)
{
    if (draft->size && fallocate(draft->fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)draft->size) &&
        errno != EOPNOTSUPP)
        return false;
    set_access(draft, draft->fd);
    if (ftruncate(draft->fd, 0))
        return false;
    for (size_t done = 0; done < draft->size;) {
        ssize_t written = write(draft->fd, draft->text + done, draft->size - done);
        if (written < 0)
            return false;
        done += written;
    }
    return true;
}

bool draft_commit(Draft *draft, GError **error)
{
    bool is_whole = !draft->failure && !fflush(draft->stream) && !ferror(draft->stream) &&
                    (!draft->temporary || put_in_place(draft)) &&
                    (!draft->is_in_memory || overwrite(draft));
    int cause = draft->failure ? draft->failure : errno;

    end_writing(draft, is_whole);
    draft->has_text |= is_whole;
    return is_whole || draft_fail(error, draft->path, cause);
}

bool draft_fail(GError **error, const char *where, int cause)
{
    const char *cure = cause == ENOSPC || cause == EDQUOT ? "make room, or give -o another place"
                       : cause == EFBIG                   ? "raise `ulimit -f`"
                       : cause == EPIPE                   ? "its reader has gone, so give -o a file"
                                                          : "give -o a file that can be written";

    return fail(error, "cannot write to %s: %s; %s", where, g_strerror(cause), cure);
}

void draft_free(Draft *draft)
{
    if (!draft)
        return;
    if (draft->stream)
        end_writing(draft, false);
    if (draft->is_in_place && draft->is_new && !draft->has_text && draft->folder >= 0)
        unlinkat(draft->folder, draft->name, 0);
    close_fd(&draft->fd);
    close_fd(&draft->folder);
    g_free(draft->name);
    g_free(draft->path);
    g_free(draft);
}
