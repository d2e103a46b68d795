/*
 * Every CPU can read the ROM of a PCI device that is plugged in, and none once
 * it is unplugged. For -M pc, whose ACPI hot-plug registers it uses.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define ACPI_PCI_REMOVAL 0xae04
#define ACPI_PCI_EJECT 0xae08
#define ACPI_PCI_BUS 0xae10

static void plug(uintptr_t unused)
{
    wait_until(pci_read(HOTPLUG_SLOT, PCI_ID) != PCI_ABSENT);
    pci_write(HOTPLUG_SLOT, PCI_ROM, PCI_FREE_ADDRESS | PCI_ROM_ENABLE);
    pci_write_byte(HOTPLUG_SLOT, PCI_COMMAND, PCI_COMMAND_MEMORY);
}

static void check_rom(uintptr_t round)
{
    for (size_t i = 0; i < HOTPLUG_ROM_SIZE; i++) {
        check_equal(readb(PCI_FREE_ADDRESS + i), HOTPLUG_ROM_BYTE(round, i));
    }
}

static void unplug(uintptr_t unused)
{
    outl(ACPI_PCI_BUS, 0);
    wait_until(inl(ACPI_PCI_REMOVAL) & 1 << HOTPLUG_SLOT);
    outl(ACPI_PCI_EJECT, 1 << HOTPLUG_SLOT);
    check_equal(pci_read(HOTPLUG_SLOT, PCI_ID), PCI_ABSENT);
}

static void check_no_rom(uintptr_t unused)
{
    check_equal(readq(PCI_FREE_ADDRESS), 0);
}

void guest_main(void)
{
    for (int round = 0; round < HOTPLUG_ROUNDS; round++) {
        topic("plug %d", round);
        run_on(cpu_count - 1, plug, 0);
        run_on_all(check_rom, round);
        topic("unplug %d", round);
        run_on(cpu_count - 1, unplug, 0);
        run_on_all(check_no_rom, 0);
    }
}
