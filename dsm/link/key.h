/*
 * The cluster's secret.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_KEY_H
#define DSM_LINK_KEY_H

#include "dsm/types.h"

typedef struct DsmKey {
    uint8_t bytes[32];
} DsmKey;

/*
 * Reads 64 hex digits of either case, with any white space around them.
 * No error message quotes the file's content.
 */
bool dsm_key_load(DsmKey *key, const char *path, GError **error);

#endif
