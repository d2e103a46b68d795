/*
 * Reads the key file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "dsm/link/key.h"

#define MAX_FILE_SIZE 4096
#define UTF8_BOM "\xef\xbb\xbf"
#define HOW_TO_MAKE_ONE \
    "make one with '(umask 077; openssl rand -hex 32 >FILE)'"

static bool parse(DsmKey *key, const char *text, size_t size)
{
    const char *end = text + size;

    if (size >= strlen(UTF8_BOM) && !memcmp(text, UTF8_BOM, strlen(UTF8_BOM))) {
        text += strlen(UTF8_BOM);
    }
    while (text < end && g_ascii_isspace(*text)) {
        text++;
    }
    while (text < end && g_ascii_isspace(end[-1])) {
        end--;
    }
    if (end - text != 2 * sizeof(key->bytes)) {
        return false;
    }
    for (size_t i = 0; i < sizeof(key->bytes); i++) {
        int high = g_ascii_xdigit_value(text[2 * i]);
        int low = g_ascii_xdigit_value(text[2 * i + 1]);

        if (high < 0 || low < 0) {
            return false;
        }
        key->bytes[i] = high << 4 | low;
    }
    return true;
}

bool dsm_key_load(DsmKey *key, const char *path, GError **error)
{
    FILE *file = fopen(path, "re");
    char text[MAX_FILE_SIZE];
    struct stat status;
    size_t size = 0;
    bool loaded = false;

    if (file) {
        /* Leaves no copy of the secret in stdio's buffer. */
        setbuf(file, NULL);
        size = fread(text, 1, sizeof(text), file);
    }
    if (!file || ferror(file) || fstat(fileno(file), &status)) {
        int code = errno;

        g_set_error(error, DSM_ERROR, code,
                    "cannot read key file '%s': %s; check the path, or "
                    HOW_TO_MAKE_ONE, path, g_strerror(code));
    } else if (status.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) {
        g_set_error(error, DSM_ERROR, EPERM,
                    "key file '%s' is open to other users; run 'chmod 600' "
                    "on it", path);
    } else if (size == sizeof(text) || !parse(key, text, size)) {
        g_set_error(error, DSM_ERROR, EINVAL,
                    "key file '%s' must hold 64 hex digits and nothing else, "
                    "in ASCII or UTF-8; " HOW_TO_MAKE_ONE, path);
    } else {
        loaded = true;
    }
    explicit_bzero(text, sizeof(text));
    if (file) {
        fclose(file);
    }
    return loaded;
}
