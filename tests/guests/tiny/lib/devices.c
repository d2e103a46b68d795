/*
 * Drives the devices that several tiny guests use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "devices.h"

#define PCI_ADDRESS_PORT 0xcf8
#define PCI_DATA_PORT 0xcfc
#define PCI_CAPABILITIES 0x34
#define Q35_HOST_BRIDGE_ID 0x29c08086
#define TESTDEV_IRQ_PORT 0x2000
#define HPET_CONFIGURATION 0xfed00010
#define HPET_COUNTER 0xfed000f0

static uint16_t pci_select(int slot, int reg)
{
    outl(PCI_ADDRESS_PORT, 0x80000000 | slot << 11 | (reg & ~3));
    return PCI_DATA_PORT + (reg & 3);
}

uint32_t pci_read(int slot, int reg)
{
    return inl(pci_select(slot, reg));
}

uint8_t pci_read_byte(int slot, int reg)
{
    return inb(pci_select(slot, reg));
}

void pci_write(int slot, int reg, uint32_t value)
{
    outl(pci_select(slot, reg), value);
}

void pci_write_byte(int slot, int reg, uint8_t value)
{
    outb(pci_select(slot, reg), value);
}

int pci_open(uint16_t vendor, uint16_t device)
{
    for (int slot = 0; slot < 32; slot++) {
        if (pci_read(slot, PCI_ID) == ((uint32_t)device << 16 | vendor)) {
            pci_write_byte(slot, PCI_COMMAND, PCI_COMMAND_IO |
                           PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
            return slot;
        }
    }
    fail("no PCI device %x:%x: see the guest's options in meson.build",
         vendor, device);
}

uintptr_t pci_bar(int slot, int bar)
{
    return pci_read(slot, PCI_BAR0 + 4 * bar) & ~0xf;
}

int pci_capability(int slot, uint8_t id)
{
    for (int reg = pci_read_byte(slot, PCI_CAPABILITIES); reg;
         reg = pci_read_byte(slot, reg + 1)) {
        if (pci_read_byte(slot, reg) == id) {
            return reg;
        }
    }
    fail("slot %d has no capability 0x%x", slot, id);
}

bool is_q35(void)
{
    return pci_read(PCI_HOST_BRIDGE, PCI_ID) == Q35_HOST_BRIDGE_ID;
}

void set_isa_irq(int irq, bool level)
{
    outb(TESTDEV_IRQ_PORT + irq, level);
}

void pulse_isa_irq(uintptr_t irq)
{
    set_isa_irq(irq, true);
    set_isa_irq(irq, false);
}

void hpet_start(void)
{
    writel(HPET_CONFIGURATION, 1);
}

uint32_t hpet_read(void)
{
    return readl(HPET_COUNTER);
}
