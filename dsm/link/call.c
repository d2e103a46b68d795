/*
 * A connection from its first byte until its hellos are through, on either
 * end. Each has a deadline, and callers are few, so that none can hold a node.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/link/mesh-private.h"

typedef enum CallStage {
    CALL_AUTHENTICATING,
    CALL_GREETING,
    /* A caller has had its answer. Hanging up first could destroy that. */
    CALL_LINGERING,
} CallStage;

struct DsmCall {
    DsmMesh *mesh;
    GList link;
    DsmChannel *channel;
    CallStage stage;
    DsmTimer deadline;
    /* This end's. */
    DsmHello hello;
    /* NULL for a caller. */
    DsmCallFunc *done;
    void *opaque;
};

static DsmChannel *take_channel(DsmCall *call)
{
    DsmMesh *mesh = call->mesh;
    DsmChannel *channel = call->channel;

    g_queue_unlink(call->done ? &mesh->dialled : &mesh->callers, &call->link);
    dsm_loop_set_timer(mesh->loop, &call->deadline, DSM_NEVER);
    g_free(call);
    return channel;
}

void dsm_call_cancel(DsmCall *call)
{
    dsm_channel_free(take_channel(call));
}

static void turn_away(DsmMesh *mesh, const DsmStream *stream, const char *why)
{
    g_autofree char *who = stream ? dsm_endpoint_format(&stream->remote) : NULL;
    g_autofree char *reason = g_strdup_printf("%s: %s", who ?: "a caller", why);

    if (mesh->ops.turned_away && !mesh->closing) {
        mesh->ops.turned_away(mesh->opaque, reason);
    }
}

static void fail(DsmCall *call, const GError *error)
{
    DsmCallFunc *done = call->done;
    void *opaque = call->opaque;
    /* Nodes that heal a link give up calls as a matter of course. */
    bool hung_up = error->code == ECONNRESET || error->code == EPIPE;

    if (!done && call->stage != CALL_LINGERING &&
        !(hung_up && call->mesh->joined)) {
        turn_away(call->mesh, call->channel->stream,
                  hung_up ? "it hung up in the handshake" : error->message);
    }
    dsm_call_cancel(call);
    if (done) {
        done(opaque, NULL, NULL, error);
    }
}

static void give_up(DsmCall *call, int code, const char *reason)
{
    g_autoptr(GError) error = g_error_new_literal(DSM_ERROR, code, reason);

    fail(call, error);
}

static void expired(void *opaque)
{
    DsmCall *call = opaque;

    give_up(call, ETIMEDOUT, call->done ?
            "no answer; check the address, the network and any firewall" :
            "it did not finish its handshake in time");
}

/* Ends a call in which the other end is at fault, and can be told so. */
static void refuse(DsmCall *call, const GError *error)
{
    if (call->done) {
        fail(call, error);
    } else {
        turn_away(call->mesh, call->channel->stream, error->message);
        call->stage = CALL_LINGERING;
    }
}

static void send_hello(DsmCall *call)
{
    struct iovec part = { &call->hello, sizeof(call->hello) };

    dsm_channel_write(call->channel, &part, 1);
}

/* Hands over the channel, in the mode that the two hellos agree on. */
static DsmChannel *establish(DsmCall *call, const DsmHello *theirs)
{
    if (call->channel->stream->local.transport == DSM_TRANSPORT_UNIX ||
        (!call->hello.encrypt && !theirs->encrypt)) {
        dsm_channel_stop_encrypting(call->channel);
    }
    return take_channel(call);
}

static void take_answer(DsmCall *call, const DsmHello *answer)
{
    g_autoptr(GError) error = NULL;
    DsmCallFunc *done = call->done;
    void *opaque = call->opaque;

    if (dsm_hello_check_answer(&call->hello, answer, &error)) {
        done(opaque, establish(call, answer), answer, NULL);
    } else {
        fail(call, error);
    }
}

static void answer_hello(DsmCall *call, const DsmHello *hello)
{
    DsmMesh *mesh = call->mesh;
    DsmStream *stream = call->channel->stream;
    DsmVerdict verdict = DSM_VERDICT_MALFORMED;
    g_autoptr(GError) error = NULL;

    if (dsm_hello_check(hello, stream->local.transport, &error)) {
        verdict = dsm_mesh_judge(mesh, hello);
    }
    call->hello = dsm_mesh_make_hello(mesh, hello->from);
    call->hello.verdict = verdict;
    call->hello.peer_incarnation = hello->incarnation;
    if (verdict == DSM_VERDICT_WELCOME) {
        /* A worker that is about to join has only these to go by. */
        call->hello.from = hello->to;
        memcpy(call->hello.uuid, hello->uuid, sizeof(hello->uuid));
    }
    send_hello(call);
    call->stage = CALL_LINGERING;

    if (verdict == DSM_VERDICT_WELCOME && !hello->probe) {
        dsm_mesh_admit(mesh, establish(call, hello), hello);
    } else if (verdict != DSM_VERDICT_WELCOME &&
               verdict != DSM_VERDICT_NOT_YET && verdict != DSM_VERDICT_ENDED) {
        turn_away(mesh, stream,
                  error ? error->message : dsm_verdict_describe(verdict));
    }
}

