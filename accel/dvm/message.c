/*
 * The one way for the machine's parts to talk across nodes, and to wait.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/aio.h"
#include "hw/core/cpu.h"
#include "qapi/error.h"
#include "qemu/lockable.h"
#include "qemu/main-loop.h"
#include "qemu/rcu.h"
#include "accel/dvm/message.h"
#include "accel/dvm/vcpu.h"
#include "trace.h"

#define NO_CPU UINT16_MAX
#define ANY_SIZE SIZE_MAX
#define MAX_BACKLOG (256 * 1024)

typedef struct Header {
    uint16_t type;
    uint16_t cpu;
    /* Names the reply; 0 if none is wanted. */
    uint32_t call;
} Header;

QEMU_BUILD_BUG_ON(sizeof(Header) != 8);

/* A message on its way to its handler's thread. */
typedef struct Delivery {
    DsmNode from;
    size_t size;
    Header header;
    uint8_t data[];
} Delivery;

/* Calls that are waited for together. */
typedef struct Batch {
    QemuCond answered;
    unsigned pending;
    int64_t timeout;
    Error *error;
} Batch;

typedef struct Call {
    QTAILQ_ENTRY(Call) link;
    uint32_t id;
    DsmNode to;
    Batch *batch;
    /* With ANY_SIZE, @reply is a GByteArray. */
    void *reply;
    size_t size;
} Call;

static const DvmHandler *handlers[DVM_MSG__MAX];

/* Guards the calls, oldest first, and their batches. */
static QemuMutex lock;
static QTAILQ_HEAD(, Call) calls = QTAILQ_HEAD_INITIALIZER(calls);
static uint32_t last_call;
static Batch published = { .timeout = DSM_NEVER };

static GAsyncQueue *control_queue;
static GAsyncQueue *main_queue;
static QEMUBH *main_bh;

void dvm_register_handlers(const DvmHandler *array, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        handlers[array[i].type] = &array[i];
    }
}

static void transmit(DsmNode to, Header header, const void *data, size_t size)
{
    struct iovec parts[] = {
        { &header, sizeof(header) },
        { (void *)data, size },
    };

    dsm_mesh_send(dvm.mesh, to, DSM_LANE_IO, parts, size ? 2 : 1);
}

static void send_request(DsmNode to, const DvmRequest *request, uint32_t call)
{
    Header header = {
        .type = request->type,
        .cpu = request->cpu ? request->cpu->cpu_index : NO_CPU,
        .call = call,
    };

    trace_dvm_message_send(to, handlers[request->type]->name,
                           (int16_t)header.cpu, request->size);
    transmit(to, header, request->data, request->size);
}

static void wait_for_node(CPUState *cpu, run_on_cpu_data node)
{
    dvm_call(node.host_int, DVM_SIGNAL(PING, NULL), NULL, 0, NULL);
}

void dvm_post(DsmNode to, const DvmRequest *request)
{
    send_request(to, request, 0);

    /* A guest that keeps sending to a silent node must not fill the host. */
    if (current_cpu && dvm_cpu_is_local(current_cpu) &&
        dsm_mesh_backlog(dvm.mesh, to, DSM_LANE_IO) > MAX_BACKLOG) {
        async_run_on_cpu(current_cpu, wait_for_node, RUN_ON_CPU_HOST_INT(to));
    }
}

/* With the lock held. Takes over @error. */
static void end_call(Call *call, Error *error)
{
    Batch *batch = call->batch;

    if (error) {
        g_autofree char *name = dvm_node_name(call->to);

        error_prepend(&error, "%s: ", name);
        if (batch == &published) {
            dvm_fail("%s", error_get_pretty(error));
        }
        error_propagate(&batch->error, error);
    }
    QTAILQ_REMOVE(&calls, call, link);
    g_free(call);
    if (!--batch->pending || batch == &published) {
        qemu_cond_broadcast(&batch->answered);
    }
}

/* With the lock held. */
static void abandon_call(Call *call)
{
    Error *error = NULL;

    if (call->batch != &published) {
        error_setg(&error, dvm_is_fenced() ? "the guest has lost a node"
                                           : "no answer");
    }
    end_call(call, error);
}

/* Those of @batch, or all. With the lock held. */
static void abandon_calls(Batch *batch)
{
    Call *call, *next;

    QTAILQ_FOREACH_SAFE(call, &calls, link, next) {
        if (!batch || call->batch == batch) {
            abandon_call(call);
        }
    }
}

void dvm_message_abandon(void)
{
    QEMU_LOCK_GUARD(&lock);

    abandon_calls(NULL);
    qemu_cond_broadcast(&published.answered);
}

/* A call with a time-out is not worth making unless it can be answered. */
static bool is_futile(DsmNode to, int64_t timeout)
{
    if (timeout != DSM_NEVER &&
        qatomic_read(&dvm.nodes[to].state) != DVM_NODE_STATE_UP) {
        return true;
    }
    /* A worker's vCPU must not run on with an answer that was made up. */
    return timeout == DSM_NEVER && dvm_is_fenced() && !dvm_is_worker();
}

