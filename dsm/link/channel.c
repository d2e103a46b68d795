/*
 * Authentication and encryption, by GnuTLS.
 *
 * GnuTLS only ever sees two buffers. So it never waits for room, and however
 * many records there are, they take one read or write of the stream.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/link/channel.h"

#define PRIORITIES "NONE:+VERS-TLS1.3:+ECDHE-PSK:+GROUP-X25519:" \
                   "+GROUP-SECP256R1:+AES-128-GCM:+AEAD:+SIGN-ALL"
#define READ_SIZE (128 * 1024)
#define MAX_RECORD 16384
#define MAX_HANDSHAKE 8192

/*
 * A node without a key runs the same handshake with a key of zeros, under
 * another name. That proves nothing, but lets each end say which lacks a key.
 */
#define NAME_WITH_KEY "dvm"
#define NAME_WITHOUT_KEY "dvm-no-key"

struct DsmCredentials {
    bool keyed;
    DsmKey key;
    gnutls_priority_t priorities;
    gnutls_psk_client_credentials_t client;
    gnutls_psk_server_credentials_t server;
};

static const char *name_of(const DsmCredentials *credentials)
{
    return credentials->keyed ? NAME_WITH_KEY : NAME_WITHOUT_KEY;
}

static int find_key(gnutls_session_t session, const char *name,
                    gnutls_datum_t *datum)
{
    DsmChannel *channel = gnutls_session_get_ptr(session);
    const DsmKey *key = &channel->credentials->key;

    if (!g_str_equal(name, name_of(channel->credentials))) {
        if (g_str_has_prefix(name, NAME_WITH_KEY)) {
            channel->claim = DSM_CLAIM_DIFFERS;
        }
        return -1;
    }
    channel->claim = DSM_CLAIM_MATCHES;
    datum->size = sizeof(*key);
    datum->data = gnutls_malloc(sizeof(*key));
    if (!datum->data) {
        return -1;
    }
    memcpy(datum->data, key, sizeof(*key));
    return 0;
}

static void set_setup_error(GError **error, int result)
{
    g_set_error(error, DSM_ERROR, ENOTSUP,
                "GnuTLS cannot set up TLS 1.3 with a pre-shared key (%s); "
                "check this host's crypto policy", gnutls_strerror(result));
}

DsmCredentials *dsm_credentials_new(const DsmKey *key, GError **error)
{
    DsmCredentials *c = g_new0(DsmCredentials, 1);
    gnutls_datum_t datum = { c->key.bytes, sizeof(c->key.bytes) };
    int result;

    if (key) {
        c->keyed = true;
        c->key = *key;
    }
    result = gnutls_priority_init(&c->priorities, PRIORITIES, NULL) ?:
             gnutls_psk_allocate_server_credentials(&c->server) ?:
             gnutls_psk_allocate_client_credentials(&c->client) ?:
             gnutls_psk_set_client_credentials(c->client, name_of(c), &datum,
                                               GNUTLS_PSK_KEY_RAW);
    if (result) {
        set_setup_error(error, result);
        dsm_credentials_free(c);
        return NULL;
    }
    gnutls_psk_set_server_credentials_function(c->server, find_key);
    return c;
}

void dsm_credentials_free(DsmCredentials *c)
{
    g_clear_pointer(&c->client, gnutls_psk_free_client_credentials);
    g_clear_pointer(&c->server, gnutls_psk_free_server_credentials);
    g_clear_pointer(&c->priorities, gnutls_priority_deinit);
    explicit_bzero(&c->key, sizeof(c->key));
    g_free(c);
}

static ssize_t pull(gnutls_transport_ptr_t opaque, void *data, size_t size)
{
    DsmChannel *channel = opaque;

    size = MIN(size, channel->records.size);
    if (!size) {
        gnutls_transport_set_errno(channel->session, EAGAIN);
        return -1;
    }
    memcpy(data, dsm_buffer_data(&channel->records), size);
    dsm_buffer_drop(&channel->records, size);
    return size;
}

static int can_pull(gnutls_transport_ptr_t opaque, unsigned milliseconds)
{
    DsmChannel *channel = opaque;

    return channel->records.size > 0;
}

static ssize_t push(gnutls_transport_ptr_t opaque, const giovec_t *parts,
                    int count)
{
    DsmChannel *channel = opaque;

    dsm_buffer_append(&channel->output, parts, count, 0);
    return dsm_iov_size(parts, count);
}

DsmChannel *dsm_channel_new(DsmStream *stream, const DsmCredentials *c,
                            bool dialled, GError **error)
{
    DsmChannel *channel = g_new0(DsmChannel, 1);
    unsigned flags = (dialled ? GNUTLS_CLIENT : GNUTLS_SERVER) |
                     GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS;
    gnutls_session_t session = NULL;
    int result;

    result = gnutls_init(&session, flags) ?:
             gnutls_priority_set(session, c->priorities) ?:
             gnutls_credentials_set(session, GNUTLS_CRD_PSK,
                                    dialled ? (void *)c->client : c->server);
    *channel = (DsmChannel) {
        .stream = stream,
        .credentials = c,
        .session = session,
        .dialled = dialled,
    };
    if (result) {
        set_setup_error(error, result);
        dsm_channel_free(channel);
        return NULL;
    }
    gnutls_session_set_ptr(session, channel);
    gnutls_transport_set_ptr(session, channel);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_pull_timeout_function(session, can_pull);
    gnutls_transport_set_vec_push_function(session, push);
    gnutls_handshake_set_timeout(session, 0);
    gnutls_handshake_set_max_packet_length(session, MAX_HANDSHAKE);
    return channel;
}

