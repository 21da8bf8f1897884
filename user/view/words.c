#include "view/words.h"

#include <math.h>

static struct figure marked(struct amount amount, struct figure plain)
{
    struct figure figure;
    g_snprintf(figure.text, sizeof(figure.text), "%s%s", amount.estimated ? "~" : "", plain.text);
    return figure;
}

struct figure words_count(struct amount calls)
{
    return marked(calls, format_count(calls.value));
}

struct figure words_bytes(struct amount bytes)
{
    return marked(bytes, format_bytes(bytes.value));
}

struct figure words_blocks(struct amount blocks)
{
    struct figure figure = words_count(blocks);
    g_strlcat(figure.text, lround(blocks.value) == 1 ? " block" : " blocks", sizeof(figure.text));
    return figure;
}

struct figure words_calls(struct amount calls)
{
    struct figure figure = words_count(calls);
    if (!calls.estimated)
        g_snprintf(figure.text, sizeof(figure.text), "%.0f", calls.value);
    return figure;
}

struct figure words_interval(struct amount calls)
{
    struct figure figure = {""};
    if (calls.estimated)
        g_snprintf(figure.text, sizeof(figure.text), "%s..%s", format_count(amount_low(calls)).text,
                   format_count(amount_high(calls)).text);
    return figure;
}

const char **words_layers(uint32_t layers)
{
    const char **names = g_new0(const char *, LAYER_COUNT + 1);
    int count = 0;

    for (enum layer layer = 0; layer < LAYER_COUNT; layer++)
        if (layers & LAYER_BIT(layer))
            names[count++] = layer_name(layer);
    return names;
}

char *words_name(const struct process *process, enum group group)
{
    const struct about *about = &process->about;
    const char *name = group != GROUP_CONTAINER ? about->comm
                       : about->container       ? about->container
                                                : "(host)";

    return process->members ? g_strdup_printf("%s (%u)", name, process->members->len)
                            : g_strdup(name);
}

const char *words_runtime(const struct process *process)
{
    if (process->about.runtime)
        return process->about.runtime;
    uint32_t layers = process->about.layers;
    return layers ? layer_name(g_bit_nth_msf(layers, -1)) : "not covered";
}

char *words_losses(const struct amount lost[LOSS_COUNT])
{
    GString *text = g_string_new(nullptr);

    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (lost[loss].value > 0)
            g_string_append_printf(text, "%s %s %s", text->len ? "," : "lost",
                                   words_calls(lost[loss]).text, loss_name(loss));
    if (!text->len)
        g_string_assign(text, "lost 0");
    return g_string_free(text, false);
}

char *words_method(const Profile *profile)
{
    return profile->budget_pct ? g_strdup_printf("budget %g%%", profile->budget_pct)
                               : g_strdup("exact");
}

const char *words_source(const struct process *process)
{
    if (process->about.has_sampler)
        return "by the sampler";
    if (process_counts_touches(process))
        return process->total.calls.estimated ? "from a sample of faults" : "exact";
    return process->total.calls.estimated ? "estimated from windows" : "exact";
}

struct figure words_change(double bytes)
{
    struct figure figure;
    g_snprintf(figure.text, sizeof(figure.text), "%s%s", bytes >= 1 ? "+" : "",
               format_bytes(trunc(bytes) + 0.0).text);
    return figure;
}

struct figure words_time(double seconds)
{
    static const struct {
        double from, seconds;
        const char *name;
    } units[] = {{172800, 86400, "days"},
                 {7200, 3600, "h"},
                 {100, 60, "min"},
                 {0.9995, 1, "s"},
                 {0, 1e-3, "ms"}};
    struct figure figure;
    size_t unit = 0;

    while (unit + 1 < G_N_ELEMENTS(units) && seconds < units[unit].from)
        unit++;
    double count = seconds / units[unit].seconds;
    g_snprintf(figure.text, sizeof(figure.text), count < 10 ? "%.2g %s" : "%.0f %s", count,
               units[unit].name);
    return figure;
}

char *words_timestamp(int64_t timestamp_us)
{
    g_autoptr(GDateTime) second = g_date_time_new_from_unix_utc(timestamp_us / G_USEC_PER_SEC);
    g_autoptr(GDateTime) time = g_date_time_add(second, timestamp_us % G_USEC_PER_SEC);
    return g_date_time_format(time, "%FT%T.%fZ");
}

char *words_local_time(int64_t timestamp_us, const char *format)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_local(timestamp_us / G_USEC_PER_SEC);
    return g_date_time_format(time, format);
}

bool words_can_draw(void)
{
    return g_get_charset(nullptr);
}
