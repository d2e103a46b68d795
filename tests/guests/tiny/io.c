/*
 * PIO and MMIO from every CPU: each size, unaligned, string forms, and holes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

/* pc-testdev: four bytes behind each port, and 64 KiB behind MMIO. */
#define PORT_WIDE 0xe0
#define PORT_BYTEWISE 0xe8
#define MMIO 0xff000000ul
/* The ISA DMA page registers, which unlike those take unaligned accesses. */
#define PORT_ODD 0x81
#define PORT_UNASSIGNED 0x2100
#define FW_CFG_SELECT 0x510
#define FW_CFG_DATA 0x511

#define STRING_SIZE 64
#define PATTERN 0x8877665544332211ull

static uintptr_t edu;
/* Used across the boundary between its pages. */
static uint8_t buffer[2 * PAGE_SIZE] PAGE_ALIGNED;
#define STRADDLE (buffer + PAGE_SIZE - STRING_SIZE / 2 - 1)

static void test_port(uint16_t port)
{
    outl(port, 0x44332211);
    check_equal(inl(port), 0x44332211);
    for (int i = 0; i < 4; i++) {
        check_equal(inb(port + i), 0x11 * (i + 1));
    }
    outb(port + 3, 0xaa);
    outw(port, 0xbbcc);
    check_equal(inw(port), 0xbbcc);
    check_equal(inw(port + 2), 0xaa33);
}

static void test_ports(uintptr_t unused)
{
    test_port(PORT_WIDE);
    test_port(PORT_BYTEWISE);

    outw(PORT_ODD, 0x1234 + this_cpu()->index);
    check_equal(inb(PORT_ODD + 1), 0x12);
    check_equal(inw(PORT_ODD), 0x1234 + this_cpu()->index);

    outl(PORT_UNASSIGNED, 0);
    check_equal(inb(PORT_UNASSIGNED), 0xff);
    check_equal(inw(PORT_UNASSIGNED), 0xffff);
    check_equal(inl(PORT_UNASSIGNED), 0xffffffff);
}

/* Each store must change its own bytes, and none beside them. */
static void test_mmio_at(uintptr_t address)
{
    writeb(address - 1, 0x5a);
    writeb(address + 8, 0xa5);
    writeq(address, PATTERN);
    check_equal(readb(address), (uint8_t)PATTERN);
    check_equal(readw(address), (uint16_t)PATTERN);
    check_equal(readl(address), (uint32_t)PATTERN);
    writel(address, 0xcccccccc);
    writew(address, 0xbbbb);
    writeb(address, 0xaa);
    check_equal(readq(address), 0x88776655ccccbbaa);
    check_equal(readb(address - 1), 0x5a);
    check_equal(readb(address + 8), 0xa5);
}

static void test_mmio(uintptr_t unused)
{
    uintptr_t boundary = MMIO + (1 + this_cpu()->index % 15) * PAGE_SIZE;

    for (int offset = -9; offset <= 1; offset++) {
        test_mmio_at(boundary + offset);
    }

    writel(boundary, 40);
    asm volatile("lock addl $2, (%0)" : : "r"(boundary) : "memory");
    check_equal(readl(boundary), 42);

    /* edu would ignore the upper half, if the access came in two. */
    writeq(edu + EDU_DMA_SOURCE, PATTERN + this_cpu()->index);
    check_equal(readq(edu + EDU_DMA_SOURCE), PATTERN + this_cpu()->index);

    writeq(PCI_FREE_ADDRESS, PATTERN);
    check_equal(readq(PCI_FREE_ADDRESS), 0);
}

/* Runs "rep INSTRUCTION" over STRING_SIZE bytes. */
#define REPEAT(instruction, size, to, from, port) do {                       \
        uintptr_t di = (uintptr_t)(to), si = (uintptr_t)(from);              \
        size_t count = STRING_SIZE / (size);                                 \
        asm volatile("rep " instruction : "+D"(di), "+S"(si), "+c"(count)    \
                     : "d"(port), "a"(PATTERN) : "memory");                  \
    } while (0)

static void fill_straddle(int seed)
{
    for (int i = 0; i < STRING_SIZE; i++) {
        STRADDLE[i] = seed + i;
    }
}

static void write_strings(uintptr_t seed)
{
    fill_straddle(seed);
    REPEAT("movsb", 1, MMIO, STRADDLE, 0);
    REPEAT("movsl", 4, MMIO + STRING_SIZE + 1, MMIO, 0);
    REPEAT("stosq", 8, MMIO, 0, 0);
    REPEAT("outsl", 4, 0, STRADDLE, PORT_WIDE);
    fill_straddle(0);
}

static void read_strings(uintptr_t seed)
{
    REPEAT("movsw", 2, STRADDLE, MMIO + STRING_SIZE + 1, 0);
    for (int i = 0; i < STRING_SIZE; i++) {
        check_equal(STRADDLE[i], (uint8_t)(seed + i));
    }
    check_equal(readq(MMIO + STRING_SIZE - 8), PATTERN);

    /* The port keeps the last four bytes that were sent. */
    REPEAT("insl", 4, STRADDLE, 0, PORT_WIDE);
    for (int i = 0; i < STRING_SIZE; i++) {
        check_equal(STRADDLE[i], (uint8_t)(seed + STRING_SIZE - 4 + i % 4));
    }
}

/* Each read moves the device on, so none may be repeated or left out. */
static void test_stream(uintptr_t unused)
{
    outw(FW_CFG_SELECT, 0);
    REPEAT("insb", 1, buffer + PAGE_SIZE - 2, 0, FW_CFG_DATA);
    for (int i = 0; i < 5; i++) {
        check_equal(buffer[PAGE_SIZE - 2 + i], "QEMU"[i]);
    }
}

/* Replies must find their own vCPU. */
static void use_own_word(uintptr_t unused)
{
    uintptr_t address = MMIO + 8 * this_cpu()->index;
    uint32_t value = rdtsc();

    writel(address, value);
    check_equal(readl(address), value);
}

void guest_main(void)
{
    edu = pci_bar(edu_open(), 0);

    topic("ports");
    run_on_each(test_ports, 0);
    topic("MMIO");
    run_on_each(test_mmio, 0);
    topic("string instructions");
    run_on_pairs(write_strings, read_strings);
    run_on_each(test_stream, 0);
    topic("all CPUs at once");
    contend(use_own_word, 0);
}