static void greet(DsmCall *call)
{
    DsmBuffer *input = &call->channel->input;
    g_autoptr(GError) error = NULL;
    DsmHello theirs;

    if (!dsm_channel_decrypt(call->channel, sizeof(theirs), &error)) {
        fail(call, error);
    } else if (input->size >= sizeof(theirs)) {
        memcpy(&theirs, dsm_buffer_data(input), sizeof(theirs));
        dsm_buffer_drop(input, sizeof(theirs));
        if (call->done) {
            take_answer(call, &theirs);
        } else {
            answer_hello(call, &theirs);
        }
    }
}

static void authenticate(DsmCall *call)
{
    g_autoptr(GError) error = NULL;
    int result = dsm_channel_handshake(call->channel, &error);

    dsm_channel_flush(call->channel);
    if (result < 0) {
        refuse(call, error);
    }
    if (result <= 0) {
        return;
    }
    call->stage = CALL_GREETING;
    if (call->done) {
        call->hello.callback = call->channel->stream->local;
        if (!call->hello.probe &&
            !dsm_mesh_find_callback(call->mesh, &call->hello.callback,
                                    &error)) {
            fail(call, error);
            return;
        }
        send_hello(call);
    }
    greet(call);
}

static void ready(void *opaque, bool readable)
{
    DsmCall *call = opaque;
    g_autoptr(GError) error = NULL;

    dsm_channel_flush(call->channel);
    if (readable && !dsm_channel_read(call->channel, &error)) {
        fail(call, error);
    } else if (call->stage == CALL_AUTHENTICATING) {
        authenticate(call);
    } else if (call->stage == CALL_GREETING) {
        greet(call);
    } else {
        dsm_buffer_clear(&call->channel->records);
    }
}

static DsmCall *call_new(DsmMesh *mesh, DsmStream *stream, DsmCallFunc *done,
                         int64_t timeout, GError **error)
{
    DsmChannel *channel = dsm_channel_new(stream, mesh->credentials,
                                          done != NULL, error);
    DsmCall *call;

    if (!channel) {
        return NULL;
    }
    call = g_new(DsmCall, 1);
    *call = (DsmCall) {
        .mesh = mesh,
        .link.data = call,
        .channel = channel,
        .deadline = { .expired = expired, .opaque = call },
        .done = done,
    };
    stream->ready = ready;
    stream->opaque = call;
    g_queue_push_tail_link(done ? &mesh->dialled : &mesh->callers, &call->link);
    dsm_loop_set_timer(mesh->loop, &call->deadline, dsm_now() + timeout);
    return call;
}

DsmCall *dsm_call_dial(DsmMesh *mesh, const DsmEndpoint *remote,
                       const DsmHello *hello, int64_t timeout,
                       DsmCallFunc *done, void *opaque, GError **error)
{
    const DsmTransportOps *ops = dsm_transport_ops(remote);
    DsmStream *stream = ops->dial(mesh->loop, remote, error);
    DsmCall *call;

    call = stream ? call_new(mesh, stream, done, timeout, error) : NULL;
    if (!call) {
        return NULL;
    }
    call->hello = *hello;
    call->opaque = opaque;
    if (dsm_channel_handshake(call->channel, error) < 0) {
        dsm_call_cancel(call);
        return NULL;
    }
    dsm_channel_flush(call->channel);
    return call;
}

void dsm_call_accept(void *opaque, DsmStream *stream, const GError *error)
{
    DsmMesh *mesh = opaque;
    g_autoptr(GError) failure = NULL;

    /* Refusing the newest instead would let idle callers keep node 0 out. */
    if (mesh->callers.length >= (stream ? DSM_MAX_CALLERS : 1)) {
        give_up(g_queue_peek_head(&mesh->callers), EBUSY,
                "it had to make room for a newer caller");
    }
    if (!stream || !call_new(mesh, stream, NULL, DSM_CALL_TIMEOUT, &failure)) {
        turn_away(mesh, NULL, (error ?: failure)->message);
    }
}

void dsm_call_abort_all(DsmMesh *mesh)
{
    DsmCall *call;

    while ((call = g_queue_peek_head(&mesh->dialled) ?:
                   g_queue_peek_head(&mesh->callers))) {
        give_up(call, ECANCELED, "this node is shutting down");
    }
}
