/*
 * When one CPU has changed the memory map, any other sees the new one at once:
 * PAM, a BAR with RAM behind it, and an option ROM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define PAM_SEGMENT 0xd0000
#define PAM_PCI 0
#define PAM_READ_ONLY 1
#define PAM_RAM 3
#define ROM_SIGNATURE 0xaa55
#define ROM_BLOCK 512
#define STAMP 0x5354414d50000000ull
#define CHANGING_TICKS 300000000

static bool changes_are_over;
static int pam_register, display;
static uintptr_t bar_addresses[2], rom_address;

static void set_pam(int mode)
{
    pci_write_byte(PCI_HOST_BRIDGE, pam_register, mode);
}

static void stamp_and_protect(uintptr_t pair)
{
    set_pam(PAM_RAM);
    writeq(PAM_SEGMENT, STAMP + pair);
    set_pam(PAM_READ_ONLY);
}

static void check_protected(uintptr_t pair)
{
    writeq(PAM_SEGMENT, 0);
    check_equal(readq(PAM_SEGMENT), STAMP + pair);
}

/* Under KVM, QEMU lets writes through a read-only alias of RAM. */
static bool pam_can_protect(void)
{
    stamp_and_protect(0);
    writeq(PAM_SEGMENT, 0);
    return readq(PAM_SEGMENT) == STAMP;
}

static void stamp_and_hide(uintptr_t pair)
{
    stamp_and_protect(pair);
    set_pam(PAM_PCI);
}

static void check_hidden_then_show(uintptr_t pair)
{
    check(readq(PAM_SEGMENT) != STAMP + pair);
    set_pam(PAM_READ_ONLY);
    check_equal(readq(PAM_SEGMENT), STAMP + pair);
}

static void unprotect(uintptr_t pair)
{
    set_pam(PAM_RAM);
}

static void check_writable_then_protect(uintptr_t pair)
{
    writeq(PAM_SEGMENT, pair);
    set_pam(PAM_READ_ONLY);
    check_equal(readq(PAM_SEGMENT), pair);
}

static void stamp_and_move_bar(uintptr_t pair)
{
    uintptr_t old = pci_bar(display, 0);

    writeq(old, STAMP + pair);
    pci_write(display, PCI_BAR0, bar_addresses[old == bar_addresses[0]]);
}

static void check_bar_moved(uintptr_t pair)
{
    /* Read first: a trip to the chipset would give the map time to arrive. */
    uint64_t seen[2] = { readq(bar_addresses[0]), readq(bar_addresses[1]) };
    bool second = pci_bar(display, 0) == bar_addresses[1];

    check_equal(seen[second], STAMP + pair);
    check_equal(seen[!second], 0);
}

static void stop_decoding(uintptr_t pair)
{
    writeq(bar_addresses[0], STAMP + pair);
    pci_write_byte(display, PCI_COMMAND, 0);
}

static void check_silent_then_decode(uintptr_t pair)
{
    writeq(bar_addresses[0], 1);
    check_equal(readq(bar_addresses[0]), 0);
    pci_write_byte(display, PCI_COMMAND, PCI_COMMAND_MEMORY);
    check_equal(readq(bar_addresses[0]), STAMP + pair);
}

static void enable_rom(uintptr_t pair)
{
    pci_write(display, PCI_ROM, rom_address | PCI_ROM_ENABLE);
}

static void check_rom_then_disable(uintptr_t pair)
{
    size_t size;
    uint8_t sum = 0;

    writew(rom_address, 0);
    check_equal(readw(rom_address), ROM_SIGNATURE);
    size = readb(rom_address + 2) * ROM_BLOCK;
    for (size_t i = 0; i < size; i++) {
        sum += readb(rom_address + i);
    }
    check(size > PAGE_SIZE && sum == 0);
    pci_write(display, PCI_ROM, rom_address);
    check_equal(readw(rom_address), 0);
}

/* Bounded by time, since one change can take the lab a tenth of a second. */
static void keep_changing_map(void)
{
    uint64_t start = rdtsc();

    while (rdtsc() - start < CHANGING_TICKS) {
        pci_write(display, PCI_ROM, rom_address | PCI_ROM_ENABLE);
        pci_write(display, PCI_ROM, rom_address);
    }
    store(&changes_are_over, true);
}

/* MMIO that a change does not concern must not go astray in the meantime. */
static void change_map_or_use_apic(uintptr_t changer)
{
    if (this_cpu()->index == changer) {
        keep_changing_map();
    }
    for (uint8_t vector = 0; !load(&changes_are_over); vector++) {
        apic_write(APIC_LINT1, MASKED | vector);
        check_equal(apic_read(APIC_LINT1), MASKED | vector);
    }
}

void guest_main(void)
{
    pam_register = is_q35() ? 0x93 : 0x5c;
    display = pci_open(0x1234, 0x1111);
    bar_addresses[0] = pci_bar(display, 0);
    bar_addresses[1] = PCI_FREE_ADDRESS;
    rom_address = pci_read(display, PCI_ROM) & ~PCI_ROM_ENABLE;

    topic("PAM");
    if (pam_can_protect()) {
        run_on_pairs(stamp_and_protect, check_protected);
    } else {
        topic("skipping write protection, which this engine does not enforce");
    }
    run_on_pairs(stamp_and_hide, check_hidden_then_show);
    run_on_pairs(unprotect, check_writable_then_protect);
    topic("a RAM BAR");
    run_on_pairs(stop_decoding, check_silent_then_decode);
    run_on_pairs(stamp_and_move_bar, check_bar_moved);
    topic("an option ROM");
    run_on_pairs(enable_rom, check_rom_then_disable);
    topic("other MMIO meanwhile");
    run_on_all(change_map_or_use_apic, cpu_count - 1);
}
