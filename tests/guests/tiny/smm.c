/*
 * SMIs by IPI and by port 0xb2 reach the right CPU, and SMRAM shows only in
 * SMM or while the chipset holds it open. It takes a VGA to hide it: with
 * nothing else at its address, QEMU lets the RAM show through.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

/* SMIs have no vector; they are counted under one that is reserved. */
#define VECTOR_SMI 15

#define APM_CONTROL 0xb2
#define SMRAM_CLOSED 0x0a
#define SMRAM_OPEN 0x4a
#define SECRET_ADDRESS 0xa0000
#define SECRET 0x5ec00000

/* The firmware moves CPU 0's SMBASE, and leaves the others' as after reset. */
#define SMBASE_RESET 0x30000
#define SMBASE_FIRMWARE 0xa0000
/* Staggered: the handler, its mailbox and the saved state do not overlap. */
#define SMBASE(n) (0x40000 + (n) * PAGE_SIZE)

/* Offsets from SMBASE. */
#define ENTRY 0x8000
#define MAILBOX_SMBASE 0x8100
#define MAILBOX_COUNTER 0x8104
#define MAILBOX_SECRET 0x8108
#define SAVED_SMBASE 0xff00

static int smram_register;

static void install_handler(uintptr_t smbase, int cpu)
{
    const char *start, *end;

    asm(".pushsection .rodata; .code16\n"
        "1: addr32 mov %c2, %%eax\n"
        "mov %%eax, %%cs:%c3\n"
        "mov %%cs:%c4, %%eax\n"
        "mov %%eax, %%cs:%c5\n"
        "mov %%cs:%c6, %%eax\n"
        "lock incl (%%eax)\n"
        "rsm\n"
        "2: .code64; .popsection\n"
        "mov $1b, %0; mov $2b, %1"
        : "=r"(start), "=r"(end)
        : "i"(SECRET_ADDRESS), "i"(MAILBOX_SECRET), "i"(MAILBOX_SMBASE),
          "i"(SAVED_SMBASE), "i"(MAILBOX_COUNTER));
    copy(smbase + ENTRY, start, end - start);
    writel(smbase + MAILBOX_SMBASE, SMBASE(cpu));
    writel(smbase + MAILBOX_COUNTER,
           (uintptr_t)&cpus[cpu]->received[VECTOR_SMI]);
}

static void set_smram(uint8_t state)
{
    pci_write_byte(PCI_HOST_BRIDGE, smram_register, state);
}

static void send_smi(int cpu)
{
    apic_send(cpus[cpu]->apic_id, DELIVER_SMI);
    expect_interrupt(CPU_BIT(cpu), VECTOR_SMI);
}

static void relocate(uintptr_t unused)
{
    int n = this_cpu()->index;

    set_smram(SMRAM_OPEN);
    install_handler(n ? SMBASE_RESET : SMBASE_FIRMWARE, n);
    set_smram(SMRAM_CLOSED);
    install_handler(SMBASE(n), n);
    send_smi(n);
}

static void send_smis(uintptr_t unused)
{
    FOR_EACH_CPU(n) {
        send_smi(n);
    }
    apic_send(0, ICR_OTHERS | DELIVER_SMI);
    expect_interrupt(ALL_CPUS & ~CPU_BIT(this_cpu()->index), VECTOR_SMI);
}

/* Firmware counts on the SMI being over when the write returns. */
static void write_apm_port(uintptr_t unused)
{
    Cpu *cpu = this_cpu();
    int target = is_q35() ? cpu->index : 0;
    unsigned before = load(&cpu->received[VECTOR_SMI]);

    outb(APM_CONTROL, 0x55);
    if (target == cpu->index) {
        check_equal(load(&cpu->received[VECTOR_SMI]), before + 1);
    }
    expect_interrupt(CPU_BIT(target), VECTOR_SMI);
}

static void open_and_write(uintptr_t pair)
{
    set_smram(SMRAM_OPEN);
    writel(SECRET_ADDRESS, SECRET + pair);
}

static void read_and_close(uintptr_t pair)
{
    check_equal(readl(SECRET_ADDRESS), SECRET + pair);
    set_smram(SMRAM_CLOSED);
}

static void write_and_close(uintptr_t pair)
{
    open_and_write(pair);
    set_smram(SMRAM_CLOSED);
}

static void read_in_smm_only(uintptr_t pair)
{
    int n = this_cpu()->index;

    check(readl(SECRET_ADDRESS) != SECRET + pair);
    writel(SECRET_ADDRESS, 0);
    send_smi(n);
    check_equal(readl(SMBASE(n) + MAILBOX_SECRET), SECRET + pair);
    check(readl(SECRET_ADDRESS) != SECRET + pair);
}

void guest_main(void)
{
    smram_register = is_q35() ? 0x9d : 0x72;

    topic("relocating SMBASE");
    run_on_each(relocate, 0);
    topic("IPIs");
    run_on_each(send_smis, 0);
    topic("port 0xb2");
    run_on_each(write_apm_port, 0);
    topic("SMRAM");
    run_on_pairs(open_and_write, read_and_close);
    run_on_pairs(write_and_close, read_in_smm_only);
    expect_silence(VECTOR_SMI);
}
