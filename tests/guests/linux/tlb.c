/*
 * A mapping that one vCPU changes must be gone from the others' TLBs by the
 * time that the system call returns.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <setjmp.h>
#include <signal.h>

typedef struct Change {
    const char *name;
    void (*make)(void);
    bool (*is_seen)(void);
} Change;

static const Change *change;
static uint64_t *window;        /* the page whose mapping changes */
static uint64_t *changes_made;
static uint64_t rounds;
static int frames;              /* a file whose n-th page starts with n */
static __thread sigjmp_buf *recovery;

static void on_segv(int number)
{
    CHECK(recovery, "unexpected segmentation fault");
    siglongjmp(*recovery, 1);
}

/* Returns whether the access went through. */
static bool try_access(bool write)
{
    sigjmp_buf here;

    if (sigsetjmp(here, 0)) {
        recovery = NULL;
        return false;
    }
    recovery = &here;
    if (write) {
        STORE(&window[1], 1);
    } else {
        LOAD(window);
    }
    STORE(&recovery, NULL);
    return true;
}

static void map_frame(uint64_t frame)
{
    if (mmap(window, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             frames, frame * PAGE) == MAP_FAILED) {
        err(1, "mmap");
    }
}

static void protect(void)
{
    CHECK(!mprotect(window, PAGE, PROT_READ), "mprotect failed");
}

static void unmap(void)
{
    CHECK(!munmap(window, PAGE), "munmap failed");
}

static void remap(void)
{
    map_frame(1);
}

static bool write_faults(void)
{
    return !try_access(true);
}

static bool read_faults(void)
{
    return !try_access(false);
}

static bool shows_new_frame(void)
{
    return LOAD(window) == 1;
}

static const Change changes[] = {
    { "mprotect", protect, write_faults },
    { "munmap", unmap, read_faults },
    { "remap", remap, shows_new_frame },
};

static void change_and_probe(int self)
{
    for (uint64_t round = 0; round < rounds; round++) {
        bool my_turn = round % team_size == (uint64_t)self;

        if (my_turn) {
            map_frame(0);
        }
        team_barrier();
        CHECK(!change->is_seen(), "%s: was not undone", change->name);
        team_barrier();
        if (my_turn) {
            change->make();
            STORE(changes_made, round + 1);
        }

        /* Never sleep here: Linux sends no shoot-down to an idle CPU. */
        while (LOAD(changes_made) <= round) {
            change->is_seen();
        }
        CHECK(change->is_seen(), "%s: vCPU %d still uses the old mapping",
              change->name, team_cpus[self]);
        team_barrier();
    }
}

void run_tlb(char **args)
{
    struct sigaction action = { .sa_handler = on_segv, .sa_flags = SA_NODEFER };

    rounds = parse_number(args[0]);
    sigaction(SIGSEGV, &action, NULL);
    frames = memfd_create("frames", 0);
    for (uint64_t frame = 0; frame < 2; frame++) {
        if (pwrite(frames, &frame, sizeof(frame), frame * PAGE) < 0) {
            err(1, "cannot fill a memfd");
        }
    }
    window = alloc_pages(1);
    changes_made = alloc_pages(1);
    for (change = changes; change < changes + ARRAY_SIZE(changes); change++) {
        /* Leave no hole for the team's own allocations to fall into. */
        map_frame(0);
        *changes_made = 0;
        team_run(team_size, change_and_probe);
        printf("%s: seen at once in %" PRIu64 " rounds\n", change->name,
               rounds);
    }
}
