/*
 * Callers at a worker's door: strangers who send anything, and holders of the
 * key whose hellos are damaged and followed by anything.
 *
 * The streams are buffers, and the loop never runs. So no timer fires, and the
 * addresses that the fuzzer puts in a hello are never dialled.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/link/mesh-private.h"
#include "tests/fuzz/fuzz.h"

#define MAX_CALLERS 4

typedef struct Pipe {
    DsmStream stream;
    struct Pipe *other;
    DsmBuffer input;
    bool closed;
} Pipe;

typedef struct Caller {
    Pipe near;
    Pipe far;
} Caller;

static const DsmKey key = { { 1, 2, 3 } };
static DsmCredentials *credentials;
static DsmLoop *loop;
/* A caller has shown that it has the key. */
static bool authenticated;

static ssize_t pipe_read(DsmStream *stream, void *data, size_t size,
                         GError **error)
{
    Pipe *pipe = (Pipe *)stream;

    size = MIN(size, pipe->input.size);
    if (size) {
        memcpy(data, dsm_buffer_data(&pipe->input), size);
        dsm_buffer_drop(&pipe->input, size);
    } else if (pipe->other->closed) {
        dsm_transport_set_error(error, ECONNRESET);
        return -1;
    }
    return size;
}

static size_t pipe_write(DsmStream *stream, const struct iovec *parts,
                         unsigned count)
{
    dsm_buffer_append(&((Pipe *)stream)->other->input, parts, count, 0);
    return dsm_iov_size(parts, count);
}

static void pipe_close(DsmStream *stream)
{
    ((Pipe *)stream)->closed = true;
}

static void pipe_init(Pipe *pipe, Pipe *other, const DsmEndpoint *endpoint)
{
    static const DsmTransportOps ops = {
        .read = pipe_read, .write = pipe_write, .close = pipe_close
    };

    *pipe = (Pipe) { { &ops, *endpoint, *endpoint }, other };
}

static void let_worker_read(Caller *caller)
{
    DsmStream *stream = &caller->far.stream;

    if (!caller->far.closed) {
        stream->ready(stream->opaque, true);
    }
}

static bool receive(void *opaque, DsmNode from, DsmLane lane, int64_t time,
                    const void *data, size_t size)
{
    g_assert(authenticated && from < DSM_MAX_NODES && lane < DSM_LANE_COUNT);
    return !size || ((const uint8_t *)data)[size - 1] != 0xff;
}

static void link_changed(void *opaque, DsmNode node, DsmLinkState state,
                         const char *reason)
{
    g_assert(authenticated && node < DSM_MAX_NODES);
}

static void joined(void *opaque, DsmNode self)
{
    g_assert(authenticated && self && self < DSM_MAX_NODES);
}

static void turned_away(void *opaque, const char *reason)
{
    g_assert(*reason && !strchr(reason, '\n'));
}

/* Takes a length, and that many bytes. */
static struct iovec some_bytes(Fuzz *fuzz)
{
    size_t size = fuzz_byte(fuzz);
    struct iovec part = { (void *)fuzz->data, MIN(size, fuzz->size) };

    fuzz->data += part.iov_len;
    fuzz->size -= part.iov_len;
    return part;
}

static void greet(Caller *caller, DsmChannel *channel, Fuzz *fuzz)
{
    DsmHello hello = {
        .version = DSM_WIRE_VERSION,
        .to = 1,
        .incarnation = 1,
        .callback = caller->near.stream.local,
    };
    g_autoptr(GError) error = NULL;
    DsmHello sent = hello, answer;

    authenticated = true;
    fuzz_damage(fuzz, &sent, sizeof(sent));
    dsm_channel_write(channel, &(struct iovec) { &sent, sizeof(sent) }, 1);
    let_worker_read(caller);

    /* The worker always answers, and its answer is what a dialler parses. */
    g_assert(dsm_channel_read(channel, NULL) &&
             dsm_channel_decrypt(channel, sizeof(answer), NULL) &&
             channel->input.size >= sizeof(answer));
    memcpy(&answer, dsm_buffer_data(&channel->input), sizeof(answer));
    fuzz_damage(fuzz, &answer, sizeof(answer));
    if (!dsm_hello_check_answer(&sent, &answer, &error)) {
        fuzz_check_error(false, error);
    }
    if (!sent.encrypt || hello.callback.transport == DSM_TRANSPORT_UNIX) {
        dsm_channel_stop_encrypting(channel);
    }
}

static void call_with_key(Caller *caller, DsmChannel *channel, Fuzz *fuzz)
{
    struct iovec part;

    for (int turn = 0; dsm_channel_handshake(channel, NULL) != 1; turn++) {
        g_assert(turn < 4);
        dsm_channel_flush(channel);
        let_worker_read(caller);
        dsm_channel_read(channel, NULL);
    }
    greet(caller, channel, fuzz);
    part = some_bytes(fuzz);
    dsm_channel_write(channel, &part, 1);
}

static void call(DsmMesh *mesh, Caller *caller, Fuzz *fuzz)
{
    static const DsmEndpoint endpoints[] = {
        { DSM_TRANSPORT_TCP, sizeof(struct sockaddr_in), .in = { AF_INET } },
        { DSM_TRANSPORT_RDMA, sizeof(struct sockaddr_in6),
          .in6 = { AF_INET6 } },
        { DSM_TRANSPORT_UNIX, 8, .un = { AF_UNIX, "\0fuzz" } },
    };
    uint8_t choice = fuzz_byte(fuzz);
    const DsmEndpoint *endpoint = &endpoints[choice / 4 % 3];
    DsmChannel *channel;
    struct iovec noise;

    pipe_init(&caller->near, &caller->far, endpoint);
    pipe_init(&caller->far, &caller->near, endpoint);
    channel = dsm_channel_new(&caller->near.stream, credentials, true, NULL);
    dsm_call_accept(mesh, &caller->far.stream, NULL);
    if (choice & 1) {
        call_with_key(caller, channel, fuzz);
    } else if (choice & 2) {
        /* Anyone can record the first flight, and replay it with changes. */
        dsm_channel_handshake(channel, NULL);
        fuzz_damage(fuzz, dsm_buffer_data(&channel->output),
                    MIN(channel->output.size, 256));
        dsm_channel_flush(channel);
    }
    noise = some_bytes(fuzz);
    pipe_write(&caller->near.stream, &noise, 1);
    let_worker_read(caller);
    dsm_channel_free(channel);
    if (choice & 128) {
        let_worker_read(caller);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const DsmMeshOps ops = {
        receive, link_changed, joined, turned_away
    };
    Caller callers[MAX_CALLERS] = { 0 };
    Fuzz fuzz = { data, size };
    DsmMesh *mesh;

    loop = loop ?: dsm_loop_new(NULL);
    credentials = credentials ?: dsm_credentials_new(&key, NULL);
    authenticated = false;
    /* A worker in all but that it listens nowhere. */
    mesh = dsm_mesh_new(loop, &(DsmMeshConfig) { .key = &key }, &ops, NULL,
                        NULL);
    mesh->joined = false;

    for (int i = 0; i < MAX_CALLERS && fuzz.size; i++) {
        call(mesh, &callers[i], &fuzz);
    }
    dsm_mesh_free(mesh);
    for (int i = 0; i < MAX_CALLERS; i++) {
        g_assert(!callers[i].far.other || callers[i].far.closed);
        dsm_buffer_clear(&callers[i].near.input);
        dsm_buffer_clear(&callers[i].far.input);
    }
    return 0;
}
