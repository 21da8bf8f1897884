#include "pprof/gzip.h"

#include "base/scope.h"
#include "pprof/pprof.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#define CHUNK (256 << 10)
#define WITH_GZIP_HEADER 16
#define MEMORY_LEVEL 8
#define LAST_PPROF_FIELD 15

struct gzip {
    FILE *out;
    z_stream stream;
    GByteArray *packed;
    uint8_t compressed[CHUNK];
};

Gzip *gzip_begin(FILE *out)
{
    Gzip *gzip = g_new0(Gzip, 1);

    gzip->out = out;
    gzip->packed = g_byte_array_new();
    if (deflateInit2(&gzip->stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + WITH_GZIP_HEADER,
                     MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        g_error("out of memory");
    return gzip;
}

static void drain(Gzip *gzip, int flush)
{
    do {
        gzip->stream.next_out = gzip->compressed;
        gzip->stream.avail_out = CHUNK;
        deflate(&gzip->stream, flush);
        fwrite(gzip->compressed, 1, CHUNK - gzip->stream.avail_out, gzip->out);
    } while (!gzip->stream.avail_out);
}

void gzip_add(Gzip *gzip, const ProtobufCMessage *message)
{
    g_byte_array_set_size(gzip->packed, protobuf_c_message_get_packed_size(message));
    gzip->stream.next_in = gzip->packed->data;
    gzip->stream.avail_in = protobuf_c_message_pack(message, gzip->packed->data);
    drain(gzip, Z_NO_FLUSH);
}

size_t gzip_end(Gzip *gzip)
{
    size_t size = gzip->stream.total_in;

    drain(gzip, Z_FINISH);
    deflateEnd(&gzip->stream);
    g_byte_array_unref(gzip->packed);
    g_free(gzip);
    return size;
}

// So that a large file of another kind is not read to its end.
static bool check_start(const GByteArray *bytes, GError **error)
{
    if (!bytes->len)
        return fail(error, "it is empty");
    g_autofree char *start = g_strndup((char *)bytes->data, MIN(bytes->len, 16));
    unsigned field = bytes->data[0] >> 3, type = bytes->data[0] & 7;

    if (g_str_has_prefix(start, "heap profile:") || g_str_has_prefix(start, "heap_v2/"))
        return fail(error, "it is a heap profile as text; convert it with `go tool pprof -proto`");
    if (*start == '{' || *start == '<' || g_str_has_prefix(start, "timestamp,"))
        return fail(error, "it is %s, which cannot be read back; save a run with -o FILE.pb.gz",
                    *start == '{'   ? "JSON"
                    : *start == '<' ? "HTML"
                                    : "CSV");
    if (!field || field > LAST_PPROF_FIELD ||
        (type != PROTOBUF_C_WIRE_TYPE_VARINT && type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED))
        return fail(error, PPROF_IS_FOREIGN);
    return true;
}

static bool check_size(uint64_t size, GError **error)
{
    return size <= PPROF_MOST_BYTES ||
           fail(error, "it holds over %d MiB, the limit for a profile", PPROF_MOST_BYTES >> 20);
}

static bool check_state(gzFile file, GError **error)
{
    int code, cause = errno;

    gzerror(file, &code);
    if (code == Z_ERRNO)
        return fail(error, "%s", g_strerror(cause));
    if (code == Z_BUF_ERROR)
        return fail(error, "it is truncated; copy or save it again");
    return code == Z_OK || fail(error, "it is damaged, as its checksum shows; copy it again");
}

static bool read_all(gzFile file, GByteArray *bytes, GError **error)
{
    gzbuffer(file, CHUNK);
    for (int got = CHUNK; got == CHUNK;) {
        unsigned before = bytes->len;
        g_byte_array_set_size(bytes, before + CHUNK);
        got = gzread(file, bytes->data + before, CHUNK);
        bytes->len = before + MAX(got, 0);
        if (!check_state(file, error) || (!before && !check_start(bytes, error)) ||
            !check_size(bytes->len, error))
            return false;
    }
    return true;
}

GByteArray *gzip_read(const char *path, GError **error)
{
    int fd = g_str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct stat status;

    if (fd < 0 || fstat(fd, &status)) {
        (void)fail(error, "%s%s", g_strerror(errno),
                   errno == EACCES ? "; a saved profile is for its owner alone, so use chown" : "");
        return nullptr;
    }
    gzFile file = gzdopen(fd, "r");
    bool is_read = check_size(status.st_size, error) && read_all(file, bytes, error);

    gzclose(file);
    return is_read ? g_steal_pointer(&bytes) : nullptr;
}
