// Runs scene.py, from the current folder, on the Python in its argument, and prints what a walk of
// its stack reads. The recording is a key file.
#include "tests/replay/machine.h"

#include "base/scope.h"
#include "plan/plan.h"
#include "unwind/table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

struct code_file {
    struct vm_area_struct mapping;
    struct file file;
    GArray *rows;
    uint8_t flags;
};

static GKeyFile *recording;
static GPtrArray *code_files;
static struct stopped_thread thread;
static int memory;

static void keep(const char *group, uint64_t address, const void *bytes, size_t length)
{
    g_autofree char *key = g_strdup_printf("%" PRIx64 "+%zu", address, length);
    g_autofree char *text = g_base64_encode(bytes, length);
    g_key_file_set_string(recording, group, key, text);
}

static bool machine_read(uint64_t address, void *buffer, size_t length)
{
    if (pread(memory, buffer, length, (off_t)address) != (ssize_t)length)
        return false;
    keep("memory", address, buffer, length);
    return true;
}

// Keeps the one row that the address needs, as a file of its own.
static bool machine_mapping(uint64_t address, struct vm_area_struct *mapping)
{
    pointers_each(struct code_file, code, code_files) {
        if (address < code->mapping.vm_start || address >= code->mapping.vm_end)
            continue;
        uint64_t offset = address - code->mapping.vm_start + code->mapping.vm_pgoff * PAGE_SIZE;
        struct unwind_rule rule = {};
        array_each(struct unwind_row, row, code->rows)
            rule = row->offset <= offset ? row->rule : rule;
        rule.flags |= code->flags;
        keep("rules", address, &rule, sizeof(rule));
        *mapping = code->mapping;
        return true;
    }
    return false;
}

static void machine_receive(const void *, size_t)
{
}

static void add_code_file(const char *path, struct vm_area_struct mapping)
{
    auto_fd fd = open(path, O_RDONLY);
    g_autoptr(Image) image = image_open(fd, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    struct plan *plan = plan_file(image, cfi, 0);
    struct code_file *code = g_new(struct code_file, 1);
    uint64_t start = g_array_index(image_code_ranges(image), struct range, 0).start;

    g_ptr_array_add(code_files, code);
    *code = (struct code_file){mapping,
                               {GUINT_TO_POINTER(code_files->len)},
                               unwind_table_build(image, cfi, plan->evaluators),
                               plan->rule_flags};
    code->mapping.vm_file = &code->file;
    array_each(struct unwind_row, row, code->rows)
        machine_add_row(code_files->len, *row);
    MAP_ENTRY(&files, &(__u64){code_files->len}, true)->rule_flags = code->flags;
    if (plan->interpreters.python.runtime) {
        thread.python = plan->interpreters.python;
        thread.python.runtime += mapping.vm_start - (start & -PAGE_SIZE);
        thread.python.code_dealloc += mapping.vm_start - (start & -PAGE_SIZE);
    }
    plan_free(plan);
}

static void add_code_files(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid), *text = nullptr;
    g_file_get_contents(path, &text, nullptr, nullptr);
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);

    for (char **line = lines, *rest; *line; line++) {
        if (!strstr(*line, " r-xp ") || !strchr(*line, '/'))
            continue;
        struct vm_area_struct mapping = {.vm_flags = VM_EXEC};
        mapping.vm_start = strtoul(*line, &rest, 16);
        mapping.vm_end = strtoul(rest + 1, &rest, 16);
        mapping.vm_pgoff = strtoul(rest + strlen(" r-xp "), nullptr, 16) / PAGE_SIZE;
        add_code_file(strchr(*line, '/'), mapping);
    }
}

int main(int count, char **arguments)
{
    char *command[] = {arguments[count - 1], "-c", "exec(open('scene.py', 'rb').read())", nullptr};
    char frames[4096] = "";
    struct user_regs_struct registers;
    int pid, input, output;

    if (!g_spawn_async_with_pipes(nullptr, command, (char *[]){nullptr}, G_SPAWN_DO_NOT_REAP_CHILD,
                                  nullptr, nullptr, &pid, &input, &output, nullptr, nullptr) ||
        read(output, frames, sizeof(frames) - 1) <= 0)
        return 1;
    g_usleep(G_USEC_PER_SEC / 2);
    ptrace(PTRACE_ATTACH, pid, 0, 0);
    waitpid(pid, nullptr, 0);
    ptrace(PTRACE_GETREGS, pid, 0, &registers);

    g_autofree char *path = g_strdup_printf("/proc/%d/mem", pid);
    memory = open(path, O_RDONLY);
    recording = g_key_file_new();
    code_files = g_ptr_array_new();
    thread =
        (struct stopped_thread){registers.rip, registers.rsp, registers.rbp, registers.fs_base, {}};
    machine_reset();
    add_code_files(pid);
    g_key_file_set_string(recording, "python", "frames", g_strchomp(frames));
    keep("thread", 0, &thread, sizeof(thread));
    machine_walk(&thread);
    kill(pid, SIGKILL);
    return fputs(g_key_file_to_data(recording, nullptr, nullptr), stdout) < 0;
}
