#include "view/terminal.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <sys/ioctl.h>
#include <term.h>
#include <unistd.h>

#define ESCAPE_DELAY_MS 25

bool terminal_is_capable(void)
{
    int problem;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) ||
        setupterm(nullptr, STDOUT_FILENO, &problem) != OK)
        return false;
    bool can_move = cursor_address;
    del_curterm(cur_term);
    return can_move;
}

bool terminal_is_ours(void)
{
    int foreground = tcgetpgrp(STDIN_FILENO);
    return foreground < 0 || foreground == getpgrp();
}

static void open_screen(void)
{
    initscr();
    cbreak();
    noecho();
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
}

void terminal_release(void)
{
    if (stdscr && !isendwin())
        endwin();
}

void terminal_resize(void)
{
    struct winsize size;

    if (!stdscr || !terminal_is_ours())
        return;
    if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
        resizeterm(size.ws_row, size.ws_col);
    clearok(curscr, true);
}

void terminal_draw(struct top *top)
{
    static const attr_t attributes[] = {[STYLE_HEADING] = A_REVERSE, [STYLE_SELECTED] = A_BOLD};

    if (!stdscr)
        open_screen();
    else if (isendwin())
        terminal_resize();
    g_autoptr(GByteArray) styles = g_byte_array_new();
    g_autoptr(GPtrArray) rows = top_layout(top, COLS, LINES, styles);

    erase();
    for (unsigned y = 0; y < rows->len; y++) {
        attr_set(attributes[styles->data[y]], 0, nullptr);
        mvaddstr((int)y, 0, rows->pdata[y]);
    }
    refresh();
}

int terminal_key(void)
{
    static const int keys[][2] = {
        {KEY_UP, TOP_KEY_UP},           {KEY_DOWN, TOP_KEY_DOWN},   {KEY_PPAGE, TOP_KEY_PAGE_UP},
        {KEY_NPAGE, TOP_KEY_PAGE_DOWN}, {KEY_HOME, TOP_KEY_HOME},   {KEY_END, TOP_KEY_END},
        {KEY_ENTER, TOP_KEY_ENTER},     {KEY_LEFT, TOP_KEY_ESCAPE}, {KEY_BACKSPACE, TOP_KEY_ERASE},
    };
    wint_t key;

    for (int kind; (kind = get_wch(&key)) != ERR;) {
        if (kind == OK)
            return key == '\b' ? TOP_KEY_ERASE : (int)key;
        for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
            if (keys[i][0] == (int)key)
                return keys[i][1];
    }
    return 0;
}
