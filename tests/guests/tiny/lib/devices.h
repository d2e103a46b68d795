/*
 * The devices that several tiny guests use: PCI bus 0, pc-testdev, edu, HPET.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TINY_DEVICES_H
#define TINY_DEVICES_H

#include "apic.h"

enum {
    PCI_ID = 0x00,
    PCI_COMMAND = 0x04,
    PCI_BAR0 = 0x10,
    PCI_ROM = 0x30,

    PCI_COMMAND_IO = 1,
    PCI_COMMAND_MEMORY = 2,
    PCI_COMMAND_MASTER = 4,
    PCI_ROM_ENABLE = 1,
};

#define PCI_HOST_BRIDGE 0
#define PCI_ABSENT 0xffffffff
/* 16 MiB that neither RAM nor the firmware's BARs take, on pc and q35. */
#define PCI_FREE_ADDRESS 0xd0000000

/* Devices go by slot. One CPU at a time may use configuration space. */
uint32_t pci_read(int slot, int reg);
uint8_t pci_read_byte(int slot, int reg);
void pci_write(int slot, int reg, uint32_t value);
void pci_write_byte(int slot, int reg, uint8_t value);
/* Finds a device and lets it decode and master, or fails. */
int pci_open(uint16_t vendor, uint16_t device);
uintptr_t pci_bar(int slot, int bar);
int pci_capability(int slot, uint8_t id);
bool is_q35(void);

#define MSI_ADDRESS(destination) (0xfee00000 | (destination) << 12)

/* Through pc-testdev. */
void set_isa_irq(int irq, bool level);
/* A Job. */
void pulse_isa_irq(uintptr_t irq);

/* Offsets in BAR 0 of QEMU's edu device; from 0x80 on they take 8 bytes. */
enum {
    EDU_RAISE = 0x60,
    EDU_DMA_SOURCE = 0x80,
    EDU_DMA_DESTINATION = 0x88,
    EDU_DMA_COUNT = 0x90,
    EDU_DMA_COMMAND = 0x98,
};

static inline int edu_open(void)
{
    return pci_open(0x1234, 0x11e8);
}

#define HPET_TICK_NS 10
void hpet_start(void);
/* The low half of the counter. */
uint32_t hpet_read(void);

#endif
