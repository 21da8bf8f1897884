#include "profile/holders.h"

#include "base/scope.h"
#include "base/text.h"

void holders_merge(Census **sum, const Census *part)
{
    if (!part)
        return;
    g_autoptr(GPtrArray) grown = census_grown(part, TABLE_HOLDERS);

    if (!*sum) {
        *sum = census_new(&part->about);
        (*sum)->growth_seconds = part->growth_seconds;
        census_open_table(*sum, TABLE_HOLDERS);
    }
    pointers_each(struct census_row, holder, grown) {
        struct census_row *row = census_row(*sum, TABLE_HOLDERS, holder->kind, holder->name);
        row->type = text_keep((*sum)->names, holder->type);
        for (enum census_figure figure = 0; figure < FIGURE_COUNT; figure++)
            if (holder->of[figure] != UNMEASURED)
                census_add(row, figure, holder->of[figure]);
    }
    census_sort(*sum);
}

double holder_rate(const Census *holders, const struct census_row *holder)
{
    return 60 * (double)holder->of[OF_BYTES_GROWTH] / holders->growth_seconds;
}
