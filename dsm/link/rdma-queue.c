/*
 * The data path over RDMA: sends and receives between two rings of slots.
 *
 * A send needs a credit, which stands for a receive that the peer has posted,
 * so the hardware never has to wait for one. Every slot returns the credits
 * that are due. The last credit is kept for a slot that does nothing else.
 * Two ends cannot both be stuck without it: each would have had to spend its
 * own after it had seen the other's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <glib-unix.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "dsm/link/rdma-queue.h"

/* Part of the wire version. A page with all its headers fits one slot. */
#define SLOTS 32
#define SLOT_SIZE (DSM_PAGE_SIZE + 256)

#define SIGNAL_INTERVAL (SLOTS / 4)
/* Any other work request's id is the count of sends up to and with it. */
#define RECEIVE_ID UINT64_MAX

typedef struct Slot {
    /* How many slots its sender has emptied and posted again. Wraps. */
    uint32_t reposted;
    uint8_t data[SLOT_SIZE - sizeof(uint32_t)];
} Slot;

#define SLOT_HEADER offsetof(Slot, data)

typedef struct Rings {
    Slot send[SLOTS];
    Slot receive[SLOTS];
} Rings;

/* Fifteen links leave room for their queues within the usual memlock limit. */
G_STATIC_ASSERT(15 * sizeof(Rings) < 5 * 1024 * 1024);

struct DsmRdmaQueue {
    struct rdma_cm_id *id;
    struct ibv_comp_channel *notifier;
    struct ibv_cq *cq;
    struct ibv_mr *region;
    Rings *rings;
    uint32_t max_inline;
    bool armed;

    /* Covers what follows. The counters wrap. */
    GMutex lock;
    bool started;
    bool broken;
    bool write_blocked;
    uint32_t sent;
    uint32_t completed;
    uint32_t peer_reposted;
    uint32_t received;
    uint32_t reposted;
    uint32_t reported;
    uint32_t sizes[SLOTS];
};

static void post_receive(DsmRdmaQueue *q, Slot *slot)
{
    struct ibv_sge part = { (uintptr_t)slot, sizeof(*slot), q->region->lkey };
    struct ibv_recv_wr *bad, request = {
        .wr_id = RECEIVE_ID,
        .sg_list = &part,
        .num_sge = 1,
    };

    q->broken |= ibv_post_recv(q->id->qp, &request, &bad) != 0;
}

static bool can_send(DsmRdmaQueue *q, unsigned spare_credits)
{
    return q->started && !q->broken && q->sent - q->completed < SLOTS &&
           q->sent - q->peer_reposted < SLOTS - spare_credits;
}

/* Fills the next slot from @offset in @parts, and returns how much it took. */
static size_t prepare_send(DsmRdmaQueue *q, struct ibv_send_wr *request,
                           struct ibv_sge *part, const struct iovec *parts,
                           unsigned count, size_t offset)
{
    Slot *slot = &q->rings->send[q->sent++ % SLOTS];
    size_t size = dsm_iov_copy(slot->data, sizeof(slot->data), parts, count,
                               offset);

    slot->reposted = q->reported = q->reposted;
    *part = (struct ibv_sge) {
        (uintptr_t)slot, SLOT_HEADER + size, q->region->lkey
    };
    *request = (struct ibv_send_wr) {
        .wr_id = q->sent,
        .sg_list = part,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = (q->sent % SIGNAL_INTERVAL ? 0 : IBV_SEND_SIGNALED) |
                      (part->length <= q->max_inline ? IBV_SEND_INLINE : 0),
    };
    return size;
}

static void post_sends(DsmRdmaQueue *q, struct ibv_send_wr *requests)
{
    struct ibv_send_wr *bad;

    if (ibv_post_send(q->id->qp, requests, &bad)) {
        q->broken = true;
        /* The flushed receives wake the loop. */
        rdma_disconnect(q->id);
    }
}

