#include "base/units.h"

#include "base/clock.h"

#include <math.h>
#include <string.h>

struct unit {
    const char *names; // each between spaces
    double factor;
};

static const struct unit size_units[] = {
    {"  b byte bytes ", 1},    {" k kb ki kib ", 0x1p10}, {" m mb mi mib ", 0x1p20},
    {" g gb gi gib ", 0x1p30}, {" t tb ti tib ", 0x1p40}, {},
};

static const struct unit time_units[] = {
    {" ms msec ", MILLISECOND},
    {"  s sec secs second seconds ", SECOND},
    {" m min mins minute minutes ", 60.0 * SECOND},
    {" h hr hour hours ", 3600.0 * SECOND},
    {" d day days ", 86400.0 * SECOND},
    {},
};

static const struct unit percent_units[] = {{"  % ", 1}, {}};

// Reads a number and its unit, and moves *text past them.
static bool read_quantity(const char **text, const struct unit *units, double *value)
{
    const char *at = *text + strspn(*text, " ");
    g_autofree char *digits = g_strndup(at, strspn(at, "0123456789."));
    char *end;
    double number = g_ascii_strtod(digits, &end);
    if (!*digits || *end)
        return false;

    at += strlen(digits);
    at += strspn(at, " ");
    size_t length = strcspn(at, "0123456789. ");
    g_autofree char *lower = g_ascii_strdown(at, (gssize)length);
    g_autofree char *name = g_strdup_printf(" %s ", lower);
    *text = at + length + strspn(at + length, " ");
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): each table ends in an empty row
    for (; units->names; units++) {
        if (strstr(units->names, name)) {
            *value = number * units->factor;
            return true;
        }
    }
    return false;
}

bool parse_size(const char *text, uint64_t *bytes, GError **error)
{
    const char *rest = text;
    double value;
    if (!read_quantity(&rest, size_units, &value) || *rest || value >= 0x1p63)
        return fail(error, "'%s' is not a size; write one like 512, 64K or 1.5M", text);
    *bytes = (uint64_t)llround(value);
    return true;
}

bool parse_duration(const char *text, int64_t *nanoseconds, GError **error)
{
    const char *rest = text;
    double total = 0;
    do {
        double part;
        // 1h30 is not meant as an hour and 30 seconds.
        bool lacks_unit = rest != text && !rest[strspn(rest, "0123456789. ")];
        if (lacks_unit || !read_quantity(&rest, time_units, &part))
            return fail(error, "'%s' is not a time; write one like 500ms, 10s, 1.5m or 1h30m",
                        text);
        total += part;
    } while (*rest);
    if (total < MILLISECOND || total > 3650 * 86400.0 * SECOND)
        return fail(error, "'%s' is out of range; give a time from 1ms to 3650d", text);
    *nanoseconds = llround(total);
    return true;
}

bool parse_percent(const char *text, double *percent, GError **error)
{
    const char *rest = text;
    if (!read_quantity(&rest, percent_units, percent) || *rest)
        return fail(error, "'%s' is not a percentage; write one like 2 or 0.5%%", text);
    return true;
}

static struct figure format_scaled(double value, double base, const char *suffixes)
{
    struct figure figure;
    int step = 0;
    for (; fabs(value) >= base - 0.5 && suffixes[step]; step++)
        value /= base;
    int decimals = step && fabs(value) < 9.95;
    g_snprintf(figure.text, sizeof(figure.text), "%.*f%.*s", decimals, value, step != 0,
               suffixes + MAX(step - 1, 0));
    return figure;
}

struct figure format_bytes(double bytes)
{
    return format_scaled(bytes, 1024, "KMGTPE");
}

struct figure format_count(double count)
{
    return format_scaled(count, 1000, "kMGTPE");
}
