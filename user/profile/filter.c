#include "profile/filter.h"

#include "base/scope.h"
#include "base/text.h"

#include <fnmatch.h>
#include <string.h>

void filter_clear(struct filter *filter)
{
    g_clear_pointer(&filter->include, g_ptr_array_unref);
    g_clear_pointer(&filter->exclude, g_ptr_array_unref);
}

static int compare_globs(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void append_globs(GString *text, const char *option, GPtrArray *globs)
{
    if (!globs)
        return;
    g_autoptr(GPtrArray) sorted = g_ptr_array_copy(globs, nullptr, nullptr);

    g_ptr_array_sort(sorted, compare_globs);
    pointers_each(char, glob, sorted)
        g_string_append_printf(text, "%s%s '%s'", text->len ? " " : "", option, glob);
}

const char *filter_in_words(const struct filter *filter, const char *earlier)
{
    g_autoptr(GString) text = g_string_new(earlier);

    append_globs(text, "--include", filter->include);
    append_globs(text, "--exclude", filter->exclude);
    return text->len ? text_name(text->str) : nullptr;
}

// A name that is copied from a report matches, though it may hold brackets or \xNN.
static bool name_matches(const char *name, const char *glob)
{
    return g_str_equal(name, glob) || !fnmatch(glob, name, FNM_NOESCAPE);
}

// Only a glob that names a folder is tried on the folders, or app* would match all of /app/.
static bool path_matches(const char *path, const char *glob)
{
    if (!path)
        return false;
    for (const char *slash = strchr(glob, '/') ? strchr(path, '/') : strrchr(path, '/'); slash;
         slash = strchr(slash + 1, '/'))
        if (name_matches(slash + 1, glob))
            return true;
    return name_matches(path, glob);
}

bool frame_matches(const struct frame *frame, const GPtrArray *globs)
{
    if (!globs)
        return false;
    pointers_each(char, glob, globs)
        if (name_matches(frame->function, glob) || path_matches(frame->file, glob) ||
            path_matches(frame->module, glob))
            return true;
    return false;
}
