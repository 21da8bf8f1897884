#include "census/loaded.h"

#include "base/scope.h"
#include "proc/process.h"

static bool find_bias(const Image *image, const struct mapping *code, uint64_t *bias)
{
    array_each(struct range, range, image_code_ranges(image)) {
        uint64_t offset;
        if (image_offset_of(image, range->start, &offset) &&
            offset - code->offset < code->end - code->start) {
            *bias = code->start + (offset - code->offset) - range->start;
            return true;
        }
    }
    return false;
}

bool loaded_open(int pid, const struct mapping *code, LoadedCode *file)
{
    file->fd = proc_open_mapped(pid, code->start, code->end, &file->path);
    file->image = file->fd < 0 ? nullptr : image_open(file->fd, nullptr);
    return file->image && find_bias(file->image, code, &file->bias);
}

void loaded_close(LoadedCode *file)
{
    g_clear_pointer(&file->image, image_free);
    g_clear_pointer(&file->path, g_free);
    close_fd(&file->fd);
}

uint64_t loaded_symbol(const LoadedCode *file, const LoadedCode *program, const char *name)
{
    const struct symbol *symbol = image_find(file->image, name);
    const struct symbol *copy =
        symbol && program->image ? image_find(program->image, name) : nullptr;

    if (copy && copy->exported && !copy->is_function)
        return copy->address + program->bias;
    return symbol ? symbol->address + file->bias : 0;
}
