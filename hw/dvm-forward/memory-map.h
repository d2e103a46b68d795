/*
 * The messages by which workers follow node 0's memory map.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_MEMORY_MAP_H
#define DVM_MEMORY_MAP_H

/* ADD_BLOCK, followed by its homes. RELEASE_ and DROP_BLOCK have only an id. */
typedef struct DvmBlockSpec {
    uint64_t size;
    uint32_t id;
    /* Reads go to the memory, and writes to a device. */
    uint32_t is_rom_device;
} DvmBlockSpec;

typedef struct DvmHomeSpec {
    uint64_t first;
    uint64_t home;
} DvmHomeSpec;

/* MEMORY_MAP lists all the ranges that have memory behind them. */
typedef struct DvmRange {
    uint64_t address;
    uint64_t size;
    uint64_t offset;
    uint32_t block;
    /* KVM heeds only the second: that the block itself is a ROM. */
    uint8_t readonly;
    uint8_t is_rom;
    /* Seen only in system management mode, above whatever else is there. */
    uint16_t smram;
} DvmRange;

QEMU_BUILD_BUG_ON(sizeof(DvmBlockSpec) != 16 || sizeof(DvmHomeSpec) != 16 ||
                  sizeof(DvmRange) != 32);

#endif
