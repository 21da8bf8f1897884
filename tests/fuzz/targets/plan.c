// An ELF file, to the places of its probes and hooks.
#include "tests/fuzz/fuzz.h"

#include "plan/hooks.h"
#include "runtime/python.h"

static void check_plan(Image *image, Cfi *cfi, unsigned flags, const uint8_t *data, size_t size)
{
    struct plan *plan = plan_file(image, cfi, flags);

    // A pause writes `first_byte` over the breakpoint.
    array_each(struct planned_site, planned, plan->sites)
        g_assert(planned->site.place.at < size &&
                 data[planned->site.place.at] == planned->first_byte);
    hook_plan_free(plan_hooks(image, plan));
    plan_free(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd fd = as_file(data, size);
    g_autoptr(Image) image = image_open(fd, nullptr);
    struct python_version version;
    struct python_layout layout;

    if (!image)
        return 0;
    g_autoptr(Cfi) cfi = cfi_open(image);
    check_plan(image, cfi, size % 2 ? 0 : PLAN_FOLLOWS, data, size);
    g_ptr_array_unref(image_dynamic_strings(image, DT_NEEDED));
    if (python_version_of(image, &version) && python_layout_of(image, version, true, &layout))
        python_heap_layout_of(image, version, &layout, &(struct python_heap_layout){});
    return 0;
}
