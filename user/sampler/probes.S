// The USDT probes. Each is a function of its own, so it has one site and its arguments lie where
// the ABI puts them. The one-byte nop is emulated by every kernel, and rewritten by none.
#include "include/sampler.h"

.macro probe provider, name, arguments
    .text
    .globl probe_\name, \name\()_site
    .hidden probe_\name, \name\()_site
    .type probe_\name, @function
probe_\name:
    .cfi_startproc
\name\()_site:
    nop
    ret
    .cfi_endproc
    .size probe_\name, . - probe_\name

    .section .note.stapsdt, "", @note
    .balign 4
    .long 2f - 1f, 4f - 3f, 3
1:  .asciz "stapsdt"
2:  .balign 4
3:  .quad probe_\name, .Lbase, 0
    .asciz "\provider", "\name", "\arguments"
4:  .balign 4
.endm

    .section .stapsdt.base, "a"
.Lbase:
    .byte 0

probe OTEL_PROVIDER, alloc, "8@%rdi 8@%rsi 8@%rdx 8@%rcx"
probe OTEL_PROVIDER, free, "8@%rdi"
probe SAMPLER_PROVIDER, unfree, "8@%rdi"
probe SAMPLER_PROVIDER, missed, "8@%rdi"
probe SAMPLER_PROVIDER, claim, "8@%rdi"

    .section .note.GNU-stack, "", @progbits
