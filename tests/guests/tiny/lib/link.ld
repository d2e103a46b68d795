/*
 * One segment at 1 MiB, which the multiboot header describes by itself.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
ENTRY(start)
PHDRS { all PT_LOAD; }
SECTIONS {
    . = 1M;
    .text : { *(.multiboot) *(.text*) *(.rodata*) } :all
    .data ALIGN(4K) : { *(.data*) image_end = .; }
    .bss ALIGN(4K) : { *(.bss*) *(COMMON) . = ALIGN(4K); bss_end = .; }
    /* The loader leaves this alone, so that each CPU touches its own first. */
    .private (NOLOAD) : { *(.private) }
    /DISCARD/ : { *(.note*) *(.eh_frame*) *(.comment) }
}
