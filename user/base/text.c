#include "base/text.h"

#include "base/scope.h"

#include <stdbool.h>

char *text_printable(const char *text)
{
    GString *safe = g_string_new(NULL);
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        bool valid = g_unichar_validate(character);
        const char *next = valid ? g_utf8_next_char(text) : text + 1;
        if (valid && g_unichar_isprint(character))
            g_string_append_len(safe, text, next - text);
        else
            for (; text < next; text++)
                g_string_append_printf(safe, "\\x%02x", (unsigned char)*text);
        text = next;
    }
    return g_string_free(safe, false);
}

const char *text_name(const char *text)
{
    static GMutex mutex;
    static GStringChunk *names;

    if (!text)
        return NULL;
    g_autofree char *safe = text_printable(text);
    LOCK(&mutex);
    names = names ? names : g_string_chunk_new(1 << 16);
    return g_string_chunk_insert_const(names, safe);
}

static int character_width(const char *at)
{
    gunichar character = g_utf8_get_char(at);
    return g_unichar_iszerowidth(character) ? 0 : g_unichar_iswide(character) ? 2 : 1;
}

int text_width(const char *text)
{
    int width = 0;
    for (; *text; text = g_utf8_next_char(text))
        width += character_width(text);
    return width;
}

char *text_fit(const char *text, int width)
{
    int room = ABS(width);
    const char *end = text;
    for (; *end && character_width(end) <= room; end = g_utf8_next_char(end))
        room -= character_width(end);
    return g_strdup_printf("%*s%.*s%*s", width < 0 ? room : 0, "", (int)(end - text), text,
                           width < 0 ? 0 : room, "");
}