void dsm_channel_free(DsmChannel *channel)
{
    channel->stream->ops->close(channel->stream);
    g_clear_pointer(&channel->session, gnutls_deinit);
    dsm_buffer_clear(&channel->input);
    dsm_buffer_clear(&channel->records);
    dsm_buffer_clear(&channel->output);
    g_free(channel);
}

bool dsm_channel_read(DsmChannel *channel, GError **error)
{
    DsmStream *stream = channel->stream;
    DsmBuffer *to = channel->session ? &channel->records : &channel->input;
    ssize_t size = stream->ops->read(stream, dsm_buffer_reserve(to, READ_SIZE),
                                     READ_SIZE, error);

    to->size += MAX(size, 0);
    return size >= 0;
}

/* The alert that a listener sends is the cause as both ends name it. */
static int choose_alert(DsmChannel *channel, int result)
{
    if (result == GNUTLS_E_FATAL_ALERT_RECEIVED) {
        return gnutls_alert_get(channel->session);
    }
    switch (channel->claim) {
    case DSM_CLAIM_MATCHES:
        return GNUTLS_A_DECRYPT_ERROR;
    case DSM_CLAIM_DIFFERS:
        return GNUTLS_A_UNKNOWN_PSK_IDENTITY;
    default:
        return GNUTLS_A_HANDSHAKE_FAILURE;
    }
}

static int fail_handshake(DsmChannel *channel, int alert, GError **error)
{
    const char *reason = "the other end is not a DVM node; check the address";
    int code = DSM_DENIED;

    if (alert == GNUTLS_A_DECRYPT_ERROR) {
        reason = "wrong key; give every node the same key-file";
    } else if (alert == GNUTLS_A_ACCESS_DENIED) {
        reason = "the two ends run as different users; give both a key-file";
    } else if (alert != GNUTLS_A_UNKNOWN_PSK_IDENTITY) {
        code = EPROTO;
    } else if (channel->credentials->keyed) {
        reason = "the other end has no key; give it this node's key-file";
    } else {
        reason = "the other end has a key; give this node the same key-file";
    }
    gnutls_alert_send(channel->session, GNUTLS_AL_FATAL, alert);
    g_set_error_literal(error, DSM_ERROR, code, reason);
    return -1;
}

int dsm_channel_handshake(DsmChannel *channel, GError **error)
{
    size_t before;
    int result;

    if (!channel->credentials->keyed && !channel->stream->vouched) {
        return fail_handshake(channel, GNUTLS_A_ACCESS_DENIED, error);
    }
    do {
        before = channel->records.size;
        result = gnutls_handshake(channel->session);
    } while (result == GNUTLS_E_AGAIN && channel->records.size &&
             channel->records.size < before);

    if (result == GNUTLS_E_AGAIN) {
        return 0;
    }
    if (result < 0 ||
        gnutls_auth_get_type(channel->session) != GNUTLS_CRD_PSK) {
        return fail_handshake(channel, choose_alert(channel, result), error);
    }
    return 1;
}

bool dsm_channel_decrypt(DsmChannel *channel, size_t enough, GError **error)
{
    DsmBuffer *input = &channel->input;

    /* There is room for a whole record, so GnuTLS holds no plain text back. */
    while (channel->records.size && input->size < enough) {
        size_t before = channel->records.size;
        ssize_t size = gnutls_record_recv(channel->session,
                                          dsm_buffer_reserve(input, MAX_RECORD),
                                          MAX_RECORD);

        if (size > 0) {
            input->size += size;
        } else if (size != GNUTLS_E_AGAIN || channel->records.size == before) {
            g_set_error(error, DSM_ERROR, EBADMSG,
                        "a TLS record was refused (%s); check the network",
                        gnutls_strerror(size ?: GNUTLS_E_SESSION_EOF));
            return false;
        }
    }
    return true;
}

void dsm_channel_stop_encrypting(DsmChannel *channel)
{
    /* GnuTLS pulls no byte beyond the record that it needs. */
    struct iovec rest = {
        dsm_buffer_data(&channel->records), channel->records.size
    };

    dsm_buffer_append(&channel->input, &rest, 1, 0);
    dsm_buffer_clear(&channel->records);
    g_clear_pointer(&channel->session, gnutls_deinit);
}

static bool encrypt_part(DsmChannel *channel, const struct iovec *part)
{
    for (size_t done = 0; done < part->iov_len;) {
        ssize_t size = gnutls_record_send(channel->session,
                                          part->iov_base + done,
                                          part->iov_len - done);

        /* GnuTLS returns GNUTLS_E_AGAIN in the course of a key update. */
        if (size < 0 && size != GNUTLS_E_AGAIN) {
            return false;
        }
        done += MAX(size, 0);
    }
    return true;
}

bool dsm_channel_write(DsmChannel *channel, const struct iovec *parts,
                       unsigned count)
{
    DsmStream *stream = channel->stream;

    if (!channel->session) {
        size_t done = channel->output.size ? 0 :
                      stream->ops->write(stream, parts, count);

        dsm_buffer_append(&channel->output, parts, count, done);
        return !channel->output.size;
    }
    for (unsigned i = 0; i < count; i++) {
        if (!encrypt_part(channel, &parts[i])) {
            stream->ops->cut(stream);
            return false;
        }
    }
    return dsm_channel_flush(channel);
}

bool dsm_channel_flush(DsmChannel *channel)
{
    DsmStream *stream = channel->stream;
    DsmBuffer *output = &channel->output;
    struct iovec all = { dsm_buffer_data(output), output->size };

    if (output->size) {
        dsm_buffer_drop(output, stream->ops->write(stream, &all, 1));
    }
    return !output->size;
}
