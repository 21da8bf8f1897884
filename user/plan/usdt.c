// Plans the USDT probes of include/sampler.h, from a file's SystemTap notes.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"
#include "include/sampler.h"

#include <stdlib.h>
#include <string.h>

#define NOTE_TYPE 3
#define MAX_NOTE_BYTES 1024
#define MAX_ARGUMENTS 4

static const struct probe {
    const char *provider, *name;
    enum usdt_probe probe;
    unsigned least_arguments;
} probes[] = {
    {OTEL_PROVIDER, "alloc", PROBE_ALLOC, 3},      {OTEL_PROVIDER, "free", PROBE_FREE, 1},
    {SAMPLER_PROVIDER, "unfree", PROBE_UNFREE, 1}, {SAMPLER_PROVIDER, "missed", PROBE_MISSED, 1},
    {SAMPLER_PROVIDER, "claim", PROBE_CLAIM, 1},
};

struct note {
    uint64_t address, base, semaphore;
    char text[MAX_NOTE_BYTES]; // the provider, the name and the arguments, each with a terminator
};

static enum reg register_named(const char *name)
{
    static const char *const names[] = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp",
                                        "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15"};
    enum reg reg = 0;

    while (reg < REG_NONE && !g_str_equal(name, names[reg]))
        reg++;
    return reg;
}

// 8@%rdi, 8@-24(%rbp), 8@(%rax,%rcx,8), or a constant of any size: 4@$64
static bool read_argument(const char *text, struct operand *operand)
{
    g_auto(GStrv) parts = g_regex_split_simple("^(?:-?[1248]@\\$(-?\\d{1,9})|-?8@%(\\w+)|-?8@(-?"
                                               "\\d{0,9})\\(%(\\w+)(?:,%(\\w+),?([1248]?))?\\))$",
                                               text, G_REGEX_RAW, 0);
    enum {
        CONSTANT = 1,
        REGISTER,
        OFFSET,
        BASE,
        INDEX,
        SCALE
    };
    const char *part[SCALE + 1] = {"", "", "", "", "", "", ""};

    for (unsigned i = 0; i <= SCALE && parts[i]; i++)
        part[i] = parts[i];
    if (*part[CONSTANT]) {
        *operand = operand_constant((int32_t)strtol(part[CONSTANT], nullptr, 10));
        return true;
    }
    *operand = operand_register(register_named(*part[REGISTER] ? part[REGISTER] : part[BASE]));
    operand->loaded = !*part[REGISTER];
    operand->constant = (int32_t)strtol(part[OFFSET], nullptr, 10);
    operand->index = register_named(part[INDEX]);
    operand->scale = *part[SCALE] ? *part[SCALE] - '0' : *part[INDEX] != '\0';
    return operand->base != REG_NONE && (!*part[INDEX] || operand->index != REG_NONE);
}

// The note alone is not proof of an instruction's boundary.
static bool is_probe_point(struct planner *planner, uint64_t address)
{
    const GArray *code = planner_function(planner, address);
    struct instruction instruction;

    return decode(planner->decoder, address, &instruction) && instruction.op == OP_NOTHING &&
           instruction.next == address + 1 && (!code || decode_is_boundary(code, address));
}

static bool add_probe(struct planner *planner, const struct probe *probe, const struct note *note,
                      const char *arguments)
{
    struct site site = {
        .extra = operand_constant(LAYER_MALLOC), .layer = LAYER_MALLOC, .probe = probe->probe};
    struct operand *operands[MAX_ARGUMENTS] = {&site.subject, &site.size, &site.count, &site.extra};
    g_auto(GStrv) words = g_strsplit(arguments, " ", MAX_ARGUMENTS + 1);
    bool is_ours = planner->plan->is_sampler;
    unsigned wanted = probe->least_arguments + (is_ours && probe->probe == PROBE_ALLOC);
    GArray *sites = planner->plan->sites;
    unsigned count = sites->len;
    uint64_t semaphore = 0;

    for (unsigned i = 0; i < wanted; i++)
        if (!words[i] || !read_argument(words[i], operands[i]))
            return false;
    if (!is_probe_point(planner, note->address) ||
        (note->semaphore &&
         (!image_offset_of(planner->image, note->semaphore, &semaphore) || semaphore > UINT32_MAX)))
        return false;
    site.flags = is_ours ? SITE_OUR_SAMPLER : 0;
    g_autofree char *name = g_strdup_printf("%s:%s", probe->provider, probe->name);
    planner_add_site(planner, note->address, name, site);
    if (sites->len > count)
        g_array_index(sites, struct planned_site, count).semaphore = semaphore;
    return sites->len > count;
}

static GArray *read_notes(Image *image, bool is_sampler)
{
    GArray *notes = g_array_new(false, true, sizeof(struct note));
    GElf_Shdr header;
    Elf_Scn *section = image_section(image, ".note.stapsdt", &header);
    Elf_Data *data = section ? elf_getdata(section, nullptr) : nullptr;
    GElf_Nhdr entry;
    size_t name, body;

    for (size_t at = 0; data && notes->len < MAX_SITES_PER_FILE &&
                        (at = gelf_getnote(data, at, &entry, &name, &body));) {
        struct note note = {};
        // Three zeros stay, to end its strings.
        memcpy(&note, (char *)data->d_buf + body, MIN(entry.n_descsz, sizeof(note) - 3));
        if (entry.n_type == NOTE_TYPE && (g_str_equal(note.text, OTEL_PROVIDER) ||
                                          (is_sampler && g_str_equal(note.text, SAMPLER_PROVIDER))))
            g_array_append_val(notes, note);
    }
    return notes;
}

void plan_usdt(struct planner *planner)
{
    g_autoptr(GArray) notes = read_notes(planner->image, planner->plan->is_sampler);
    struct plan *plan = planner->plan;
    unsigned first = plan->sites->len, seen = 0;
    bool is_whole = true;

    array_each(struct note, note, notes) {
        const char *name = note->text + strlen(note->text) + 1;
        for (const struct probe *probe = probes; probe < probes + G_N_ELEMENTS(probes); probe++) {
            if (g_str_equal(note->text, probe->provider) && g_str_equal(name, probe->name)) {
                is_whole &= add_probe(planner, probe, note, name + strlen(name) + 1);
                seen |= 1U << probe->probe;
            }
        }
    }
    // With some of them missing, blocks would seem to leak. The allocator's own probes then serve.
    plan->has_samples = is_whole && (seen & 1U << PROBE_ALLOC) && (seen & 1U << PROBE_FREE);
    if (!plan->has_samples)
        g_array_set_size(plan->sites, first);
    plan->rule_flags |= plan->is_sampler ? RULE_ALLOCATOR : 0;
}