size_t dsm_rdma_queue_write(DsmRdmaQueue *q, const struct iovec *parts,
                            unsigned count)
{
    size_t size = dsm_iov_size(parts, count), done = 0;
    struct ibv_send_wr requests[SLOTS];
    struct ibv_sge slots[SLOTS];
    unsigned n;

    g_mutex_lock(&q->lock);
    for (n = 0; done < size && can_send(q, 1); n++) {
        done += prepare_send(q, &requests[n], &slots[n], parts, count, done);
        if (n) {
            requests[n - 1].next = &requests[n];
        }
    }
    if (n) {
        post_sends(q, requests);
    }
    q->write_blocked = done < size;
    g_mutex_unlock(&q->lock);
    return done;
}

/* Runs a turn after the read, so that an answer can take them instead. */
static void return_credits(DsmRdmaQueue *q)
{
    struct ibv_send_wr request;
    struct ibv_sge slot;

    if (q->reposted - q->reported >= SLOTS / 2 && can_send(q, 0)) {
        prepare_send(q, &request, &slot, NULL, 0, 0);
        post_sends(q, &request);
    }
}

static bool complete(DsmRdmaQueue *q, const struct ibv_wc *completion)
{
    uint32_t index = q->received % SLOTS;
    uint32_t reposted;

    if (completion->status != IBV_WC_SUCCESS) {
        return false;
    }
    if (completion->wr_id != RECEIVE_ID) {
        q->completed = completion->wr_id;
        return true;
    }
    /* The peer may be a stranger yet. */
    reposted = q->rings->receive[index].reposted;
    if (completion->opcode != IBV_WC_RECV ||
        completion->byte_len < SLOT_HEADER ||
        reposted - q->peer_reposted > q->sent - q->peer_reposted) {
        return false;
    }
    q->peer_reposted = reposted;
    q->sizes[index] = completion->byte_len - SLOT_HEADER;
    q->received++;
    return true;
}

static void reap(DsmRdmaQueue *q)
{
    struct ibv_wc completions[2 * SLOTS];
    int count;

    if (q->broken) {
        return;
    }
    count = ibv_poll_cq(q->cq, G_N_ELEMENTS(completions), completions);
    q->broken = count < 0;
    for (int i = 0; i < count && !q->broken; i++) {
        q->broken = !complete(q, &completions[i]);
    }
}

static DsmRdmaNews gather_news(DsmRdmaQueue *q)
{
    reap(q);
    if (q->received != q->reposted || (q->broken && q->started)) {
        return DSM_RDMA_READABLE;
    }
    if (q->write_blocked && can_send(q, 1)) {
        return DSM_RDMA_WRITABLE;
    }
    return 0;
}

DsmRdmaNews dsm_rdma_queue_poll(DsmRdmaQueue *q)
{
    DsmRdmaNews news;

    g_mutex_lock(&q->lock);
    news = gather_news(q);
    return_credits(q);
    /* The writer is about to try again. */
    q->write_blocked &= !news;
    g_mutex_unlock(&q->lock);
    return news;
}

bool dsm_rdma_queue_arm(DsmRdmaQueue *q)
{
    DsmRdmaNews news;

    g_mutex_lock(&q->lock);
    if (!q->armed) {
        q->armed = true;
        q->broken |= ibv_req_notify_cq(q->cq, 0) != 0;
    }
    news = gather_news(q);
    return_credits(q);
    g_mutex_unlock(&q->lock);
    return !news;
}

ssize_t dsm_rdma_queue_read(DsmRdmaQueue *q, void *data, size_t size)
{
    ssize_t done = 0;

    g_mutex_lock(&q->lock);
    for (; q->reposted != q->received; q->reposted++) {
        uint32_t index = q->reposted % SLOTS;

        if (q->sizes[index] > size - done) {
            break;
        }
        memcpy(data + done, q->rings->receive[index].data, q->sizes[index]);
        done += q->sizes[index];
        post_receive(q, &q->rings->receive[index]);
    }
    if (!done && q->broken) {
        done = -1;
    }
    g_mutex_unlock(&q->lock);
    return done;
}

int dsm_rdma_queue_fd(DsmRdmaQueue *q)
{
    return q->notifier->fd;
}

