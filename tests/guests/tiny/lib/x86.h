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

/* inb(), outb(), readb() and writeb(), and the same for w and l. */
#define DEFINE_PORT_ACCESSORS(suffix, type)                                  \
    static inline type in##suffix(uint16_t port)                             \
    {                                                                        \
        type value;                                                          \
        asm volatile("in %1, %0" : "=a"(value) : "d"(port) : "memory");      \
        return value;                                                        \
    }                                                                        \
    static inline void out##suffix(uint16_t port, type value)                \
    {                                                                        \
        asm volatile("out %0, %1" : : "a"(value), "d"(port) : "memory");     \
    }

#define DEFINE_MEMORY_ACCESSORS(suffix, type)                                \
    static inline type read##suffix(uintptr_t address)                       \
    {                                                                        \
        type value;                                                          \
        asm volatile("mov (%1), %0" : "=r"(value) : "r"(address) : "memory");\
        return value;                                                        \
    }                                                                        \
    static inline void write##suffix(uintptr_t address, type value)          \
    {                                                                        \
        asm volatile("mov %0, (%1)" : : "r"(value), "r"(address) : "memory");\
    }

DEFINE_PORT_ACCESSORS(b, uint8_t)
DEFINE_PORT_ACCESSORS(w, uint16_t)
DEFINE_PORT_ACCESSORS(l, uint32_t)
DEFINE_MEMORY_ACCESSORS(b, uint8_t)
DEFINE_MEMORY_ACCESSORS(w, uint16_t)
DEFINE_MEMORY_ACCESSORS(l, uint32_t)
DEFINE_MEMORY_ACCESSORS(q, uint64_t)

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
