/*
 * The home's side of the protocol: who has each page, and in what order its
 * requests take effect. A request is dealt with at once and never waits here.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PROTOCOL_DIRECTORY_H
#define DSM_PROTOCOL_DIRECTORY_H

#include "dsm/protocol/message.h"
#include "dsm/protocol/table.h"

typedef struct DsmDirectory {
    DsmTable entries;
    /* The sharer sets that do not fit an entry, and the unused among them. */
    GArray *sets;
    GArray *free_sets;
    void (*send)(void *opaque, DsmNode to, const DsmMessage *message);
    void *opaque;
} DsmDirectory;

/* The caller sets @send and @opaque. */
void dsm_directory_init(DsmDirectory *directory);
void dsm_directory_destroy(DsmDirectory *directory);

/* Returns false, and changes nothing, if @from cannot have asked this. */
bool dsm_directory_request(DsmDirectory *directory, DsmNode from,
                           const DsmMessage *request);

void dsm_directory_forget(DsmDirectory *directory, uint32_t region);
size_t dsm_directory_bytes(const DsmDirectory *directory);

#endif
