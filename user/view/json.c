#include "view/json.h"

#include "base/scope.h"
#include "view/words.h"

#include <math.h>

#define FORMAT_VERSION 1

json_t *json_of_whole(double value)
{
    return fabs(value) < 0x1p63 ? json_integer(llround(value)) : json_real(value);
}

json_t *json_of_real(double value)
{
    return json_real(round(value * 1000) / 1000);
}

void json_put_interval(json_t *object, const char *name, double low, double high)
{
    g_autofree char *interval = g_strconcat(name, "_interval", nullptr);
    json_put(object, interval,
             json_pack("[oo]", json_of_whole(floor(low)), json_of_whole(ceil(high))));
}

void json_put_amount(json_t *object, const char *name, struct amount amount)
{
    json_put(object, name, json_of_whole(amount.value));
    if (amount.estimated)
        json_put_interval(object, name, amount_low(amount), amount_high(amount));
}

json_t *json_of_losses(const struct amount lost[LOSS_COUNT], bool with_zeros)
{
    json_t *object = json_object();
    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (with_zeros || lost[loss].value > 0)
            json_put_amount(object, loss_name(loss), lost[loss]);
    return object;
}

json_t *json_of_notices(const GArray *all)
{
    json_t *list = json_array();
    array_each(struct notice, notice, all)
        json_array_append_new(
            list, json_pack("{ssss}", "code", notice->code, "message", notice->message));
    return list;
}

json_t *json_of_layers(uint32_t layers)
{
    g_autofree const char **names = words_layers(layers);
    json_t *list = json_array();

    for (const char **name = names; *name; name++)
        json_array_append_new(list, json_string(*name));
    return list;
}

json_t *json_of_census_row(const struct census_row *row, uint64_t figures)
{
    json_t *object =
        json_pack("{ssss*ss*}", "name", row->name, "kind", row->kind, "type", row->type);

    for (enum census_figure figure = 0; figure < FIGURE_COUNT; figure++)
        if ((figures & FIGURE_BIT(figure)) && row->of[figure] != UNMEASURED)
            json_put(object, census_figure_names[figure], json_integer(row->of[figure]));
    return object;
}

void json_write_document(FILE *out, json_t *document)
{
    json_dumpf(document, out, JSON_FLAGS);
    fputc('\n', out);
    json_decref(document);
}

void json_open_object(FILE *out, json_t *object)
{
    fputc('{', out);
    json_dumpf(object, out, JSON_FLAGS | JSON_EMBED);
    json_decref(object);
}

json_t *json_of_frame(const struct frame *frame)
{
    json_t *object = json_pack("{ssss*}", "function", frame->function, "file", frame->file);

    if (frame->line)
        json_put(object, "line", json_integer(frame->line));
    if (frame->inlined)
        json_put(object, "inlined", json_true());
    if (frame->module) {
        json_put(object, "module", json_string(frame->module));
        json_put(object, "offset", json_integer((json_int_t)frame->offset));
    }
    json_put(object, "kind", json_string(frame_kind_name(frame->kind)));
    return object;
}

// Frames recur in many stacks, so each is encoded once.
static const char *frame_text(GHashTable *encoded, const struct frame *frame)
{
    char *text = g_hash_table_lookup(encoded, frame);
    if (!text) {
        json_t *object = json_of_frame(frame);
        text = json_dumps(object, JSON_FLAGS);
        json_decref(object);
        g_hash_table_insert(encoded, (void *)frame, text);
    }
    return text;
}

void json_write_frames(FILE *out, const struct backtrace *backtrace, GHashTable *encoded)
{
    fprintf(out, ",\"complete\":%s", backtrace->cut ? "false" : "true");
    if (backtrace->cut)
        fprintf(out, ",\"cut\":\"%s\"", loss_name(backtrace->cut));
    fputs(",\"frames\":[", out);
    for (unsigned depth = 0; depth < backtrace->depth; depth++) {
        if (depth)
            fputc_unlocked(',', out);
        fputs_unlocked(frame_text(encoded, backtrace->frames[depth]), out);
    }
    fputc(']', out);
}

json_t *json_of_location(const struct location *location)
{
    return json_pack("{ss*ss*so*ss*ssso}", "function", location->function, "file", location->file,
                     "line", location->line ? json_integer(location->line) : nullptr, "module",
                     location->module, "kind", frame_kind_name(location->kind), "layers",
                     json_of_layers(location->layers));
}

static json_t *json_of_identity(const struct process *process, enum group group)
{
    const struct about *about = &process->about;

    if (group == GROUP_PROCESS && about->imported)
        return json_pack("{so*ssss?}", "pid", about->pid ? json_integer(about->pid) : nullptr,
                         "comm", about->comm, "container", about->container);
    if (group == GROUP_PROCESS)
        return json_pack("{sisisIssss?}", "pid", about->pid, "ns_pid", about->ns_pid, "start_time",
                         (json_int_t)about->start_time, "comm", about->comm, "container",
                         about->container);
    json_t *pids = json_array();
    array_each(int, pid, process->members)
        if (*pid || !about->imported)
            json_array_append_new(pids, json_integer(*pid));
    return json_pack("{soss*ss?}", "pids", pids, "comm",
                     group == GROUP_COMM ? about->comm : nullptr, "container", about->container);
}

json_t *json_of_process(const struct process *process, enum group group)
{
    const struct about *about = &process->about;
    json_t *object = json_of_identity(process, group);

    json_put(object, "allocators", json_of_layers(about->layers));
    if (about->runtime)
        json_put(object, "runtime", json_string(about->runtime));
    json_put(object, "exited", json_boolean(about->ended));
    if (about->rss >= 0)
        json_put(object, "rss_bytes", json_integer(about->rss));
    if (!isnan(about->rss_growth))
        json_put(object, "rss_growth_bytes_per_min", json_of_whole(about->rss_growth));
    if (about->memory_limit)
        json_put(object, "memory_limit_bytes", json_of_whole((double)about->memory_limit));
    return object;
}

json_t *json_of_period(double seconds, int64_t timestamp_us)
{
    g_autofree char *timestamp = words_timestamp(timestamp_us);
    return json_pack("{sisoss}", "version", FORMAT_VERSION, "duration_s", json_of_real(seconds),
                     "timestamp", timestamp);
}
