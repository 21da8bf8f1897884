#include "symbol/module.h"

#include "base/scope.h"
#include "base/text.h"
#include "symbol/debug_files.h"
#include "symbol/demangle.h"
#include "symbol/minidebug.h"
#include "symbol/symbols.h"

#include <string.h>
#include <sys/stat.h>

// In order of preference. A debug file has every alias that a library uses within itself.
enum table {
    TABLE_OWN,
    TABLE_DEBUG,
    TABLE_MINI,
    TABLE_COUNT,
};

struct module {
    int fd;
    struct stat status;      // as it was at first
    char *build_id;          // or null
    DebugFiles *debug_files; // null if it is no program
    Debuginfod *debuginfod;
    unsigned overruns;
    bool was_cut_short;

    // Null until they are needed
    Image *image;
    Symbols *tables[TABLE_COUNT];
    Source *source;
};

Module *module_open(int fd, const char *path, int pid, Debuginfod *debuginfod)
{
    Module *module = g_new0(Module, 1);
    g_autoptr(Image) image = fstat(fd, &module->status) ? nullptr : image_open(fd, nullptr);

    module->fd = fd;
    module->debuginfod = debuginfod;
    if (image) {
        module->build_id = image_build_id(image);
        module->debug_files = debug_files_open(fd, image, path, pid);
    }
    return module;
}

void module_free(Module *module)
{
    if (!module)
        return;
    module_unload(module);
    debug_files_free(module->debug_files);
    close_fd(&module->fd);
    g_free(module->build_id);
    g_free(module);
}

// Null if `cp` has put another program into the file, whose names would all be wrong.
static Image *open_if_same(const Module *module)
{
    g_autoptr(Image) image = module->debug_files ? image_open(module->fd, nullptr) : nullptr;
    g_autofree char *id = image ? image_build_id(image) : nullptr;
    struct stat now;

    if (!image || g_strcmp0(id, module->build_id) != 0 || fstat(module->fd, &now) ||
        (!id && memcmp(&now.st_mtim, &module->status.st_mtim, sizeof(now.st_mtim)) != 0))
        return nullptr;
    return g_steal_pointer(&image);
}

static Symbols *read_table(Module *module, enum table table)
{
    if (table == TABLE_OWN)
        return symbols_read(module->fd);
    if (table == TABLE_DEBUG)
        return symbols_read_debug(debug_files_choose(module->debug_files, module->debuginfod).fd,
                                  module->image);
    auto_fd unpacked = minidebug_open(module->image);
    return symbols_read_debug(unpacked, module->image);
}

static const char *find_symbol(Module *module, uint64_t offset, uint64_t *displacement)
{
    const char *symbol = nullptr;

    for (enum table table = 0; !symbol && table < TABLE_COUNT; table++) {
        if (!module->tables[table])
            module->tables[table] = read_table(module, table);
        symbol = symbols_find(module->tables[table], offset, displacement);
    }
    return symbol;
}

static Source *source_of(Module *module)
{
    // Or one file could have us spend its allowance again and again.
    if (!module->source && !module->was_cut_short) {
        struct debug_pair pair = debug_files_choose(module->debug_files, module->debuginfod);
        module->source = source_open(pair.fd, pair.alt, image_code_ranges(module->image));
    }
    return module->source;
}

unsigned module_find(Module *module, uint64_t offset, struct origin origins[MAX_INLINED + 1])
{
    uint64_t address, displacement;
    unsigned count = 1;

    origins[0] = (struct origin){};
    if (!module->image && !(module->image = open_if_same(module)))
        return count;
    const char *symbol = find_symbol(module, offset, &displacement);
    if (image_address_of(module->image, offset, &address) && source_of(module))
        count = source_find(module->source, address, !symbol, origins);
    if (symbol) {
        g_autofree char *name = demangle(symbol, &module->overruns);
        origins[count - 1].function = text_name(name);
        origins[count - 1].displacement = displacement;
    }
    return count;
}

const char *module_build_id(const Module *module)
{
    return module->build_id;
}

size_t module_bytes(const Module *module)
{
    size_t bytes = module->source ? source_bytes(module->source) : 0;

    for (enum table table = 0; table < TABLE_COUNT; table++)
        bytes += symbols_bytes(module->tables[table]);
    return bytes;
}

void module_unload(Module *module)
{
    module->was_cut_short = module_is_cut_short(module);
    g_clear_pointer(&module->source, source_free);
    for (enum table table = 0; table < TABLE_COUNT; table++)
        g_clear_pointer(&module->tables[table], symbols_free);
    g_clear_pointer(&module->image, image_free);
}

bool module_is_cut_short(const Module *module)
{
    return module->was_cut_short || (module->source && source_is_cut_short(module->source));
}
