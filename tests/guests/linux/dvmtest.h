/*
 * What the in-guest checks share: a team of pinned threads, and ways to wait.
 *
 * A check prints one line for each thing that it has verified, and exits 1 at
 * the first violation. Its work is counted in rounds and never in seconds,
 * since the cost of moving a page differs a thousandfold between test beds.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVMTEST_H
#define DVMTEST_H

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define MAX_THREADS 64
#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))

/* On x86 these are plain moves, which the compiler keeps in order. */
#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)

#define CHECK(condition, ...)     \
    do {                          \
        if (!(condition)) {       \
            errx(1, __VA_ARGS__); \
        }                         \
    } while (0)

/* The vCPUs on the command line. Thread n runs on the n-th, cyclically. */
extern int team_cpus[MAX_THREADS];
extern int team_size;

/* Runs @body on @threads pinned threads, and returns when all have ended. */
void team_run(int threads, void (*body)(int self));

/* Waits for the other threads of the current team_run(). */
void team_barrier(void);

/* Moves the calling thread to the vCPU of thread @self. */
void team_pin(int self);

/*
 * Waits until *@word reaches @value. It spins briefly and then sleeps, so that
 * the vCPU halts and leaves the host's core to whoever it is waiting for.
 */
void wait_for(const uint64_t *word, uint64_t value);

/* Zeroed pages, shared with no other object. */
void *alloc_pages(size_t count);

uint64_t parse_number(const char *text);
uint64_t read_tsc(void);
uint64_t monotonic_ns(void);
uint64_t next_random(uint64_t *state);

/* Word @index of the test pattern. tests/harness/checks.py has its twin. */
static inline uint64_t pattern(uint64_t seed, uint64_t index)
{
    return ((seed << 40) + index + 1) * 0x9e3779b97f4a7c15ULL;
}

/* The commands. @args are the words that follow the list of vCPUs. */
void run_atomics(char **args);
void run_blocks(char **args);
void run_clocks(char **args);
void run_code(char **args);
void run_disk(char **args);
void run_draw(char **args);
void run_litmus(char **args);
void run_memory(char **args);
void run_packets(char **args);
void run_scatter(char **args);
void run_spans(char **args);
void run_tlb(char **args);
void run_tsc_rate(char **args);

#endif
