/*
 * The one way for the machine's parts to talk across nodes, and to wait.
 *
 * Messages from one node to another are handled in the order sent, as long as
 * they run on the same thread there. Waiting drops the BQL, so no node holds
 * its BQL while it waits for another's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_MESSAGE_H
#define DVM_MESSAGE_H

#include "accel/dvm/cluster.h"
#include "qemu/thread.h"

/* These numbers are on the wire: add to the end. */
typedef enum DvmMessageType {
    DVM_MSG_REPLY,
    DVM_MSG_ERROR,
    /* join.h */
    DVM_MSG_ECHO,
    DVM_MSG_HELLO,
    DVM_MSG_CONNECT,
    DVM_MSG_ENGINE,
    DVM_MSG_PLACEMENT,
    DVM_MSG_CPUS,
    /* runstate.c */
    DVM_MSG_PAUSE,
    DVM_MSG_DRAIN,
    DVM_MSG_PING,
    DVM_MSG_RESUME,
    DVM_MSG_RESET,
    DVM_MSG_RESET_REQUEST,
    DVM_MSG_INTERNAL_ERROR,
    /* debug.c */
    DVM_MSG_GET_REGISTERS,
    DVM_MSG_SET_REGISTERS,
    DVM_MSG_BREAKPOINT,
    DVM_MSG_DEBUG_EXCEPTION,
    /* hw/dvm-forward/ */
    DVM_MSG_ADD_BLOCK,
    DVM_MSG_RELEASE_BLOCK,
    DVM_MSG_DROP_BLOCK,
    DVM_MSG_MEMORY_MAP,
    DVM_MSG_IO,
    DVM_MSG_INTERRUPT,
    DVM_MSG_APIC_ROUTING,
    DVM_MSG_EOI,
    DVM_MSG_PIC_LEVEL,
    DVM_MSG_PIC_ACK,
    /* health.c, fence.c */
    DVM_MSG_LINK_REPORT,
    DVM_MSG_HALT,
    /* monitor/ */
    DVM_MSG_STATUS,
    DVM_MSG_START_SAMPLING,
    DVM_MSG_STOP_SAMPLING,
    DVM_MSG__MAX,
} DvmMessageType;

/* Which thread runs a handler. All but the first hold the BQL. */
typedef enum DvmContext {
    /* The service thread: must not block, or touch guest RAM. */
    DVM_ON_LOOP,
    /* The thread of the message's vCPU, which runs here. Must not wait. */
    DVM_ON_CPU,
    /*
     * The parked thread of the message's vCPU, which runs on the sender. It
     * acts for that vCPU, and may call dvm_settle().
     */
    DVM_ON_SHADOW,
    /* A thread that is free even while vCPUs are paused. Must not wait. */
    DVM_ON_CONTROL,
    /* The main thread. */
    DVM_ON_MAIN,
} DvmContext;

typedef enum DvmRoute {
    DVM_ANY_ROUTE,
    DVM_FROM_NODE0,
    DVM_TO_NODE0,
} DvmRoute;

#define DVM_ANY_STAGE (DVM_STAGE_STARTED + 1)

typedef struct DvmMessage {
    DsmNode from;
    CPUState *cpu;
    /* 8-byte aligned. */
    const void *data;
    size_t size;
    /* The handler appends its answer here. */
    GByteArray *reply;
} DvmMessage;

/*
 * A message that does not fit its handler's description loses the link. A
 * handler's error goes to the caller or, if none waits, ends this node.
 */
typedef struct DvmHandler {
    DvmMessageType type;
    const char *name;
    void (*handle)(const DvmMessage *message, Error **errp);
    DvmContext context;
    DvmRoute route;
    /* DVM_STAGE_STARTED if left out; may be DVM_ANY_STAGE. */
    DvmStage stage;
    /* The payload: @size bytes, and then any number of @item_size each. */
    size_t size;
    size_t item_size;
    /* The handler appends to the reply, so there has to be a caller. */
    bool answers;
} DvmHandler;

#define DVM_HANDLER(type_, handle_, context_, route_, ...)          \
    { .type = DVM_MSG_##type_, .name = #type_, .handle = handle_,   \
      .context = context_, .route = route_, __VA_ARGS__ }

/* Registers a static array of handlers, before main(). */
#define DVM_REGISTER_HANDLERS(array)                                \
    static void __attribute__((constructor)) register_##array(void) \
    {                                                               \
        dvm_register_handlers(array, ARRAY_SIZE(array));            \
    }

void dvm_register_handlers(const DvmHandler *handlers, size_t count);

/* What to send. @cpu is NULL unless the handler's context needs one. */
typedef struct DvmRequest {
    DvmMessageType type;
    CPUState *cpu;
    const void *data;
    size_t size;
} DvmRequest;

#define DVM_REQUEST(type_, cpu_, payload) \
    (&(DvmRequest) { DVM_MSG_##type_, cpu_, payload, sizeof(*(payload)) })
#define DVM_SIGNAL(type_, cpu_) (&(DvmRequest) { DVM_MSG_##type_, cpu_ })

/* Sends, and expects no reply. Never blocks. Any thread. */
void dvm_post(DsmNode to, const DvmRequest *request);

/* Everything below is for any thread but the service thread. */

/* Sends, and waits for an answer of exactly @size bytes. */
bool dvm_call(DsmNode to, const DvmRequest *request, void *reply, size_t size,
              Error **errp);
/* The same for an answer of any size. Returns NULL on error. */
GByteArray *dvm_call_bytes(DsmNode to, const DvmRequest *request, Error **errp);

/*
 * Asks every other node at once. Node n's answer goes to the n-th @size bytes
 * of @replies. Gives up after @timeout, which may be DSM_NEVER; the answers
 * that came by then are in place.
 */
bool dvm_call_all(const DvmRequest *request, void *replies, size_t size,
                  int64_t timeout, Error **errp);

/*
 * Tells every other node of a change to what they all replicate, without
 * dropping the BQL. If a vCPU of this node made the change, it runs its next
 * instruction only once they all have it; others call dvm_settle() for that.
 */
void dvm_publish(const DvmRequest *request);
/* Waits until all that this node has published so far has had its effect. */
void dvm_settle(void);

/* On a worker before its main loop runs: waits for and runs one DVM_ON_MAIN. */
void dvm_message_serve_one(void);

/*
 * On node 0, once the guest is fenced: ends every wait. Later calls fail at
 * once, except for those that have a time-out.
 */
void dvm_message_abandon(void);

/* For cluster.c. */
void dvm_message_init(void);
bool dvm_message_receive(DsmNode from, const void *data, size_t size);

#endif
