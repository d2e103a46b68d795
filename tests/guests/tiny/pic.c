/*
 * The 8259s interrupt whichever CPU has LINT0 open as ExtINT, and that CPU's
 * acknowledgement fetches the vector from them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define MASTER 0x20
#define SLAVE 0xa0
#define ELCR 0x4d0
#define COMMAND_EOI 0x20
#define COMMAND_READ_ISR 0x0b

#define IRQ_CASCADE 2
#define IRQ_MASTER 5
#define IRQ_SPURIOUS 7
#define IRQ_SLAVE 11
#define VECTOR(irq) (VECTOR_TEST + (irq))

static void init_8259(uint16_t port, int first_irq, int wiring, int open)
{
    outb(port, 0x11);
    outb(port + 1, VECTOR(first_irq));
    outb(port + 1, wiring);
    outb(port + 1, 0x01);
    outb(port + 1, ~open);
    outb(port, COMMAND_READ_ISR);
    outb(ELCR + first_irq / 8, 0);
}

static void end_interrupt(uint16_t port, int line)
{
    check_equal(inb(port), 1 << line);
    outb(port, COMMAND_EOI);
}

static void handle_master(void)
{
    end_interrupt(MASTER, IRQ_MASTER);
}

static void handle_slave(void)
{
    end_interrupt(SLAVE, IRQ_SLAVE - 8);
    end_interrupt(MASTER, IRQ_CASCADE);
}

/* An 8259 may answer so at any time, and wants no EOI for it. */
static void handle_spurious(void)
{
}

static void set_lint0(uintptr_t entry)
{
    apic_write(APIC_LINT0, entry);
}

static void raise_both(uintptr_t target)
{
    pulse_isa_irq(IRQ_MASTER);
    expect_interrupt(CPU_BIT(target), VECTOR(IRQ_MASTER));
    pulse_isa_irq(IRQ_SLAVE);
    expect_interrupt(CPU_BIT(target), VECTOR(IRQ_SLAVE));
}

void guest_main(void)
{
    set_handler(VECTOR(IRQ_MASTER), handle_master);
    set_handler(VECTOR(IRQ_SLAVE), handle_slave);
    set_handler(VECTOR(IRQ_SPURIOUS), handle_spurious);
    init_8259(MASTER, 0, 1 << IRQ_CASCADE, 1 << IRQ_CASCADE | 1 << IRQ_MASTER);
    init_8259(SLAVE, 8, IRQ_CASCADE, 1 << (IRQ_SLAVE - 8));

    FOR_EACH_CPU(n) {
        topic("CPU %d opens LINT0 with a request waiting", n);
        pulse_isa_irq(IRQ_MASTER);
        expect_silence(VECTOR(IRQ_MASTER));
        run_on(n, set_lint0, DELIVER_EXTINT);
        expect_interrupt(CPU_BIT(n), VECTOR(IRQ_MASTER));

        topic("CPU %d takes requests that each CPU raises", n);
        run_on_each(raise_both, n);
        run_on(n, set_lint0, DELIVER_EXTINT | MASKED);
    }
    expect_silence(VECTOR(IRQ_MASTER));
    expect_silence(VECTOR(IRQ_SLAVE));
}
