/*
 * Which nodes are up, silent or lost. All of it runs on the service thread,
 * since any other may be waiting for the very node in question.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-events-dvm.h"
#include "qemu/error-report.h"
#include "system/runstate-action.h"
#include "system/runstate.h"
#include "accel/dvm/health.h"
#include "accel/dvm/message.h"

#define WATCH_PERIOD (100 * DSM_MS)
#define EXIT_TIME (1500 * DSM_MS)

/* From a worker, about its link to @node or about itself. A reason follows. */
typedef struct LinkReport {
    uint16_t node;
    uint16_t state;
} LinkReport;

/* When each node's link to each other fell silent, or 0. */
static int64_t silent_since[DVM_MAX_NODES][DVM_MAX_NODES];
static DsmTimer watch;
/* Atomic: the main loop has ended, or is about to. */
static bool quitting;

static void *exit_thread(void *status)
{
    dvm_cluster_close();
    exit(GPOINTER_TO_INT(status));
}

static void exit_abruptly(void *status)
{
    _exit(GPOINTER_TO_INT(status));
}

/*
 * The main loop is of no use here: it may be waiting, itself or through a vCPU,
 * for a page that will never come. Even exit() needs the BQL to tidy up.
 */
static void leave(int status, const char *reason)
{
    static DsmTimer last_resort;
    QemuThread thread;

    if (last_resort.expired || qatomic_read(&dvm.closed)) {
        return;
    }
    if (reason) {
        error_report("dvm: %s", reason);
    }
    last_resort.expired = exit_abruptly;
    last_resort.opaque = GINT_TO_POINTER(status);
    dsm_loop_set_timer(dvm.loop, &last_resort, dsm_now() + EXIT_TIME);
    qemu_thread_create(&thread, "dvm-exit", exit_thread, last_resort.opaque,
                       QEMU_THREAD_DETACHED);
}

static bool has_started(void)
{
    return qatomic_load_acquire(&dvm.stage) == DVM_STAGE_STARTED;
}

static void set_state(DsmNode node, DvmNodeState state, const char *reason)
{
    DvmNodeState old = dvm.nodes[node].state;

    if (old != state && old != DVM_NODE_STATE_LOST) {
        qatomic_set(&dvm.nodes[node].state, state);
        qapi_event_send_dvm_node_state(node, state, reason);
    }
}

static void lose(DsmNode node, const char *reason)
{
    g_autofree char *name = dvm_node_name(node);
    g_autofree char *text = node == dvm.self ? g_strdup(reason) :
                            g_strdup_printf("lost %s: %s", name, reason);

    /* Until then a loss is a failure to start, with no monitor to keep. */
    if (dvm_is_worker() || !qatomic_read(&dvm.is_built)) {
        leave(EXIT_FAILURE, text);
    } else if (dvm.nodes[node].state != DVM_NODE_STATE_LOST) {
        dvm_fence_guest(text);
        set_state(node, DVM_NODE_STATE_LOST, reason);
        if (node) {
            dsm_mesh_fence(dvm.mesh, node);
        }
    }
}

/* Since when @node has been silent to this node, or to a worker that is not. */
static int64_t silence(DsmNode node)
{
    int64_t since = silent_since[dvm.self][node];

    DVM_FOREACH_PEER(other) {
        if (!since && !silent_since[dvm.self][other] &&
            dvm.nodes[other].state != DVM_NODE_STATE_LOST) {
            since = silent_since[other][node];
        }
    }
    return since;
}

static bool is_quitting(void)
{
    ShutdownCause cause = qemu_shutdown_requested_get();

    return qatomic_read(&quitting) || cause == SHUTDOWN_CAUSE_HOST_SIGNAL ||
           cause == SHUTDOWN_CAUSE_HOST_QMP_QUIT;
}

/* Runs for as long as any link is silent. */
static void watch_silence(void *unused)
{
    int64_t timeout = dvm.options.link_timeout * DSM_SECOND;
    bool any = false;

    DVM_FOREACH_PEER(node) {
        int64_t since = silence(node);

        if (!since || dvm.nodes[node].state == DVM_NODE_STATE_LOST) {
            continue;
        }
        any = true;
        if (is_quitting()) {
            lose(node, "it is silent, and QEMU was told to quit");
        } else if (timeout && dsm_now() - since >= timeout &&
                   (!dvm_is_worker() || !node)) {
            lose(node, "it has been silent for longer than link-timeout");
        }
    }
    if (any) {
        dsm_loop_set_timer(dvm.loop, &watch, dsm_now() + WATCH_PERIOD);
    }
}

