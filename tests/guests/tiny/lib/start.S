/*
 * From the multiboot loader or a start-up IPI to C in long mode, and the
 * interrupt entries.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "layout.h"

#define MULTIBOOT_MAGIC 0x1badb002
/* With the addresses in the header, the loader does not mind a 64-bit ELF. */
#define MULTIBOOT_HAS_ADDRESSES 0x10000

/* Accessed and dirty bits are preset, so that a page walk writes nothing. */
#define TABLE_ENTRY 0x23
#define LARGE_PAGE_ENTRY 0xe3

    .section .multiboot, "a"
header:
    .long MULTIBOOT_MAGIC, MULTIBOOT_HAS_ADDRESSES
    .long -(MULTIBOOT_MAGIC + MULTIBOOT_HAS_ADDRESSES)
    .long header, header, image_end, bss_end, start

    .text
    .code16
    .globl trampoline, trampoline_end
trampoline:
    lgdtl %cs:gdt_pointer - trampoline
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $SELECTOR_CODE32, $start
gdt_pointer:
    .word gdt_end - gdt - 1
    .long gdt
trampoline_end:

    .balign 8
gdt:
    .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff, 0x00af9b000000ffff
gdt_end:

    .code32
    .globl start
start:
    cld
    lgdt %cs:gdt_pointer
    mov $SELECTOR_DATA, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss

    mov $1, %eax
    cpuid
    shr $24, %ebx
    cmp $MAX_CPUS, %ebx
    jae .
    imul $PRIVATE_SIZE, %ebx, %ebp
    add $private, %ebp
    lea PRIVATE_SIZE(%ebp), %esp

    /*
     * Map 4 GiB one to one. KVM reports page walks as writes, so shared
     * tables would cross nodes on every TLB miss and drown out each topic.
     */
    mov %ebp, %edi
    mov $PAGE_TABLES_SIZE / 4, %ecx
    xor %eax, %eax
    rep stosl
    lea PAGE_SIZE + TABLE_ENTRY(%ebp), %eax
    mov %eax, (%ebp)
1:  add $PAGE_SIZE, %eax
    mov %eax, PAGE_SIZE(%ebp, %ecx, 8)
    inc %ecx
    cmp $4, %ecx
    jb 1b
    lea 2 * PAGE_SIZE(%ebp), %edi
    mov $LARGE_PAGE_ENTRY, %eax
2:  mov %eax, (%edi)
    add $8, %edi
    add $0x200000, %eax
    jnc 2b

    mov %ebp, %cr3
    mov $0x20, %eax             /* PAE */
    mov %eax, %cr4
    mov $0xc0000080, %ecx       /* EFER */
    rdmsr
    or $0x100, %eax             /* LME */
    wrmsr
    mov $0x80000011, %eax       /* PG, ET, PE */
    mov %eax, %cr0
    ljmp $SELECTOR_CODE64, $3f

    .code64
3:  mov %esp, %esp
    mov %ebx, %edi
    call cpu_start

    .balign INTERRUPT_STUB_SIZE
    .globl interrupt_stubs
interrupt_stubs:
    vector = 0
    .rept 256
    /* These exceptions push an error code; give the others one too. */
    .if !(vector == 8 || (vector >= 10 && vector <= 14) || vector == 17)
    push $0
    .endif
    push $vector
    jmp interrupt_entry
    .balign INTERRUPT_STUB_SIZE
    vector = vector + 1
    .endr

interrupt_entry:
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    cld
    mov 9 * 8(%rsp), %rdi
    mov 11 * 8(%rsp), %rsi
    call interrupt_dispatch
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    add $16, %rsp
    iretq

    .section .private, "aw", @nobits
    .balign PAGE_SIZE
private:
    .skip MAX_CPUS * PRIVATE_SIZE
