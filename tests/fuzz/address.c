/*
 * Addresses as users type them. One that is accepted survives being printed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/link/address.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(GError) error = NULL;
    DsmAddress address, again;
    bool accepted = dsm_address_parse(&address, text, &error);

    fuzz_check_error(accepted, error);
    if (accepted) {
        g_autofree char *printed = dsm_address_format(&address);

        g_assert(dsm_address_parse(&again, printed, NULL));
        g_assert(again.transport == address.transport &&
                 again.port == address.port &&
                 g_str_equal(again.name, address.name));
    }
    return 0;
}
