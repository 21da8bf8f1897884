// Finds the interpreter in a process.
#include "census/reader.h"

#include "base/scope.h"

#define MAX_CANDIDATES 16

static const struct reader *const readers[] = {&python_reader, &ruby_reader};

void reader_refuse(Census *census, const char *code, const char *path, const char *reason,
                   const char *cure)
{
    notices_printf(census->notices, code, "%s: %s, so its objects are not counted; %s", path,
                   reason, cure);
}

// The program comes first, since its interpreter overrides a library's. Then come the libraries
// that have the name, and last those whose writable data is large enough to be an interpreter's.
static int rank_of(const struct mapping *code, const struct mapping *past, const char *program)
{
    if (!code->is_code || !code->inode)
        return -1;
    if (g_str_has_suffix(program, code->name))
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(readers); i++)
        if (strstr(code->name, readers[i]->library))
            return 1;
    for (const struct mapping *data = code; data < past && data->inode == code->inode; data++)
        if (data->is_writable && data->anonymous >= 32 * PAGE_BYTES)
            return 2;
    return -1;
}

const struct reader *reader_find(const struct census_reading *reading, void **self)
{
    const Memory *memory = reading->memory;
    const GArray *mappings = memory->pages->mappings;
    const struct mapping *past = (struct mapping *)mappings->data + mappings->len;
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", memory->pid);
    g_autofree char *path = g_file_read_link(link, nullptr);
    g_auto(LoadedCode) program = {.fd = -1};
    unsigned tried = 0;

    for (int rank = 0; rank <= 2 && !reading->census->about.runtime; rank++)
        array_each(struct mapping, code, mappings) {
            g_auto(LoadedCode) library = {.fd = -1};
            LoadedCode *file = rank ? &library : &program;
            if (rank_of(code, past, path ? path : "") != rank || file->fd >= 0 ||
                tried++ >= MAX_CANDIDATES)
                continue;
            bool is_loaded = loaded_open(memory->pid, code, file);
            for (size_t i = 0; is_loaded && i < G_N_ELEMENTS(readers); i++)
                if ((*self = readers[i]->open(reading, file, &program)))
                    return readers[i];
            if (file->fd < 0 && rank < 2)
                reader_refuse(reading->census, "unreadable_file", code->name, "it cannot be opened",
                              RUN_AS_ROOT);
        }
    return nullptr;
}
