// A stack in brief, on a few lines.
#include "view/lines.h"

#include "base/text.h"
#include "view/frames.h"

#include <string.h>

#define ELLIPSIS "..."

// The frames, then where the stack was cut. It stops once lines of `width` are sure to be overfull.
static GPtrArray *stack_pieces(const struct backtrace *backtrace, unsigned first, int width,
                               int most)
{
    GPtrArray *pieces = lines_new();
    int room = width * most;

    for (unsigned i = first, alike; i < backtrace->depth && room >= 0; i += alike) {
        g_autofree char *frame = frame_in_brief(backtrace->frames[i]);
        alike = frames_alike(backtrace, i);
        unsigned nameless = frames_nameless(backtrace, i);
        if (nameless > alike)
            lines_add(pieces, "%s%s and %u more", i > first ? "< " : "", frame, nameless - 1);
        else if (alike > 1)
            lines_add(pieces, "%s%s x%u", i > first ? "< " : "", frame, alike);
        else
            lines_add(pieces, "%s%s", i > first ? "< " : "", frame);
        alike = MAX(alike, nameless);
        room -= MIN(text_width(frame), width);
    }
    if (backtrace->cut)
        g_ptr_array_add(pieces, frames_cut(backtrace));
    return pieces;
}

// A frame that is too long loses its start, since its end has the function's own name and its line.
static void add_line(GPtrArray *lines, const char *figures, bool is_first, const char *text,
                     int room)
{
    int excess = text_width(text) - room;
    const char *lead = excess <= 0 ? "" : is_first ? ELLIPSIS : "< " ELLIPSIS;
    g_autofree char *dropped = g_strchomp(text_fit(text, MAX(excess, 0) + text_width(lead)));

    lines_add(lines, "%-*s%s%s", text_width(figures), is_first ? figures : "", lead,
              text + strlen(dropped));
}

// Lines break between frames, so that a function stays with its file.
void lines_stack(GPtrArray *lines, const char *figures, const struct backtrace *backtrace,
                 unsigned first, int room, int most)
{
    int lines_left = most;
    g_autoptr(GPtrArray) pieces = stack_pieces(backtrace, first, room, most);
    g_autoptr(GString) line = g_string_new(nullptr);

    for (unsigned i = 0; i < pieces->len; i++) {
        const char *piece = pieces->pdata[i];
        int reserve = lines_left == 1 && i + 1 < pieces->len ? text_width(" " ELLIPSIS) : 0;
        if (line->len && text_width(line->str) + 1 + text_width(piece) + reserve > room) {
            if (!--lines_left) {
                g_string_append(line, " " ELLIPSIS);
                break;
            }
            add_line(lines, figures, lines_left + 1 == most, line->str, room);
            g_string_truncate(line, 0);
        }
        g_string_append_printf(line, "%s%s", line->len ? " " : "", piece);
    }
    add_line(lines, figures, MAX(lines_left, 1) == most, line->str, room);
}

void lines_code(GPtrArray *lines, const char *figures, const char *text, int room)
{
    add_line(lines, figures, true, text, room);
}