void dsm_rdma_queue_take_event(DsmRdmaQueue *q)
{
    struct ibv_cq *cq;
    void *context;

    if (!ibv_get_cq_event(q->notifier, &cq, &context)) {
        ibv_ack_cq_events(cq, 1);
        q->armed = false;
    }
}

void dsm_rdma_queue_start(DsmRdmaQueue *q)
{
    g_mutex_lock(&q->lock);
    q->started = true;
    /* What was written before there was a queue is waiting. */
    q->write_blocked = true;
    g_mutex_unlock(&q->lock);
}

void dsm_rdma_queue_stop(DsmRdmaQueue *q)
{
    g_mutex_lock(&q->lock);
    reap(q);
    q->started = q->broken = true;
    g_mutex_unlock(&q->lock);
}

/* These two leave the cause of a failure in errno. */
static bool create_queue_pair(DsmRdmaQueue *q)
{
    /* Trying is the only way to learn how much a device can send inline. */
    static const uint32_t inline_sizes[] = { 128, 96, 64, 0 };

    for (size_t i = 0; i < G_N_ELEMENTS(inline_sizes); i++) {
        struct ibv_qp_init_attr attributes = {
            .send_cq = q->cq,
            .recv_cq = q->cq,
            .qp_type = IBV_QPT_RC,
            .cap = {
                .max_send_wr = SLOTS,
                .max_recv_wr = SLOTS,
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = inline_sizes[i],
            },
        };

        if (!rdma_create_qp(q->id, NULL, &attributes)) {
            q->max_inline = attributes.cap.max_inline_data;
            return true;
        }
    }
    return false;
}

static bool create_resources(DsmRdmaQueue *q)
{
    void *memory;

    q->notifier = ibv_create_comp_channel(q->id->verbs);
    if (!q->notifier ||
        !g_unix_set_fd_nonblocking(q->notifier->fd, true, NULL)) {
        return false;
    }
    q->cq = ibv_create_cq(q->id->verbs, 2 * SLOTS, NULL, q->notifier, 0);
    if (!q->cq || !create_queue_pair(q)) {
        return false;
    }
    /* Pages of their own, as whole pages are pinned. */
    memory = mmap(NULL, sizeof(Rings), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return false;
    }
    q->rings = memory;
    q->region = ibv_reg_mr(q->id->pd, memory, sizeof(Rings),
                           IBV_ACCESS_LOCAL_WRITE);
    return q->region;
}

static void set_error(GError **error, int code)
{
    struct rlimit limit;

    if ((code == ENOMEM || code == EPERM) &&
        !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY) {
        g_set_error(error, DSM_ERROR, ENOMEM,
                    "cannot lock %zu KiB for each RDMA link within the memlock "
                    "limit of %ju KiB; raise it ('ulimit -l')",
                    sizeof(Rings) / 1024, (uintmax_t)limit.rlim_cur / 1024);
    } else {
        g_set_error(error, DSM_ERROR, code, "cannot set up an RDMA queue: %s; "
                    "check 'ibv_devinfo' and 'ulimit -a'", g_strerror(code));
    }
}

DsmRdmaQueue *dsm_rdma_queue_new(struct rdma_cm_id *id, GError **error)
{
    DsmRdmaQueue *q = g_new0(DsmRdmaQueue, 1);

    q->id = id;
    g_mutex_init(&q->lock);
    if (!create_resources(q)) {
        set_error(error, errno);
        dsm_rdma_queue_free(q);
        return NULL;
    }
    for (int i = 0; i < SLOTS; i++) {
        post_receive(q, &q->rings->receive[i]);
    }
    return q;
}

void dsm_rdma_queue_free(DsmRdmaQueue *q)
{
    if (q->id->qp) {
        rdma_destroy_qp(q->id);
    }
    g_clear_pointer(&q->region, ibv_dereg_mr);
    g_clear_pointer(&q->cq, ibv_destroy_cq);
    g_clear_pointer(&q->notifier, ibv_destroy_comp_channel);
    if (q->rings) {
        munmap(q->rings, sizeof(Rings));
    }
    g_mutex_clear(&q->lock);
    g_free(q);
}
