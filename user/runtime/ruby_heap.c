#include "runtime/ruby_heap.h"

static const struct ruby_heap_layout layouts[] = {
#include "runtime/ruby_heap_layouts.inc"
};

const struct ruby_heap_layout *ruby_heap_layout_of(struct ruby_version version)
{
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++)
        if (layouts[i].major == version.major && layouts[i].minor == version.minor)
            return &layouts[i];
    return nullptr;
}
