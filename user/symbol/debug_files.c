#include "symbol/debug_files.h"

#include "base/scope.h"
#include "elf/substance.h"
#include "proc/descriptor.h"
#include "proc/root.h"
#include "symbol/sections.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <lzma.h>
#include <string.h>
#include <sys/stat.h>

#define DEBUG_FOLDER "/usr/lib/debug"
#define MOST_CHECKSUMMED (2LL << 30)
#define CHECKSUM_BLOCK (256 << 10)

struct candidate {
    struct debug_pair pair;
    char *alt_id;   // or null
    bool has_dwarf; // or only symbols
    bool needs_crc;
};

struct debug_files {
    char *build_id; // or null
    uint32_t crc;
    GArray *candidates; // in order of preference
    bool is_settled;    // the first one is the choice
};

static void clear_candidate(void *data)
{
    struct candidate *candidate = data;
    close_fd(&candidate->pair.fd);
    close_fd(&candidate->pair.alt);
    g_free(candidate->alt_id);
}

static int open_by_id(int root, const char *id)
{
    g_autofree char *path = g_strdup_printf(DEBUG_FOLDER "/.build-id/%.2s/%s.debug", id, id + 2);
    return root_open_file(root, path);
}

// Closes it, unless it has that build id.
static int keep_if_id(int fd, const char *wanted)
{
    g_autoptr(Image) image = fd < 0 ? nullptr : image_open(fd, nullptr);
    g_autofree char *id = image ? image_build_id(image) : nullptr;

    if (g_strcmp0(id, wanted) != 0)
        close_fd(&fd);
    return fd;
}

static char *folder_of(int root, int fd)
{
    g_autofree char *path = g_file_read_link(descriptor_path(fd).text, nullptr);
    return g_path_get_dirname(path ? root_inner_path(root, path) : "/");
}

// The section holds a path and then a build id. With no root, it is only read.
static void open_alt(struct candidate *candidate, const Image *image, int root)
{
    GElf_Shdr header;
    Elf_Scn *section = image_section(image, ".gnu_debugaltlink", &header);
    const Elf_Data *data =
        section && header.sh_size <= PATH_MAX ? elf_rawdata(section, nullptr) : nullptr;
    const char *link = data ? data->d_buf : nullptr;
    const char *end = link ? memchr(link, '\0', data->d_size) : nullptr;

    candidate->alt_id = end ? image_spell_id(end + 1, link + data->d_size - (end + 1)) : nullptr;
    if (!candidate->alt_id || root < 0)
        return;
    candidate->pair.alt = keep_if_id(open_by_id(root, candidate->alt_id), candidate->alt_id);
    if (candidate->pair.alt >= 0)
        return;
    g_autofree char *folder = folder_of(root, candidate->pair.fd);
    g_autofree char *path = g_build_filename(*link == '/' ? "/" : folder, link, nullptr);
    candidate->pair.alt = keep_if_id(root_open_file(root, path), candidate->alt_id);
}

// Takes over `fd`, which was found in `root`. Returns whether the search can end with it.
static bool consider(DebugFiles *files, int fd, int root, bool is_linked)
{
    g_autoptr(Image) image = fd < 0 ? nullptr : image_open(fd, nullptr);
    g_autofree char *id = image ? image_build_id(image) : nullptr;
    bool has_ids = id && files->build_id;

    if (!image || (has_ids ? !g_str_equal(id, files->build_id) : !is_linked)) {
        close_fd(&fd);
        return false;
    }
    struct candidate candidate = {{fd, -1}, nullptr, sections_exist(image), !has_ids};
    open_alt(&candidate, image, root);
    g_array_append_val(files->candidates, candidate);
    return candidate.has_dwarf && has_ids;
}

