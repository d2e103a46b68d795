/*
 * Any CPU can use a virtqueue and have its MSI-X vector sent to any CPU; a
 * masked vector stays pending. The device is virtio-rng, by its legacy ports.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define CAPABILITY_MSIX 0x11
#define MSIX_CONTROL_HIGH 3
#define MSIX_ENABLE 0x80
#define MSIX_TABLE 4
#define MSIX_PENDING 8
#define ENTRY_DATA 8
#define ENTRY_MASK 12

#define VIRTIO_QUEUE_PAGE 8
#define VIRTIO_QUEUE_SIZE 12
#define VIRTIO_QUEUE_NOTIFY 16
#define VIRTIO_STATUS 18
#define VIRTIO_QUEUE_VECTOR 22
#define STATUS_DRIVER 3
#define STATUS_DRIVER_OK 7
#define DESCRIPTOR_WRITE 2
#define MAX_QUEUE_SIZE 1024

typedef struct Descriptor {
    uint64_t address;
    uint32_t size;
    uint16_t flags, next;
} Descriptor;

typedef struct Ring {
    uint16_t flags, index;
} Ring;

/* The device sets the size, so the rings are placed in this at run time. */
static Descriptor queue[2 * MAX_QUEUE_SIZE] PAGE_ALIGNED;
static Ring *available, *used;
static uint64_t entropy PAGE_ALIGNED;
static uint16_t port;
static uintptr_t entry, pending;

/* Every slot of the available ring names descriptor 0. */
static void request(void)
{
    entropy = 0;
    store(&available->index, available->index + 1);
    outw(port + VIRTIO_QUEUE_NOTIFY, 0);
}

static void handle_completion(void)
{
    check_equal(load(&used->index), available->index);
    check(entropy != 0);
    apic_write(APIC_EOI, 0);
}

static void test_destinations(uintptr_t unused)
{
    FOR_EACH_CPU(n) {
        writel(entry + ENTRY_MASK, 1);
        request();
        wait_until(readl(pending) & 1);
        expect_interrupt(0, VECTOR_TEST);

        writeq(entry, MSI_ADDRESS(cpus[n]->apic_id));
        writel(entry + ENTRY_DATA, VECTOR_TEST);
        writel(entry + ENTRY_MASK, 0);
        expect_interrupt(CPU_BIT(n), VECTOR_TEST);
        check_equal(readl(pending), 0);

        request();
        expect_interrupt(CPU_BIT(n), VECTOR_TEST);
    }
}

/* The register holds a BAR's number and an offset into it. */
static uintptr_t locate(int slot, int reg)
{
    uint32_t where = pci_read(slot, reg);

    return pci_bar(slot, where & 7) + (where & ~7);
}

static void place_rings(size_t size)
{
    uintptr_t end;

    check(size <= MAX_QUEUE_SIZE);
    available = (Ring *)&queue[size];
    end = (uintptr_t)(available + 1) + (size + 1) * sizeof(uint16_t);
    used = (Ring *)((end + PAGE_SIZE - 1) & -PAGE_SIZE);
}

static void set_up(uintptr_t unused)
{
    int slot = pci_open(0x1af4, 0x1005);
    int capability = pci_capability(slot, CAPABILITY_MSIX);

    port = pci_bar(slot, 0);
    entry = locate(slot, capability + MSIX_TABLE);
    pending = locate(slot, capability + MSIX_PENDING);
    pci_write_byte(slot, capability + MSIX_CONTROL_HIGH, MSIX_ENABLE);

    queue[0].address = (uintptr_t)&entropy;
    queue[0].size = sizeof(entropy);
    queue[0].flags = DESCRIPTOR_WRITE;
    outb(port + VIRTIO_STATUS, STATUS_DRIVER);
    place_rings(inw(port + VIRTIO_QUEUE_SIZE));
    outl(port + VIRTIO_QUEUE_PAGE, (uintptr_t)queue / PAGE_SIZE);
    outw(port + VIRTIO_QUEUE_VECTOR, 0);
    outb(port + VIRTIO_STATUS, STATUS_DRIVER_OK);
}

void guest_main(void)
{
    set_handler(VECTOR_TEST, handle_completion);
    run_on(cpu_count - 1, set_up, 0);
    run_on_each(test_destinations, 0);
    expect_silence(VECTOR_TEST);
}
