/*
 * Samples the misses of every node for a while, to find contended pages.
 * Nothing is recorded at any other time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_SAMPLER_H
#define DVM_SAMPLER_H

#include "accel/dvm/cluster.h"

#define DVM_MAX_HOT_PAGES 128
#define DVM_SITES_PER_PAGE 4

/* An instruction that has faulted. These two structs are on the wire. */
typedef struct DvmSite {
    uint64_t pc;
    uint32_t samples;
    uint16_t cpu;
    /* 16, 32 or 64. */
    uint8_t bits;
    /* How many of @bytes could be read. */
    uint8_t length;
    uint8_t bytes[16];
} DvmSite;

typedef struct DvmPageSample {
    DsmPage page;
    uint32_t read_faults;
    uint32_t write_faults;
    DvmSite sites[DVM_SITES_PER_PAGE];
} DvmPageSample;

QEMU_BUILD_BUG_ON(sizeof(DvmSite) != 32 || sizeof(DvmPageSample) != 144);

/* These are for node 0, under the BQL. */

void dvm_sampler_start(void);
/*
 * Ends the sampling on @node, and returns its busiest pages as an array of
 * DvmPageSample, which is empty if the node does not answer.
 */
GByteArray *dvm_sampler_stop(DsmNode node);

#endif
