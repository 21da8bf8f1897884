/* One segment that is never written to. `memory` is SAMPLER_CODE_SIZE after its start. */
PHDRS {
    code PT_LOAD FILEHDR PHDRS FLAGS(5);
    unwinding PT_GNU_EH_FRAME;
}
SECTIONS {
    . = SIZEOF_HEADERS;
    .text : { *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.*) }
    .stapsdt.base : { *(.stapsdt.base) }
    .eh_frame_hdr : { *(.eh_frame_hdr) } :code :unwinding
    .eh_frame : { *(.eh_frame) } :code
    .data : { *(.data .data.* .bss .bss.* .got .got.*) }
    ASSERT(SIZEOF(.data) == 0, "the sampler can have no variables, and no relocations")
    . = 0x10000;
    HIDDEN(memory = .);
    /DISCARD/ : { *(.comment .note.GNU-stack .note.gnu.property) }
}
