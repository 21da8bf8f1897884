"""Builds libraries from assembly."""

import subprocess


def library(folder, source, *flags, name="library"):
    command = ["gcc", "-shared", "-nostdlib", *flags, "-x", "assembler", "-", "-o", folder / name]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / name


def function(name, body=""):
    return f""".globl {name}; .type {name}, @function
        {name}: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; {body}
        pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size {name}, .-{name}
    """
