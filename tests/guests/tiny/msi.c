/*
 * A device's MSI reaches any CPU, and what it wrote by DMA is there by then.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define CAPABILITY_MSI 0x05
#define MSI_CONTROL 2
#define MSI_ADDRESS_LOW 4
#define MSI_DATA 12
#define MSI_ADDRESS_LOGICAL 4

#define EDU_BUFFER 0x40000
#define EDU_DMA_RUN 1
#define EDU_DMA_TO_RAM 2
#define EDU_DMA_INTERRUPT 4

/* Each transfer straddles two pages. */
#define DMA_OFFSET (PAGE_SIZE - 1000)
#define DMA_SIZE 2000

static int slot, capability;
static uintptr_t edu;
static uint8_t source[2 * PAGE_SIZE] PAGE_ALIGNED;
static uint8_t sink[2 * PAGE_SIZE] PAGE_ALIGNED;

static void route(uint32_t address, uint32_t data)
{
    pci_write(slot, capability + MSI_ADDRESS_LOW, address);
    pci_write(slot, capability + MSI_DATA, data);
}

static void raise(uint32_t address, uint32_t data)
{
    route(address, data);
    writel(edu + EDU_RAISE, 1);
}

static void test_destinations(uintptr_t unused)
{
    FOR_EACH_CPU(n) {
        raise(MSI_ADDRESS(cpus[n]->apic_id), VECTOR_TEST);
        expect_interrupt(CPU_BIT(n), VECTOR_TEST);
        raise(MSI_ADDRESS(cpus[n]->apic_id), DELIVER_NMI);
        expect_interrupt(CPU_BIT(n), VECTOR_NMI);
    }
    raise(MSI_ADDRESS(0xff), VECTOR_TEST);
    expect_interrupt(ALL_CPUS, VECTOR_TEST);
}

static void set_group(uintptr_t group)
{
    apic_write(APIC_LDR, group << 24);
}

static void raise_group(uintptr_t group)
{
    raise(MSI_ADDRESS(group) | MSI_ADDRESS_LOGICAL,
          DELIVER_LOWEST | VECTOR_TEST);
}

static void dma(uintptr_t from, uintptr_t to, uint64_t direction)
{
    writeq(edu + EDU_DMA_SOURCE, from);
    writeq(edu + EDU_DMA_DESTINATION, to);
    writeq(edu + EDU_DMA_COUNT, DMA_SIZE);
    writeq(edu + EDU_DMA_COMMAND, EDU_DMA_RUN | EDU_DMA_INTERRUPT | direction);
    expect_interrupt(ALL_CPUS, VECTOR_TEST);
}

static void check_sink(uintptr_t filled)
{
    for (size_t i = 0; i < sizeof(sink); i++) {
        check_equal(sink[i],
                    filled && i - DMA_OFFSET < DMA_SIZE ? source[i] : 0);
    }
}

static void handle_dma_done(void)
{
    check_sink(true);
    apic_write(APIC_EOI, 0);
}

static void test_dma(uintptr_t unused)
{
    for (size_t i = 0; i < sizeof(source); i++) {
        source[i] = i % 251 + 1;
    }
    route(MSI_ADDRESS(0xff), VECTOR_TEST);
    dma((uintptr_t)source + DMA_OFFSET, EDU_BUFFER, 0);
    set_handler(VECTOR_TEST, handle_dma_done);
    dma(EDU_BUFFER, (uintptr_t)sink + DMA_OFFSET, EDU_DMA_TO_RAM);
}

void guest_main(void)
{
    slot = edu_open();
    edu = pci_bar(slot, 0);
    capability = pci_capability(slot, CAPABILITY_MSI);
    pci_write_byte(slot, capability + MSI_CONTROL, 1);

    topic("physical destinations");
    run_on_each(test_destinations, 0);

    topic("a logical destination that has just been taken");
    FOR_EACH_CPU(target) {
        FOR_EACH_CPU(sender) {
            run_in_turn(target, set_group, sender, raise_group, 1);
            expect_interrupt(CPU_BIT(target), VECTOR_TEST);
            run_on(target, set_group, 0);
        }
    }

    topic("DMA into pages of which every CPU has a copy");
    run_on_all(check_sink, false);
    run_on(cpu_count - 1, test_dma, 0);

    expect_silence(VECTOR_TEST);
    expect_silence(VECTOR_NMI);
}
