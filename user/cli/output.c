#include "cli/output.h"

#include "cli/formats.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

bool output_open(Output *output, const char *path, GError **error)
{
    static char buffer[64 << 10];

    if (!path && !isatty(STDOUT_FILENO))
        setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
    *output = (Output){.path = path, .draft = path ? draft_open(path, error) : nullptr};
    if (!path && (fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return draft_fail(error, "standard output", EBADF);
    return !path || output->draft;
}

bool output_open_log(Output *output, const char *path, GError **error)
{
    if (!path)
        return output_open(output, nullptr, error);
    *output = (Output){.path = path, .draft = draft_open_log(path, error)};
    return output->draft;
}

void output_close(Output *output)
{
    g_clear_pointer(&output->draft, draft_free);
}

bool output_is_standard(const char *path)
{
    struct stat named, ours;

    return !path ||
           (!stat(path, &named) && !fstat(STDOUT_FILENO, &ours) && named.st_dev == ours.st_dev &&
            named.st_ino == ours.st_ino && !S_ISCHR(named.st_mode));
}

bool output_can_replace(const Output *output)
{
    return output->draft && draft_can_replace(output->draft);
}

static FILE *begin(Output *output, enum drafting how)
{
    if (!output->stream)
        output->stream = output->draft ? draft_begin(output->draft, how) : stdout;
    return output->stream;
}

FILE *output_stream(Output *output)
{
    return begin(output, DRAFT_APPEND);
}

bool output_flush(Output *output, GError **error)
{
    if (!g_steal_pointer(&output->stream))
        return true;
    if (output->draft)
        return draft_commit(output->draft, error);
    return (!fflush(stdout) && !ferror(stdout)) || draft_fail(error, "standard output", errno);
}

// What is not for reading goes to a person as text, and to a log or a pipe whole, as JSON.
static enum format readable(enum format format)
{
    return format <= FORMAT_FOLDED ? format : isatty(STDOUT_FILENO) ? FORMAT_TEXT : FORMAT_JSON;
}

bool output_result(Output *output, const struct options *options, const struct result *result,
                   GError **error)
{
    FILE *out = begin(output, options->format <= FORMAT_CSV ? DRAFT_APPEND : DRAFT_REPLACE);

    if (format_write(out, options, result, error) && output_flush(output, error))
        return true;
    // The run cannot be had again, so its result is not dropped with the file.
    if (output->path) {
        struct options instead = *options;
        instead.format = readable(options->format);
        instead.view.is_first = true;
        format_write(stdout, &instead, result, nullptr);
        if (!fflush(stdout))
            g_prefix_error(error, "the result went to standard output; ");
    }
    return false;
}