static void start_call(Batch *batch, DsmNode to, const DvmRequest *request,
                       void *reply, size_t size)
{
    Call *call = g_new(Call, 1);
    uint32_t id;

    WITH_QEMU_LOCK_GUARD(&lock) {
        id = last_call = last_call + 1 ?: 1;
        *call = (Call) {
            .id = id, .to = to, .batch = batch, .reply = reply, .size = size
        };
        QTAILQ_INSERT_TAIL(&calls, call, link);
        batch->pending++;
        if (is_futile(to, batch->timeout)) {
            abandon_call(call);
            return;
        }
    }
    send_request(to, request, id);
}

static bool receive_reply(DsmNode from, const Header *header, size_t size)
{
    const char *data = (const char *)(header + 1);
    Error *error = NULL;
    Call *call;

    QEMU_LOCK_GUARD(&lock);
    QTAILQ_FOREACH(call, &calls, link) {
        if (call->id == header->call && call->to == from) {
            break;
        }
    }
    if (!call) {
        /* Its caller has given up. */
        return true;
    }
    if (header->type == DVM_MSG_ERROR) {
        error_setg(&error, "%.*s", (int)size, data);
    } else if (call->size == ANY_SIZE) {
        g_byte_array_append(call->reply, (const uint8_t *)data, size);
    } else if (call->size != size) {
        return false;
    } else if (size) {
        memcpy(call->reply, data, size);
    }
    end_call(call, error);
    return true;
}

static bool drop_bql(void)
{
    bool held = bql_locked();

    if (held) {
        bql_unlock();
    }
    return held;
}

static bool finish_batch(Batch *batch, Error **errp)
{
    bool held = drop_bql();

    WITH_QEMU_LOCK_GUARD(&lock) {
        while (batch->pending) {
            if (batch->timeout == DSM_NEVER) {
                qemu_cond_wait(&batch->answered, &lock);
            } else if (!qemu_cond_timedwait(&batch->answered, &lock,
                                            batch->timeout / DSM_MS)) {
                abandon_calls(batch);
            }
        }
    }
    if (held) {
        bql_lock();
    }
    qemu_cond_destroy(&batch->answered);
    error_propagate(errp, batch->error);
    return !batch->error;
}

bool dvm_call(DsmNode to, const DvmRequest *request, void *reply, size_t size,
              Error **errp)
{
    Batch batch = { .timeout = DSM_NEVER };

    qemu_cond_init(&batch.answered);
    start_call(&batch, to, request, reply, size);
    return finish_batch(&batch, errp);
}

GByteArray *dvm_call_bytes(DsmNode to, const DvmRequest *request, Error **errp)
{
    g_autoptr(GByteArray) reply = g_byte_array_new();

    return dvm_call(to, request, reply, ANY_SIZE, errp) ?
           g_steal_pointer(&reply) : NULL;
}

bool dvm_call_all(const DvmRequest *request, void *replies, size_t size,
                  int64_t timeout, Error **errp)
{
    Batch batch = { .timeout = timeout };

    if (!dvm.mesh) {
        return true;
    }
    qemu_cond_init(&batch.answered);
    DVM_FOREACH_PEER(node) {
        start_call(&batch, node, request,
                   size ? (char *)replies + node * size : NULL, size);
    }
    return finish_batch(&batch, errp);
}

static void settle_cpu(CPUState *cpu, run_on_cpu_data unused)
{
    dvm_settle();
}

void dvm_publish(const DvmRequest *request)
{
    DVM_FOREACH_PEER(node) {
        start_call(&published, node, request, NULL, 0);
    }
    if (current_cpu && dvm_cpu_is_local(current_cpu)) {
        async_run_on_cpu(current_cpu, settle_cpu, RUN_ON_CPU_NULL);
    }
}

/* With the lock held. Later changes do not count, or they could starve it. */
static bool is_settled(uint32_t newest)
{
    Call *call;

    if (published.error) {
        /* Hold the guest back until it is fenced, or this process ends. */
        return dvm_is_fenced() && !dvm_is_worker();
    }
    QTAILQ_FOREACH(call, &calls, link) {
        if (call->batch == &published) {
            return (int32_t)(call->id - newest) > 0;
        }
    }
    return true;
}

void dvm_settle(void)
{
    uint32_t newest;
    bool held;

    if (!dvm.mesh) {
        return;
    }
    WITH_QEMU_LOCK_GUARD(&lock) {
        newest = last_call;
        if (is_settled(newest)) {
            return;
        }
    }
    held = drop_bql();
    WITH_QEMU_LOCK_GUARD(&lock) {
        while (!is_settled(newest)) {
            qemu_cond_wait(&published.answered, &lock);
        }
    }
    if (held) {
        bql_lock();
    }
}

