/*
 * What a node keeps for each page near one that it has used.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PROTOCOL_COPY_H
#define DSM_PROTOCOL_COPY_H

#include "dsm/protocol/message.h"

typedef struct __attribute__((packed, aligned(4))) DsmCopy {
    uint64_t version:DSM_VERSION_BITS;
    uint64_t state:2;
    uint64_t keeper:1;
    /* The copy came from a read fault, and has not been written since. */
    uint64_t was_read:1;
    uint64_t migratory:2;

    /* The rest is hold.c's. */
    uint64_t heat:3;
    /* @stamp is the end of a hold, and not the time of the last loss. */
    uint64_t held:1;
    /* Microseconds. It wraps, which at worst misjudges one hold. */
    uint32_t stamp;
} DsmCopy;

G_STATIC_ASSERT(sizeof(DsmCopy) == 12);

#endif
