// The heap readers, on a real interpreter whose memory the input corrupts. That is a stopped child,
// which never runs again. HEAPSNOOP_FUZZ_HEAP is its command line, and it must stop itself.
#include "tests/fuzz/fuzz.h"

#include "census/pages.h"
#include "census/take.h"
#include "patch/space.h"

#include <signal.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum change {
    CHANGE_SET,
    CHANGE_ADD,
    CHANGE_FLIP_BIT,
    CHANGE_COPY,      // of any other word
    CHANGE_COPY_NEAR, // of one that is likely to be of the same kind
    CHANGE_LOOP,      // a pointer to about here
    CHANGE_COUNT,
};

// The input is a row of these.
struct corruption {
    uint32_t word;
    int16_t amount;
    uint8_t shift, change;
};

struct word {
    uint64_t address, value;
};

static int child, memory;
static GArray *words; // those that are not 0, in private memory

static void list_words(void)
{
    Pages *pages = pages_open(child, nullptr);
    uint64_t page[PAGE_BYTES / 8];

    words = g_array_new(false, false, sizeof(struct word));
    array_each(struct mapping, mapping, pages->mappings)
        for (uint64_t at = mapping->start; mapping->anonymous && at < mapping->end;
             at += PAGE_BYTES) {
            if (pages_state(pages, at) < PAGE_SHARED || !space_read(memory, at, page, PAGE_BYTES))
                continue;
            for (size_t i = 0; i < G_N_ELEMENTS(page); i++)
                if (page[i])
                    g_array_append_val(words, ((struct word){at + 8 * i, page[i]}));
        }
    pages_free(pages);
}

static void start_child(void)
{
    g_auto(GStrv) command = nullptr;
    int status;

    if (!g_shell_parse_argv(g_getenv("HEAPSNOOP_FUZZ_HEAP") ?: "", nullptr, &command, nullptr))
        g_error("HEAPSNOOP_FUZZ_HEAP must hold a command line");
    if (!(child = fork())) {
        // So that an input means the same each time.
        personality(ADDR_NO_RANDOMIZE);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvpe(command[0], command, (char *[]){"PYTHONHASHSEED=0", nullptr});
        _exit(1);
    }
    if (waitpid(child, &status, WUNTRACED) != child || !WIFSTOPPED(status))
        g_error("%s did not stop itself", command[0]);
    memory = space_open(child);
    list_words();
}

static const struct word *word_at(uint32_t index)
{
    return &g_array_index(words, struct word, index % words->len);
}

static uint64_t corrupted(const struct corruption *how)
{
    const struct word *word = word_at(how->word);
    uint64_t amount = (uint64_t)how->amount << how->shift % 64;

    switch (how->change % CHANGE_COUNT) {
    case CHANGE_SET:
        return amount;
    case CHANGE_ADD:
        return word->value + amount;
    case CHANGE_FLIP_BIT:
        return word->value ^ 1ULL << how->shift % 64;
    case CHANGE_COPY:
        return word_at((uint16_t)how->amount << 8 | how->shift)->value;
    case CHANGE_COPY_NEAR:
        return word_at(how->word + how->amount % 32)->value;
    default:
        return word->address + 8L * (how->amount % 8);
    }
}

static void apply(const uint8_t *data, size_t size, bool undoes)
{
    struct corruption how;

    for (size_t at = 0; at + sizeof(how) <= size; at += sizeof(how)) {
        memcpy(&how, data + at, sizeof(how));
        uint64_t value = undoes ? word_at(how.word)->value : corrupted(&how);
        space_write(memory, word_at(how.word)->address, &value, sizeof(value));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!child)
        start_child();
    apply(data, size, false);
    g_autoptr(Census) census = census_take(
        child, &(struct census_options){.holders = true, .shows_values = true}, nullptr);
    apply(data, size, true);
    g_assert(census && (size || census->tables[TABLE_TYPES]->len));
    return 0;
}
