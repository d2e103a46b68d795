/*
 * Memory that is coherent between the nodes of a mesh: one writer or many
 * readers per page, so that every access sees the last write.
 *
 * This joins the pager, the protocol and the mesh. The loop's thread takes a
 * fault and sends its request, and answers a request as it receives it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_COHERENCE_H
#define DSM_COHERENCE_H

#include "dsm/link/mesh.h"
#include "dsm/protocol/protocol.h"

typedef struct DsmCoherence DsmCoherence;

/* Pages from @first up to the next extent have their home on node @home. */
typedef struct DsmExtent {
    uint64_t first;
    DsmNode home;
} DsmExtent;

typedef struct DsmRegionConfig {
    /* The same on every node. Each region's id is above the last one's. */
    uint32_t id;
    /* Page-aligned memory, which the caller unmaps after the region is gone. */
    void *view;
    size_t size;
    /* In ascending order, from page 0. */
    const DsmExtent *homes;
    unsigned home_count;
    /*
     * What @view holds now is the region's content, instead of zeros. Only for
     * the node that is the home of every page, before any other has the region.
     */
    bool keep_content;
    void *opaque;
} DsmRegionConfig;

/* Called on any thread, with a lock held: they must not block or call back. */
typedef struct DsmCoherenceOps {
    /* A page is unmapped, and another node is about to write it. */
    void (*page_lost)(void *region_opaque, uint64_t index);
    /*
     * Just before a page becomes writable, and again just after: stores that
     * were held up are taking place. May be NULL.
     */
    void (*stores_resume)(void *region_opaque, uint64_t index);
    /* This node can no longer keep its memory coherent, and has gone silent. */
    void (*failed)(void *opaque, const char *reason);
} DsmCoherenceOps;

/* Fails if this host cannot trap faults. Before the loop starts. */
DsmCoherence *dsm_coherence_new(DsmLoop *loop, const DsmCoherenceOps *ops,
                                void *opaque, GError **error);
/* Before the first region or message. Any thread. */
void dsm_coherence_join(DsmCoherence *coherence, DsmMesh *mesh, DsmNode self);
/* After the loop has stopped, when no thread uses a region. */
void dsm_coherence_free(DsmCoherence *coherence);

/* DsmMeshOps.receive, for DSM_LANE_REQUEST and DSM_LANE_REPLY. */
bool dsm_coherence_receive(DsmCoherence *coherence, DsmNode from,
                           const void *data, size_t size);

/* Everything below is for any thread. */

/*
 * No thread uses @view meanwhile. Every home has the region before any node
 * touches it.
 */
bool dsm_coherence_add_region(DsmCoherence *coherence,
                              const DsmRegionConfig *config, GError **error);
/*
 * The view keeps bytes that mean nothing, and late messages are dropped. Does
 * nothing if there is no such region.
 */
void dsm_coherence_remove_region(DsmCoherence *coherence, uint32_t id);

/*
 * Gives up on coherence for good, when pages are lost. Every region turns into
 * private zeros, and each thread that waits for a page or a pin runs on.
 */
void dsm_coherence_abandon(DsmCoherence *coherence);

/*
 * Blocks until this node may write every page that @addresses point into, and
 * keeps it so until the unpin. The caller touches no other shared page in
 * between. Addresses outside any region are skipped. Not the loop's thread.
 */
#define DSM_MAX_PINS 2

typedef struct DsmPins {
    DsmPage pages[DSM_MAX_PINS];
    unsigned count;
} DsmPins;

void dsm_coherence_pin(DsmCoherence *coherence, DsmPins *pins,
                       void *const addresses[DSM_MAX_PINS]);
void dsm_coherence_unpin(DsmCoherence *coherence, DsmPins *pins);

/* This node is idle, or about to wait for another: lets others have pages. */
void dsm_coherence_yield(DsmCoherence *coherence);

/*
 * How long the thread with this id has waited for pages, since the first call
 * for it. Sets @miss to how long one miss typically takes.
 */
int64_t dsm_coherence_stalled(DsmCoherence *coherence, int thread,
                              int64_t *miss);

/*
 * Has @observer told of each fault on a page that this node has had before and
 * must ask for, while the thread still waits; NULL ends that. It is called as
 * DsmCoherenceOps are, and on the loop's thread.
 */
typedef void DsmObserver(DsmPage page, DsmState wants, int thread);

void dsm_coherence_observe(DsmCoherence *coherence, DsmObserver *observer);

/* The version of this node's copy of a page, or 0 if it has no valid one. */
uint64_t dsm_coherence_version(DsmCoherence *coherence, DsmPage page);

void dsm_coherence_get_stats(DsmCoherence *coherence, DsmProtocolStats *stats);
/* Bytes of all regions that take up this node's memory. */
uint64_t dsm_coherence_resident(DsmCoherence *coherence);

#endif
