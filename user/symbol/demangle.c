#include "symbol/demangle.h"

#include "base/clock.h"

#define HAVE_DECL_BASENAME 1
#include <glib.h>
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

// libiberty refuses longer C++ symbols. It stops at the parameters, so a cut there does no harm.
#define MAX_CXX_SYMBOL (DEMANGLE_RECURSION_LIMIT / 2)
#define MOST_CPU (50 * MILLISECOND)
#define MOST_OVERRUNS 8
#define OVERRUN_SIGNAL SIGVTALRM
#define GLIBC_INTERNAL "__GI_"

// A bare number is not among them, since Go's names end in those.
#define SUFFIXES                                                                                   \
    "(\\.(cold|localalias)(\\.\\d+)?|"                                                             \
    "\\.(part|isra|constprop|lto_priv|llvm|__uniq|__part|specialized)\\.\\d+)+$"

enum outcome {
    OUTCOME_REFUSED,
    OUTCOME_DONE,
    OUTCOME_OVERRUN,
};

// Back-references let a short symbol stand for exponentially much text, or for as much work with
// no text at all. libiberty has no way to be stopped but a jump, and holds no state across calls.
struct attempt {
    sigjmp_buf escape;
    enum outcome outcome;
    size_t length;
    char text[MAX_NAME];
};

static thread_local struct attempt *volatile under_way;

G_NORETURN static void escape(struct attempt *attempt, enum outcome outcome)
{
    attempt->outcome = outcome;
    siglongjmp(attempt->escape, 1);
}

static void on_overrun(int)
{
    if (under_way)
        escape(under_way, OUTCOME_OVERRUN);
}

static void on_text(const char *text, size_t length, void *data)
{
    struct attempt *attempt = data;
    size_t fitting = MIN(length, MAX_NAME - attempt->length);

    memcpy(attempt->text + attempt->length, text, fitting);
    attempt->length += fitting;
    if (fitting < length)
        escape(attempt, OUTCOME_DONE);
}

// Rust goes first, since its older symbols are valid C++ too.
static bool try_languages(struct attempt *attempt, const char *symbol)
{
    char head[MAX_CXX_SYMBOL + 1];

    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, on_text, attempt))
        return true;
    attempt->length = 0;
    g_strlcpy(head, symbol, sizeof(head));
    return cplus_demangle_v3_callback(head, DMGL_NO_OPTS, on_text, attempt);
}

static enum outcome run_until_escape(struct attempt *attempt, const char *symbol)
{
    if (!sigsetjmp(attempt->escape, false)) {
        under_way = attempt;
        attempt->outcome = try_languages(attempt, symbol) ? OUTCOME_DONE : OUTCOME_REFUSED;
    }
    under_way = nullptr;
    return attempt->outcome;
}

static enum outcome run_timed(struct attempt *attempt, const char *symbol)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = OVERRUN_SIGNAL};
    sigset_t signals;
    timer_t timer;

    event._sigev_un._tid = gettid();
    sigemptyset(&signals);
    sigaddset(&signals, OVERRUN_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer))
        return OUTCOME_REFUSED;
    timer_settime(timer, 0, &(struct itimerspec){{0, MOST_CPU}, {0, MOST_CPU}}, nullptr);
    enum outcome outcome = run_until_escape(attempt, symbol);
    timer_delete(timer);
    return outcome;
}

static void *set_up(void *)
{
    struct sigaction action = {.sa_handler = on_overrun, .sa_flags = SA_NODEFER | SA_RESTART};
    sigaction(OVERRUN_SIGNAL, &action, nullptr);
    return g_regex_new(SUFFIXES, G_REGEX_RAW, 0, nullptr);
}

bool demangle_applies(const char *symbol)
{
    return symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R');
}

char *demangle(const char *symbol, unsigned *overruns)
{
    static GOnce once = G_ONCE_INIT;
    const GRegex *suffixes = g_once(&once, set_up, nullptr);
    const char *start =
        symbol + (g_str_has_prefix(symbol, GLIBC_INTERNAL) ? strlen(GLIBC_INTERNAL) : 0);
    g_autofree char *name = g_strndup(start, strnlen(start, MAX_NAME));
    g_autoptr(GMatchInfo) match = nullptr;
    int suffix;

    if (strchr(name, '.') && g_regex_match(suffixes, name, 0, &match) &&
        g_match_info_fetch_pos(match, 0, &suffix, nullptr) && suffix)
        name[suffix] = '\0';
    if (!demangle_applies(name) || *overruns >= MOST_OVERRUNS)
        return g_steal_pointer(&name);

    g_autofree struct attempt *attempt = g_new(struct attempt, 1);
    attempt->length = 0;
    enum outcome outcome = run_timed(attempt, name);
    *overruns += outcome == OUTCOME_OVERRUN;
    return outcome == OUTCOME_DONE && attempt->length ? g_strndup(attempt->text, attempt->length)
                                                      : g_steal_pointer(&name);
}