static void note_link(DsmNode from, DsmNode to, bool silent, const char *reason)
{
    silent_since[from][to] = !silent ? 0 : silent_since[from][to] ?: dsm_now();
    DVM_FOREACH_PEER(node) {
        set_state(node, silence(node) ? DVM_NODE_STATE_RECONNECTING
                                      : DVM_NODE_STATE_UP, reason);
    }
    watch_silence(NULL);
}

static void report(DsmNode node, DsmLinkState state, const char *reason)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    LinkReport header = { node, state };

    g_byte_array_append(bytes, (uint8_t *)&header, sizeof(header));
    g_byte_array_append(bytes, (const uint8_t *)reason,
                        reason ? strlen(reason) : 0);
    dvm_post(0, &(DvmRequest) {
        DVM_MSG_LINK_REPORT, NULL, bytes->data, bytes->len
    });
}

static void handle_report(const DvmMessage *message, Error **errp)
{
    const LinkReport *report = message->data;
    g_autofree char *text = g_strndup((const char *)(report + 1),
                                      message->size - sizeof(*report));
    g_autofree char *reason = g_utf8_make_valid(text, -1);

    if (!report->node || report->node >= dvm.node_count) {
        error_setg(errp, "there is no such worker");
    } else if (report->state >= DSM_LINK_LOST) {
        lose(report->node, reason);
    } else {
        note_link(message->from, report->node, report->state != DSM_LINK_UP,
                  *reason ? reason : NULL);
    }
}

static const DvmHandler health_handlers[] = {
    DVM_HANDLER(LINK_REPORT, handle_report, DVM_ON_LOOP, DVM_TO_NODE0,
                .stage = DVM_ANY_STAGE, .size = sizeof(LinkReport),
                .item_size = 1),
};

DVM_REGISTER_HANDLERS(health_handlers)

void dvm_link_changed(DsmNode node, DsmLinkState state, const char *reason)
{
    bool between_workers = dvm_is_worker() && node;

    /* A worker that says goodbye says it to node 0 as well. */
    if (between_workers && state != DSM_LINK_CLOSED) {
        report(node, state, reason);
    }
    if (state < DSM_LINK_LOST || between_workers) {
        note_link(dvm.self, node, state != DSM_LINK_UP, reason);
    } else if (state == DSM_LINK_LOST || !dvm_is_worker()) {
        lose(node, state == DSM_LINK_LOST ? reason : "it has quit");
    } else if (has_started()) {
        leave(EXIT_SUCCESS, NULL);
    } else {
        leave(EXIT_FAILURE, dvm.options.is_local_peer ? NULL :
              "node 0 could not start the guest; its output says why");
    }
}

static void fail(void *opaque)
{
    g_autofree char *reason = opaque;

    if (dvm_is_worker()) {
        report(dvm.self, DSM_LINK_LOST, reason);
        leave(EXIT_FAILURE, dvm.options.is_local_peer ? NULL : reason);
    } else {
        lose(0, reason);
    }
}

void dvm_fail(const char *format, ...)
{
    va_list arguments;
    char *reason;

    va_start(arguments, format);
    reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!dvm.loop) {
        error_report("dvm: %s", reason);
        exit(EXIT_FAILURE);
    }
    dsm_loop_post(dvm.loop, fail, reason);
}

static void fence_if_silent(void *opaque)
{
    DsmNode node = GPOINTER_TO_UINT(opaque);

    if (dvm.nodes[node].state == DVM_NODE_STATE_RECONNECTING) {
        lose(node, "the operator has fenced it");
    }
}

bool dvm_fence_if_silent(DsmNode node)
{
    dsm_loop_call(dvm.loop, fence_if_silent, GUINT_TO_POINTER(node));
    return qatomic_read(&dvm.nodes[node].state) == DVM_NODE_STATE_LOST;
}

static void note_shutdown(Notifier *notifier, void *cause)
{
    if (shutdown_action != SHUTDOWN_ACTION_PAUSE) {
        qatomic_set(&quitting, true);
    }
}

void dvm_health_init(void)
{
    static Notifier shutdown = { .notify = note_shutdown };

    watch.expired = watch_silence;
    qemu_register_shutdown_notifier(&shutdown);
}
