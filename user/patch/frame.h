// A signal frame from which a thread can take back its own state, if heapsnoop dies while it has
// borrowed the thread.
#pragma once

#include <stdint.h>
#include <sys/user.h>

#define FRAME_NOTE_SIZE 64

struct frame_place {
    uint64_t stack; // with this stack pointer, a `ret` leads to rt_sigreturn and so to the frame
    uint64_t note;  // FRAME_NOTE_SIZE bytes for the caller
};

// Writes it below the red zone of a thread that we have stopped, and not below `floor`. `sigreturn`
// is the address of code that makes that system call.
bool frame_write(int tid, int memory, const struct user_regs_struct *registers, uint64_t mask,
                 uint64_t sigreturn, uint64_t floor, struct frame_place *place);

// Has a system call that our stop has cut short made again, unless a signal handler is to run.
void frame_hide_interruption(struct user_regs_struct *registers);
