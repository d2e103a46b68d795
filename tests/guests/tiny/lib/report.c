/*
 * Writes to the first serial port, and ends the run through isa-debug-exit.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdarg.h>
#include "tiny.h"

#define SERIAL_DATA 0x3f8
#define SERIAL_STATUS 0x3fd
#define SERIAL_STATUS_EMPTY 0x20
#define DEBUG_EXIT 0x501

static void put_char(char c)
{
    while (!(inb(SERIAL_STATUS) & SERIAL_STATUS_EMPTY)) {
        __builtin_ia32_pause();
    }
    outb(SERIAL_DATA, c);
}

static void put_number(uint64_t number, unsigned base)
{
    if (number >= base) {
        put_number(number / base, base);
    }
    put_char("0123456789abcdef"[number % base]);
}

static void put_formatted(const char *format, va_list arguments)
{
    for (; *format; format++) {
        if (*format != '%') {
            put_char(*format);
        } else if (*++format == 's') {
            for (const char *s = va_arg(arguments, const char *); *s; s++) {
                put_char(*s);
            }
        } else if (*format == 'd') {
            int64_t number = va_arg(arguments, int);

            if (number < 0) {
                put_char('-');
            }
            put_number(number < 0 ? -number : number, 10);
        } else if (*format == 'l') {
            put_number(va_arg(arguments, uint64_t), *++format == 'x' ? 16 : 10);
        } else {
            put_number(va_arg(arguments, unsigned), *format == 'x' ? 16 : 10);
        }
    }
}

void print(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    put_formatted(format, arguments);
    va_end(arguments);
}

static _Noreturn void halt_for_ever(void)
{
    for (;;) {
        asm volatile("cli; hlt");
    }
}

/* Only the first CPU to reach a verdict returns from this. */
static void claim_verdict(void)
{
    static int verdicts;

    cli();
    if (fetch_add(&verdicts, 1)) {
        halt_for_ever();
    }
}

static _Noreturn void finish(int status)
{
    outb(DEBUG_EXIT, status >> 1);
    halt_for_ever();
}

void pass(void)
{
    claim_verdict();
    print("PASS\n");
    finish(TINY_PASSED);
}

void fail_at(const char *file, int line, const char *format, ...)
{
    va_list arguments;

    claim_verdict();
    print("FAIL on CPU %d at %s:%d: ", this_cpu()->index, file, line);
    va_start(arguments, format);
    put_formatted(format, arguments);
    va_end(arguments);
    put_char('\n');
    finish(TINY_FAILED);
}