static bool is_in_stage(const DvmHandler *handler)
{
    return handler->stage == DVM_ANY_STAGE ||
           qatomic_load_acquire(&dvm.stage) ==
           (handler->stage ?: DVM_STAGE_STARTED);
}

static void handle(DsmNode from, const Header *request, size_t size)
{
    const DvmHandler *handler = handlers[request->type];
    g_autoptr(GByteArray) reply = request->call ? g_byte_array_new() : NULL;
    Header header = { DVM_MSG_REPLY, NO_CPU, request->call };
    DvmMessage message = {
        .from = from,
        .cpu = dvm_cpu_by_index(request->cpu),
        .data = request + 1,
        .size = size,
        .reply = reply,
    };
    Error *error = NULL;

    trace_dvm_message_handle(from, handler->name, (int16_t)request->cpu);
    if (is_in_stage(handler)) {
        handler->handle(&message, &error);
    } else {
        error_setg(&error, "that step of joining is over");
    }
    if (error) {
        const char *text = error_get_pretty(error);

        header.type = DVM_MSG_ERROR;
        if (reply) {
            transmit(from, header, text, strlen(text));
        } else {
            dvm_fail("%s from node %u: %s", handler->name, from, text);
        }
        error_free(error);
    } else if (reply) {
        transmit(from, header, reply->data, reply->len);
    }
}

static void deliver(Delivery *delivery)
{
    handle(delivery->from, &delivery->header, delivery->size);
    g_free(delivery);
}

static void deliver_on_cpu(CPUState *cpu, run_on_cpu_data delivery)
{
    deliver(delivery.host_ptr);
}

static void *control_thread(void *unused)
{
    rcu_register_thread();
    for (;;) {
        Delivery *delivery = g_async_queue_pop(control_queue);

        BQL_LOCK_GUARD();
        deliver(delivery);
    }
    return NULL;
}

static void deliver_on_main(void *unused)
{
    Delivery *delivery;

    while ((delivery = g_async_queue_try_pop(main_queue))) {
        deliver(delivery);
    }
}

void dvm_message_serve_one(void)
{
    Delivery *delivery;

    bql_unlock();
    delivery = g_async_queue_pop(main_queue);
    bql_lock();
    deliver(delivery);
}

static bool fits(const DvmHandler *handler, DsmNode from, const Header *header,
                 size_t size)
{
    CPUState *cpu;

    if (!is_in_stage(handler)) {
        return false;
    }
    if (size < handler->size ||
        (handler->item_size ? (size - handler->size) % handler->item_size
                            : size != handler->size)) {
        return false;
    }
    if ((handler->route == DVM_FROM_NODE0 && from) ||
        (handler->route == DVM_TO_NODE0 && dvm.self) ||
        (handler->answers && !header->call)) {
        return false;
    }
    cpu = dvm_cpu_by_index(header->cpu);
    switch (handler->context) {
    case DVM_ON_CPU:
        return cpu && dvm_cpu_is_local(cpu);
    case DVM_ON_SHADOW:
        return cpu && dvm_cpu_node(cpu) == from;
    default:
        return true;
    }
}

bool dvm_message_receive(DsmNode from, const void *data, size_t size)
{
    const Header *header = data;
    const DvmHandler *handler;
    Delivery *delivery;

    if (size < sizeof(*header) || header->type >= DVM_MSG__MAX) {
        return false;
    }
    size -= sizeof(*header);
    if (header->type == DVM_MSG_REPLY || header->type == DVM_MSG_ERROR) {
        return receive_reply(from, header, size);
    }
    handler = handlers[header->type];
    if (!fits(handler, from, header, size)) {
        return false;
    }
    if (handler->context == DVM_ON_LOOP) {
        handle(from, header, size);
        return true;
    }

    delivery = g_malloc(sizeof(*delivery) + size);
    *delivery = (Delivery) { from, size, *header };
    memcpy(delivery->data, header + 1, size);
    if (handler->context == DVM_ON_CONTROL) {
        g_async_queue_push(control_queue, delivery);
    } else if (handler->context == DVM_ON_MAIN) {
        g_async_queue_push(main_queue, delivery);
        qemu_bh_schedule(main_bh);
    } else {
        async_run_on_cpu(dvm_cpu_by_index(header->cpu), deliver_on_cpu,
                         RUN_ON_CPU_HOST_PTR(delivery));
    }
    return true;
}

void dvm_message_init(void)
{
    QemuThread thread;

    qemu_mutex_init(&lock);
    qemu_cond_init(&published.answered);
    control_queue = g_async_queue_new();
    main_queue = g_async_queue_new();
    /* No nested event loop runs this context, so handlers do not nest. */
    main_bh = aio_bh_new(iohandler_get_aio_context(), deliver_on_main, NULL);
    qemu_thread_create(&thread, "dvm-control", control_thread, NULL,
                       QEMU_THREAD_DETACHED);
}
