#include "proc/rows.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

char *rows_read(const char *directory, const char *name)
{
    g_autofree char *path = g_strconcat(directory, "/", name, nullptr);
    char *text = nullptr;
    return g_file_get_contents(path, &text, nullptr, nullptr) ? text : g_strdup("");
}

char **rows_read_lines(const char *directory, const char *name)
{
    g_autofree char *text = rows_read(directory, name);
    return g_strsplit(text, "\n", -1);
}

int64_t rows_number(const char *text, const char *label)
{
    size_t length = strlen(label);

    while (length && (strncmp(text, label, length) != 0 || !g_ascii_isspace(text[length]))) {
        text = strchr(text, '\n');
        if (!text++)
            return -1;
    }
    text += length + strspn(text + length, " \t");
    return g_ascii_isdigit(*text) ? strtoll(text, nullptr, 10) : -1;
}
