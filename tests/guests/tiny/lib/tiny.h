/*
 * What every tiny guest stands on: CPUs, waiting and reporting.
 *
 * Memory is mapped one to one. All CPUs are up, with interrupts enabled, when
 * CPU 0 calls guest_main(); the guest has passed if that returns. A CPU with
 * nothing to do halts with no timer armed, so a lost wake-up is never masked.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TINY_H
#define TINY_H

#include "layout.h"
#include "x86.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE_ALIGNED __attribute__((aligned(PAGE_SIZE)))

#define load(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
#define fetch_add(p, value) __atomic_fetch_add(p, value, __ATOMIC_SEQ_CST)

void guest_main(void);

/* Reporting. Formats know %s, %d, %u, %x, %lu and %lx. */

void print(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Names what the guest does from now on, for the log. */
#define topic(format, ...) print("# " format "\n", ##__VA_ARGS__)
_Noreturn void pass(void);
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define fail(...) fail_at(__FILE_NAME__, __LINE__, __VA_ARGS__)
#define check(condition) ((condition) ? (void)0 : fail("%s", #condition))
#define check_equal(actual, expected) do {                                   \
        uint64_t actual_ = (actual), expected_ = (expected);                 \
        if (actual_ != expected_) {                                          \
            fail("%s is 0x%lx, not 0x%lx", #actual, actual_, expected_);     \
        }                                                                    \
    } while (0)

/* CPUs, numbered in the order of their initial APIC IDs. */

typedef void Job(uintptr_t argument);

typedef struct Cpu {
    struct Cpu *self;
    int index;
    /* Whoever changes the APIC's ID changes this. */
    uint32_t apic_id;
    bool x2apic;
    /* How often it came through the start-up code. */
    unsigned starts;
    Job *job;
    uintptr_t argument;
    /* Interrupts taken, by vector, and how many expect_*() has seen. */
    unsigned received[256];
    unsigned expected[256];
} PAGE_ALIGNED Cpu;

extern int cpu_count;
extern Cpu *cpus[MAX_CPUS];

#define FOR_EACH_CPU(n) for (int n = 0; n < cpu_count; n++)

static inline Cpu *this_cpu(void)
{
    Cpu *cpu;

    asm volatile("mov %%gs:0, %0" : "=r"(cpu));
    return cpu;
}

/* Gives an idle CPU, other than this one, a job. */
void start_on(int cpu, Job *job, uintptr_t argument);
/* Waits for the end of that job. */
void join(int cpu);
/* Runs a job on this CPU or an idle one, and waits for it. */
void run_on(int cpu, Job *job, uintptr_t argument);
/* Runs it on every CPU: one after the other, or all at once. */
void run_on_each(Job *job, uintptr_t argument);
void run_on_all(Job *job, uintptr_t argument);
/*
 * Runs @before on CPU @first and then @after on CPU @second, as soon after as
 * can be. Only a flag in memory orders the two: no interrupt passes between
 * them, behind which a late message could hide.
 */
void run_in_turn(int first, Job *before, int second, Job *after,
                 uintptr_t argument);
/* The same for every pair of CPUs; the argument counts the pairs from 1. */
void run_on_pairs(Job *before, Job *after);
/*
 * Has all CPUs call @step again and again, for long enough that they get in
 * each other's way however slow the machine. Returns the number of calls.
 */
uint64_t contend(Job *step, uintptr_t argument);
/* Sends INIT and a start-up IPI, and waits until the CPU is idle again. */
void restart_cpu(int cpu);

/* Waiting. Times are in ticks of the TSC, which runs at 1 to 5 GHz. */

#define PATIENCE 30000000000ull

typedef struct Wait {
    uint64_t start;
    unsigned rounds;
} Wait;

/*
 * Lets some time pass; false once patience has run out. With interrupts on it
 * halts on the APIC timer, which leaves the host's core to the awaited vCPU.
 */
bool wait_more(Wait *wait);

#define wait_or_fail(condition, ...) do {                                    \
        Wait wait_ = { .start = rdtsc() };                                   \
        while (!(condition)) {                                               \
            if (!wait_more(&wait_)) {                                        \
                fail(__VA_ARGS__);                                           \
            }                                                                \
        }                                                                    \
    } while (0)
#define wait_until(condition) \
    wait_or_fail(condition, "timed out on %s", #condition)

/* Waits long enough for something that must not happen to show. */
void linger(void);

/* For start.S and the library itself. */
_Noreturn void cpu_start(uint32_t apic_id);

#endif