// In the places where gdb looks.
static void follow_link(DebugFiles *files, const Image *image, int root, const char *path)
{
    static const char *const places[][2] = {{"/", ""}, {"/", ".debug"}, {DEBUG_FOLDER, ""}};
    GElf_Shdr header;
    const char *link = image_section(image, ".gnu_debuglink", &header) && header.sh_size <= PATH_MAX
                           ? dwelf_elf_gnu_debuglink(image_elf(image), &files->crc)
                           : nullptr;
    if (!link || strchr(link, '/'))
        return;

    g_autofree char *folder = g_path_get_dirname(root_inner_path(root, path));
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autofree char *place =
            g_build_filename(places[i][0], folder, places[i][1], link, nullptr);
        if (consider(files, root_open_file(root, place), root, true))
            return;
    }
}

DebugFiles *debug_files_open(int fd, const Image *image, const char *path, int pid)
{
    DebugFiles *files = g_new0(DebugFiles, 1);
    auto_fd root = root_open(pid);

    files->candidates = g_array_new(false, false, sizeof(struct candidate));
    g_array_set_clear_func(files->candidates, clear_candidate);
    files->build_id = image_build_id(image);
    if (sections_exist(image)) {
        struct candidate own = {{fcntl(fd, F_DUPFD_CLOEXEC, 0), -1}, nullptr, true, false};
        open_alt(&own, image, root);
        g_array_append_val(files->candidates, own);
    } else if (root >= 0 && !(files->build_id &&
                              consider(files, open_by_id(root, files->build_id), root, false))) {
        follow_link(files, image, root, path);
    }
    return files;
}

void debug_files_free(DebugFiles *files)
{
    if (!files)
        return;
    g_array_unref(files->candidates);
    g_free(files->build_id);
    g_free(files);
}

static bool has_crc(int fd, uint32_t wanted)
{
    g_autofree uint8_t *block = g_malloc(CHECKSUM_BLOCK);
    struct stat status;
    uint32_t crc = 0;

    if (fstat(fd, &status) || status.st_size > MOST_CHECKSUMMED ||
        (uint64_t)status.st_size > substance_of(fd))
        return false;
    for (ssize_t at = 0, length; at < status.st_size; at += length) {
        length = pread(fd, block, CHECKSUM_BLOCK, at);
        if (length <= 0)
            return false;
        crc = lzma_crc32(block, length, crc);
    }
    return crc == wanted;
}

// The first with DWARF, or null. Drops those on the way that fail their CRC.
static struct candidate *first_with_dwarf(DebugFiles *files)
{
    for (unsigned i = 0; i < files->candidates->len;) {
        struct candidate *candidate = &g_array_index(files->candidates, struct candidate, i);
        if (candidate->needs_crc && !has_crc(candidate->pair.fd, files->crc)) {
            g_array_remove_index(files->candidates, i);
            continue;
        }
        candidate->needs_crc = false;
        if (candidate->has_dwarf)
            return candidate;
        i++;
    }
    return nullptr;
}

// The host is searched by build id alone, since any other path would be of the target's choosing.
static void settle(DebugFiles *files, Debuginfod *debuginfod)
{
    auto_fd host = root_open(getpid());
    const char *id = files->build_id;

    if (!first_with_dwarf(files) && id && !consider(files, open_by_id(host, id), host, false))
        consider(files, debuginfod_fetch(debuginfod, id), -1, false);
    struct candidate *chosen = first_with_dwarf(files);
    if (!chosen)
        return;
    if (chosen->alt_id && chosen->pair.alt < 0)
        chosen->pair.alt = keep_if_id(open_by_id(host, chosen->alt_id), chosen->alt_id);
    if (chosen->alt_id && chosen->pair.alt < 0)
        chosen->pair.alt = keep_if_id(debuginfod_fetch(debuginfod, chosen->alt_id), chosen->alt_id);
    g_array_remove_range(files->candidates, 0,
                         chosen - (struct candidate *)files->candidates->data);
}

struct debug_pair debug_files_choose(DebugFiles *files, Debuginfod *debuginfod)
{
    if (!files->is_settled)
        settle(files, debuginfod);
    files->is_settled = true;
    return files->candidates->len ? g_array_index(files->candidates, struct candidate, 0).pair
                                  : (struct debug_pair){-1, -1};
}
