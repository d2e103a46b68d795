/*
 * A stream of bytes over one reliable queue pair, through registered buffers.
 * For the loop's thread, but any thread may write.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_RDMA_QUEUE_H
#define DSM_LINK_RDMA_QUEUE_H

#include <rdma/rdma_cma.h>

#include "dsm/link/transport.h"

typedef struct DsmRdmaQueue DsmRdmaQueue;

typedef enum DsmRdmaNews {
    /* Or broken. */
    DSM_RDMA_READABLE = 1,
    /* After a short write. */
    DSM_RDMA_WRITABLE = 2,
} DsmRdmaNews;

/* Gives @id a queue pair, with its receives posted. */
DsmRdmaQueue *dsm_rdma_queue_new(struct rdma_cm_id *id, GError **error);
void dsm_rdma_queue_free(DsmRdmaQueue *queue);

/* The connection is established; or has ended, but for what has arrived. */
void dsm_rdma_queue_start(DsmRdmaQueue *queue);
void dsm_rdma_queue_stop(DsmRdmaQueue *queue);

/* The parts of a DsmWatch. Take an event when the descriptor is readable. */
int dsm_rdma_queue_fd(DsmRdmaQueue *queue);
void dsm_rdma_queue_take_event(DsmRdmaQueue *queue);
DsmRdmaNews dsm_rdma_queue_poll(DsmRdmaQueue *queue);
bool dsm_rdma_queue_arm(DsmRdmaQueue *queue);

/* As in DsmTransportOps. @size must have room for a page and more. */
ssize_t dsm_rdma_queue_read(DsmRdmaQueue *queue, void *data, size_t size);
size_t dsm_rdma_queue_write(DsmRdmaQueue *queue, const struct iovec *parts,
                            unsigned count);

#endif
