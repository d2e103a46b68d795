/*
 * Pinned threads, waiting, and the other small services of dvmtest.h.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <pthread.h>
#include <sched.h>
#include <time.h>

enum { SPINS = 100000, FIRST_SLEEP_US = 100, LONGEST_SLEEP_US = 10000 };

int team_cpus[MAX_THREADS];
int team_size;

static void (*team_body)(int self);
static uint64_t team_threads;
static uint64_t *arrivals;

void team_pin(int self)
{
    int cpu = team_cpus[self % team_size];
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof(set), &set)) {
        err(1, "cannot run on vCPU %d", cpu);
    }
}

static void *team_member(void *self)
{
    team_pin((intptr_t)self);
    team_barrier();
    team_body((intptr_t)self);
    return NULL;
}

void team_run(int threads, void (*body)(int self))
{
    pthread_t ids[MAX_THREADS];

    team_body = body;
    team_threads = threads;
    arrivals = alloc_pages(1);
    for (intptr_t i = 0; i < threads; i++) {
        CHECK(!pthread_create(&ids[i], NULL, team_member, (void *)i),
              "cannot start a thread");
    }
    for (int i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
    }
    munmap(arrivals, PAGE);
}

void team_barrier(void)
{
    uint64_t ticket = __atomic_fetch_add(arrivals, 1, __ATOMIC_SEQ_CST);

    wait_for(arrivals, (ticket / team_threads + 1) * team_threads);
}

void wait_for(const uint64_t *word, uint64_t value)
{
    unsigned spins = 0, sleep_us = FIRST_SLEEP_US;

    while (LOAD(word) < value) {
        if (spins < SPINS) {
            spins++;
            continue;
        }
        usleep(sleep_us);

        /* Doubling would let threads that take turns outsleep each other. */
        if (sleep_us < LONGEST_SLEEP_US) {
            sleep_us += sleep_us / 8;
        }
    }
}

void *alloc_pages(size_t count)
{
    void *pages = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED) {
        err(1, "cannot allocate %zu pages", count);
    }
    return pages;
}

uint64_t parse_number(const char *text)
{
    uint64_t value;
    char extra;

    CHECK(text[0] != '-' && sscanf(text, "%" SCNu64 "%c", &value, &extra) == 1,
          "'%s' is not a whole number", text);
    return value;
}

uint64_t read_tsc(void)
{
    uint32_t low, high;

    asm volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
}

uint64_t monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return *state >> 32;
}
