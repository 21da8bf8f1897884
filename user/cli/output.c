#include "cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

bool output_open(Output *output, const char *path, GError **error)
{
    *output = (Output){.path = path, .stream = stdout};
    if (!path)
        return true;

    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    output->is_new = fd >= 0;
    // With O_CREAT, so that the kernel's rules for others' files in /tmp apply.
    if (fd < 0 && errno == EEXIST)
        fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    output->stream = fd < 0 ? NULL : fdopen(fd, "w");
    return output->stream ||
           fail(error, "cannot write to %s: %s; give -o a path that can be written", path,
                g_strerror(errno));
}

FILE *output_stream(Output *output)
{
    // A pipe or a device cannot be truncated, and need not be.
    if (output->path && !output->is_written)
        (void)!ftruncate(fileno(output->stream), 0);
    output->is_written = true;
    return output->stream;
}

bool output_flush(Output *output, GError **error)
{
    if (!fflush(output->stream) && !ferror(output->stream))
        return true;
    return fail(error, "cannot write to %s: %s", output->path ? output->path : "standard output",
                g_strerror(errno));
}

void output_close(Output *output)
{
    if (!output->path || !output->stream)
        return;
    fclose(output->stream);
    if (output->is_new && !output->is_written)
        unlink(output->path);
}
