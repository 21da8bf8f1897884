// Checks that an interpreter's structures are the expected ones, and finds its shapes.
#include "census/rbpages.h"

#define MAX_BSS_BYTES (16 << 20)
#define VM_BYTES (16 << 10) // more than the fields of rb_vm_t take
#define NO_PARENT UINT32_MAX

static bool has_parent(Rbheap *heap, uint64_t shape, uint32_t parent)
{
    return (uint32_t)memory_word(heap->memory, shape + heap->at.shape_parent) == parent;
}

// Ruby keeps the address of the list beside that of the root shape, which is the list's first.
static uint64_t shapes_at(Rbheap *heap, uint64_t address)
{
    Memory *memory = heap->memory;
    uint64_t list = may_be_pointer(address) ? memory_word(memory, address) : 0;

    return may_be_pointer(list) && memory_word(memory, address + 8) == list &&
                   has_parent(heap, list, NO_PARENT) &&
                   !memory_word(memory, list + heap->at.shape_name) &&
                   !rbheap_short(heap, list + heap->at.shape_count)
               ? list
               : 0;
}

// The pair is a variable, or one points at it, and a stripped build names neither. In 3.2 it is
// in the VM instead.
static uint64_t find_shapes(Rbheap *heap, const LoadedCode *file, uint64_t vm)
{
    uint64_t list = 0;
    GElf_Shdr bss;

    if (!image_section(file->image, ".bss", &bss))
        bss.sh_size = 0;
    for (uint64_t at = 0;
         at < MIN(bss.sh_size, MAX_BSS_BYTES) && !list && pages_spend(heap->pages, 8); at += 8) {
        uint64_t address = file->bias + bss.sh_addr + at;
        list = shapes_at(heap, address);
        list = list ? list : shapes_at(heap, memory_word(heap->memory, address));
    }
    for (uint64_t at = 0; vm && at < VM_BYTES && !list; at += 8)
        list = shapes_at(heap, vm + at);
    return list;
}

static uint64_t variable(Rbheap *heap, const LoadedCode *file, const LoadedCode *program,
                         const char *name)
{
    return memory_word(heap->memory, loaded_symbol(file, program, name));
}

static bool is_named(Rbheap *heap, uint64_t class, const char *name)
{
    return rbclass_real(heap, class) == class && g_str_equal(rbclass_name(heap, class), name);
}

static bool layout_fits(Rbheap *heap, const LoadedCode *file, const LoadedCode *program,
                        uint64_t object)
{
    uint64_t string = variable(heap, file, program, "rb_cString");
    struct rbpage page;

    if (heap->at.shape_bytes &&
        !(heap->shapes =
              find_shapes(heap, file, variable(heap, file, program, "ruby_current_vm_ptr"))))
        return false;
    rbclass_learn_name_key(heap, object);
    return rbpage_at(heap, ROUND_DOWN(object, heap->at.page_bytes), &page) && page.slot_bytes &&
           (object - page.start) % page.slot_bytes == 0 && is_named(heap, object, "Object") &&
           is_named(heap, string, "String") && rbclass_superclass(heap, string) == object;
}

bool rbheap_open(Rbheap *heap, const struct census_reading *reading, const LoadedCode *file,
                 const LoadedCode *program)
{
    struct ruby_version version;

    if (!ruby_version_of(file->image, &version))
        return false;

    const struct ruby_heap_layout *layout = ruby_heap_layout_of(version);
    const char *problem = "heapsnoop does not know this version of Ruby";
    const char *cure = "they are read from 3.1 to 4.0";

    reading->census->about.runtime = ruby_version_name(version);
    if (layout) {
        *heap = (Rbheap){reading->memory, reading->memory->pages, reading->glibc,
                         reading->census->names, .at = *layout};
        uint64_t object = variable(heap, file, program, "rb_cObject");
        if (object && layout_fits(heap, file, program, object))
            return true;
        problem = "this Ruby's structures are not those of its version (a debug or patched build, "
                  "or another garbage collector?)";
        if (!object || pages_state(heap->pages, object) == PAGE_SWAPPED) {
            problem = "the interpreter has not started, or is swapped out";
            cure = "try again once it runs";
        }
    }
    reader_refuse(reading->census, "ruby_objects", file->path, problem, cure);
    return false;
}
