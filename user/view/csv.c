#include "view/csv.h"

#include "base/scope.h"
#include "view/words.h"

#include <math.h>
#include <string.h>

// A spreadsheet would run a name that starts like a formula.
void csv_put_text(FILE *out, const char *text)
{
    g_autoptr(GString) cell = g_string_new(text);

    if (cell->len && strchr("=+-@", cell->str[0]))
        g_string_prepend_c(cell, '\'');
    bool is_quoted = strpbrk(cell->str, ",\";");
    g_string_replace(cell, "\"", "\"\"", 0);
    fprintf(out, is_quoted ? ",\"%s\"" : ",%s", cell->str);
}

void csv_put_number(FILE *out, bool is_known, double number)
{
    fputc(',', out);
    // Integers are printed several times faster.
    if (is_known && fabs(number) < 0x1p63)
        fprintf(out, "%lld", llrint(number));
    else if (is_known)
        fprintf(out, "%.0f", number);
}

void csv_put_amount(FILE *out, const struct amount *amount)
{
    csv_put_number(out, amount, amount ? amount->value : 0);
    csv_put_number(out, amount && amount->estimated, amount ? floor(amount_low(*amount)) : 0);
    csv_put_number(out, amount && amount->estimated, amount ? ceil(amount_high(*amount)) : 0);
}

void csv_put_layers(FILE *out, uint32_t layers)
{
    g_autofree const char **names = words_layers(layers);
    g_autofree char *text = g_strjoinv(" ", (char **)names);
    csv_put_text(out, text);
}

char *csv_caveats(const Profile *profile, const struct process *process)
{
    GString *text = g_string_new(",");

    for (enum loss loss = 1; loss < LOSS_COUNT; loss++) {
        double count = process->lost[loss].value + profile->lost[loss].value;
        if (count > 0)
            g_string_append_printf(text, "%s%s=%.0f", text->len > 1 ? " " : "", loss_name(loss),
                                   count);
    }
    g_string_append_c(text, ',');
    size_t start = text->len;
    const GArray *lists[] = {profile->notices, process->notices};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        array_each(struct notice, notice, lists[i])
            g_string_append_printf(text, "%s%s", text->len > start ? " " : "", notice->code);
    return g_string_free(text, false);
}
