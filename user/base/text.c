#include "base/text.h"

#include "base/scope.h"

#include <stdint.h>
#include <string.h>

struct name {
    uint64_t holds;
    char text[];
};

static GMutex names_mutex;
static GHashTable *names; // a set of their texts

char *text_printable(const char *text)
{
    size_t plain = 0;
    while (text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    GString *safe = g_string_new_len(text, (gssize)plain);

    for (text += plain; *text;) {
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

unsigned text_hash(const void *text)
{
    static gsize secret_factor;
    uint64_t hash = 0;

    if (g_once_init_enter(&secret_factor))
        g_once_init_leave(&secret_factor, (gsize)g_random_int() << 32 | g_random_int() | 1);
    for (const uint8_t *at = text; *at; at++)
        hash = (hash + *at) * secret_factor;
    return hash >> 32;
}

static struct name *name_at(const char *text)
{
    return (struct name *)(text - offsetof(struct name, text));
}

const char *text_hold(const char *text)
{
    if (!text)
        return nullptr;
    LOCK(&names_mutex);
    names = names ? names : g_hash_table_new(text_hash, g_str_equal);
    char *known = g_hash_table_lookup(names, text);
    g_autofree char *safe = known ? nullptr : text_printable(text);

    if (!known && !(known = g_hash_table_lookup(names, safe))) {
        size_t size = strlen(safe) + 1;
        struct name *name = g_malloc0(sizeof(*name) + size);
        g_hash_table_add(names, known = memcpy(name->text, safe, size));
    }
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the text is inside its name
    name_at(known)->holds++;
    return known;
}

void text_release(const void *name)
{
    if (!name)
        return;
    LOCK(&names_mutex);
    if (--name_at(name)->holds)
        return;
    g_hash_table_remove(names, name);
    g_free(name_at(name));
}

const char *text_name(const char *text)
{
    return text_hold(text);
}

void text_replace(const char **held, const char *text)
{
    const char *former = *held;

    *held = text_hold(text);
    text_release(former);
}

GHashTable *text_keeper_new(void)
{
    return g_hash_table_new_full(nullptr, nullptr, (GDestroyNotify)text_release, nullptr);
}

const char *text_keep(GHashTable *keeper, const char *text)
{
    const char *name = text_hold(text);

    if (name)
        g_hash_table_add(keeper, (void *)name);
    return name;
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
