/*
 * Single x86 instructions, for the tiny guests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TINY_X86_H
#define TINY_X86_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each access is one instruction of just that size, aligned or not. */
#define DEFINE_READ(name, type, where, code, constraint)                      \
    static inline type name(where from)                                       \
    {                                                                         \
        type value;                                                           \
        asm volatile(code : "=a"(value) : constraint(from) : "memory");       \
        return value;                                                         \
    }

#define DEFINE_WRITE(name, type, where, code, constraint)                     \
    static inline void name(where to, type value)                             \
    {                                                                         \
        asm volatile(code : : "a"(value), constraint(to) : "memory");         \
    }

DEFINE_READ(inb, uint8_t, uint16_t, "in %1, %0", "d")
DEFINE_READ(inw, uint16_t, uint16_t, "in %1, %0", "d")
DEFINE_READ(inl, uint32_t, uint16_t, "in %1, %0", "d")
DEFINE_WRITE(outb, uint8_t, uint16_t, "out %0, %1", "d")
DEFINE_WRITE(outw, uint16_t, uint16_t, "out %0, %1", "d")
DEFINE_WRITE(outl, uint32_t, uint16_t, "out %0, %1", "d")
DEFINE_READ(readb, uint8_t, uintptr_t, "mov (%1), %0", "r")
DEFINE_READ(readw, uint16_t, uintptr_t, "mov (%1), %0", "r")
DEFINE_READ(readl, uint32_t, uintptr_t, "mov (%1), %0", "r")
DEFINE_READ(readq, uint64_t, uintptr_t, "mov (%1), %0", "r")
DEFINE_WRITE(writeb, uint8_t, uintptr_t, "mov %0, (%1)", "r")
DEFINE_WRITE(writew, uint16_t, uintptr_t, "mov %0, (%1)", "r")
DEFINE_WRITE(writel, uint32_t, uintptr_t, "mov %0, (%1)", "r")
DEFINE_WRITE(writeq, uint64_t, uintptr_t, "mov %0, (%1)", "r")

static inline uint64_t rdmsr(uint32_t index)
{
    uint32_t low, high;

    asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(index) : "memory");
    return (uint64_t)high << 32 | low;
}

static inline void wrmsr(uint32_t index, uint64_t value)
{
    asm volatile("wrmsr" : : "c"(index), "a"((uint32_t)value), "d"(value >> 32)
                 : "memory");
}

/* Not before earlier loads, nor after later ones. */
static inline uint64_t rdtsc(void)
{
    uint32_t low, high;

    asm volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
}

typedef struct Cpuid {
    uint32_t eax, ebx, ecx, edx;
} Cpuid;

/* Also the serialising instruction that modified code calls for. */
static inline Cpuid cpuid(uint32_t leaf)
{
    Cpuid r;

    asm volatile("cpuid" : "=a"(r.eax), "=b"(r.ebx), "=c"(r.ecx), "=d"(r.edx)
                 : "a"(leaf), "c"(0) : "memory");
    return r;
}

static inline void cli(void)
{
    asm volatile("cli" : : : "memory");
}

static inline void sti(void)
{
    asm volatile("sti" : : : "memory");
}

/* No interrupt can slip in between the two. */
static inline void sti_hlt(void)
{
    asm volatile("sti; hlt" : : : "memory");
}

static inline bool interrupts_enabled(void)
{
    return __builtin_ia32_readeflags_u64() & 0x200;
}

static inline void lidt(const void *base, uint16_t limit)
{
    uint64_t pointer[2] = { (uint64_t)limit << 48, (uintptr_t)base };

    asm volatile("lidt 6(%0)" : : "r"(pointer) : "memory");
}

static inline void copy(uintptr_t to, const void *from, size_t size)
{
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

#endif
