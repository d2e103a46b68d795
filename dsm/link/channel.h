/*
 * A stream with buffers and TLS 1.3 on it. Both ends prove that they have the
 * pre-shared key; what follows is encrypted unless both switch that off.
 *
 * For the loop's thread. Once the handshake is over any thread may write and
 * flush, under a lock that also covers dsm_channel_decrypt().
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_CHANNEL_H
#define DSM_LINK_CHANNEL_H

#include <errno.h>
#include <gnutls/gnutls.h>

#include "dsm/link/key.h"
#include "dsm/link/transport.h"

/* The code of an error that asking the same process again would not cure. */
#define DSM_DENIED EKEYREJECTED

typedef struct DsmCredentials DsmCredentials;

typedef struct DsmChannel {
    DsmStream *stream;
    /* What the peer sent, for the user to read and drop. */
    DsmBuffer input;

    const DsmCredentials *credentials;
    /* NULL once the channel is in the clear. */
    gnutls_session_t session;
    bool dialled;
    /* Whom the caller claimed to be. */
    enum { DSM_CLAIM_NONE, DSM_CLAIM_MATCHES, DSM_CLAIM_DIFFERS } claim;
    DsmBuffer records;
    DsmBuffer output;
} DsmChannel;

/* Without a @key, only peers that the kernel vouches for get in. */
DsmCredentials *dsm_credentials_new(const DsmKey *key, GError **error);
void dsm_credentials_free(DsmCredentials *credentials);

/* Takes over @stream, even if it fails. */
DsmChannel *dsm_channel_new(DsmStream *stream,
                            const DsmCredentials *credentials, bool dialled,
                            GError **error);
void dsm_channel_free(DsmChannel *channel);

/* Reads the stream once. False when it has ended. */
bool dsm_channel_read(DsmChannel *channel, GError **error);
/*
 * Goes on with what has been read. Returns 1 when the peer is authenticated,
 * 0 if that needs more, and -1 on failure. Flush afterwards in each case.
 */
int dsm_channel_handshake(DsmChannel *channel, GError **error);
/* Moves whole records to @channel->input, until that holds @enough bytes. */
bool dsm_channel_decrypt(DsmChannel *channel, size_t enough, GError **error);
/* Every later byte, in both directions, goes in the clear. */
void dsm_channel_stop_encrypting(DsmChannel *channel);

/*
 * Takes all of @parts, and writes as much as the stream has room for. Both
 * return true if nothing is left over for a later flush.
 */
bool dsm_channel_write(DsmChannel *channel, const struct iovec *parts,
                       unsigned count);
bool dsm_channel_flush(DsmChannel *channel);

#endif
