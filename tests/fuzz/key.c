/*
 * Key files. One that is accepted holds the key's digits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dsm/link/key.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int file = memfd_create("key", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);
    g_autoptr(GError) error = NULL;
    DsmKey key;
    bool accepted;

    if (fchmod(file, 0600) || write(file, data, size) != size) {
        g_error("cannot make a key file");
    }
    accepted = dsm_key_load(&key, path, &error);
    close(file);
    fuzz_check_error(accepted, error);
    if (accepted) {
        g_autofree char *text = g_ascii_strdown((const char *)data, size);
        char digits[2 * sizeof(key.bytes) + 1];

        for (size_t i = 0; i < sizeof(key.bytes); i++) {
            g_snprintf(&digits[2 * i], 3, "%02x", key.bytes[i]);
        }
        g_assert(strstr(text, digits));
    }
    return 0;
}
