/*
 * What the libFuzzer targets share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <string.h>

#include "dsm/types.h"

/* What is left of the fuzzer's input. */
typedef struct Fuzz {
    const uint8_t *data;
    size_t size;
} Fuzz;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Flips bits of @object, so that few bytes of input give a nearly valid one. */
static inline void fuzz_flip(Fuzz *fuzz, void *object, size_t size)
{
    for (size_t i = 0; i < size && fuzz->size; i++, fuzz->size--) {
        ((uint8_t *)object)[i] ^= *fuzz->data++;
    }
}

/* 0 once the input has run out. */
static inline uint8_t fuzz_byte(Fuzz *fuzz)
{
    uint8_t byte = 0;

    fuzz_flip(fuzz, &byte, 1);
    return byte;
}

/* Changes a few bytes anywhere in @object, which has at most 256. */
static inline void fuzz_damage(Fuzz *fuzz, void *object, size_t size)
{
    for (unsigned count = fuzz_byte(fuzz) % 16; count; count--) {
        fuzz_flip(fuzz, (uint8_t *)object + fuzz_byte(fuzz) % size, 1);
    }
}

/* Every refusal gives its reason, in one line. */
static inline void fuzz_check_error(bool accepted, const GError *error)
{
    g_assert(accepted == !error);
    g_assert(accepted || (*error->message && !strchr(error->message, '\n')));
}

#endif
