/*
 * Threads that use a simulated cluster's memory, while its network misbehaves.
 *
 * As on a CPU, an instruction runs only when all its pages are there at once,
 * faults on the first that is not, and starts over when it is woken. No thread
 * stops before all have done their share, so none gets through merely because
 * the others have finished.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/sim/cluster.h"
#include "tests/sim/events.h"
#include "tests/sim/workload.h"

/* An instruction starves if it takes more faults, or more time, than this. */
#define MAX_FAULTS 100000
#define MAX_LATENCIES 10000000

/* Where instructions need several pages. docs/protocol.md states this limit. */
#define MAX_NODES_PER_PAGE 16

#define NO_PAGE UINT64_MAX

typedef struct Run Run;

typedef struct Operand {
    DsmPage page;
    DsmState state;
} Operand;

typedef struct Thread {
    Run *run;
    DsmNode node;
    struct Thread *next_on_node;
    unsigned done;
    DsmPage waits_for;

    /* The instruction at hand, if @count is not 0. */
    Operand operands[MAX_OPERANDS];
    unsigned count;
    bool pinning;
    unsigned pinned;
    unsigned faults;
    int64_t since;
} Thread;

struct Run {
    const Scenario *scenario;
    Cluster *cluster;
    Thread *threads;
    Thread *first_on_node[DSM_MAX_NODES];
    /* Threads that are short of their quota. */
    unsigned behind;
    bool trouble_due;
    uint32_t last_value;
    unsigned worst_faults;
};

static void step(void *opaque);

static void cause_trouble(void *opaque)
{
    Run *run = opaque;
    const NetworkConfig *config = &run->scenario->network;
    int64_t length = config->latency << random_below(5);
    DsmNode node = random_below(config->nodes);

    run->trouble_due = false;
    if (random_percent(50)) {
        network_cut(run->cluster->network, length);
    } else if (random_percent(10)) {
        cluster_release(run->cluster, node);
    } else if (random_percent(50)) {
        network_tick(run->cluster->network);
    } else {
        sim_log("%u stalls", node);
        events_stall(node, random_delay(length));
    }
}

/* Trouble follows activity, so that a deadlock ends the run. */
static void run_after(Thread *t, int64_t typical)
{
    Run *run = t->run;

    events_add(t->node, sim_now + random_delay(typical), step, t);
    if (run->scenario->trouble && !run->trouble_due) {
        run->trouble_due = true;
        events_add(NO_NODE, sim_now + random_delay(run->scenario->trouble),
                   cause_trouble, run);
    }
}

static void wake(void *opaque, DsmNode node, DsmPage page)
{
    Run *run = opaque;

    for (Thread *t = run->first_on_node[node]; t; t = t->next_on_node) {
        if (t->waits_for == page) {
            t->waits_for = NO_PAGE;
            run_after(t, run->scenario->wake);
        }
    }
}

static Operand draw_operand(const Scenario *s)
{
    DsmPage page = random_below(s->pages);

    return (Operand) {
        page, random_percent(s->writes) ? DSM_MODIFIED : DSM_SHARED
    };
}

static void draw_instruction(Thread *t)
{
    const Scenario *s = t->run->scenario;

    if (random_percent(s->prefetches)) {
        Operand ahead = draw_operand(s);

        cluster_prefetch(t->run->cluster, t->node, ahead.page, ahead.state);
    }
    t->pinning = random_percent(s->pins);
    t->count = t->pinning ? 2 : random_percent(s->wide) ? s->width : 1;
    for (unsigned i = 0; i < t->count; i++) {
        t->operands[i] = draw_operand(s);
    }
    if (t->pinning) {
        DsmPage a = t->operands[0].page, b = t->operands[1].page;

        t->operands[0] = (Operand) { MIN(a, b), DSM_MODIFIED };
        t->operands[1] = (Operand) { MAX(a, b), DSM_MODIFIED };
    }
    t->faults = 0;
    t->since = sim_now;
}

/* Returns false if the thread has to wait. */
static bool gather_operands(Thread *t)
{
    Cluster *cluster = t->run->cluster;

    for (unsigned i = 0; i < t->count; i++) {
        const Operand *o = &t->operands[i];
        bool missing = cluster_state(cluster, t->node, o->page) < o->state;

        if (missing) {
            t->waits_for = o->page;
            t->faults++;
        }
        if (t->pinning && t->pinned == i) {
            t->pinned++;
            cluster_pin(cluster, t->node, o->page);
        } else if (missing && !t->pinning) {
            cluster_fault(cluster, t->node, o->page, o->state);
        }
        if (missing) {
            return false;
        }
    }
    return true;
}

/* A read has nothing left to check: every mapped copy has the last write. */
static void execute(Thread *t)
{
    Run *run = t->run;

    for (unsigned i = 0; i < t->count; i++) {
        if (t->operands[i].state == DSM_MODIFIED) {
            bool zero = random_percent(run->scenario->zeros);

            cluster_write(run->cluster, t->node, t->operands[i].page,
                          zero ? 0 : ++run->last_value);
        }
    }
    t->count = 0;
    run->worst_faults = MAX(run->worst_faults, t->faults);
    run->behind -= ++t->done == run->scenario->quota;
}

static void check_progress(Run *run, const Thread *t)
{
    int64_t limit = MAX_LATENCIES * run->scenario->network.latency;

    sim_check(!t->count ||
              (t->faults < MAX_FAULTS && sim_now - t->since < limit),
              "a thread of node %u starves, after %u faults on an instruction "
              "with %u operands", t->node, t->faults, t->count);
}

static void step(void *opaque)
{
    Thread *t = opaque;
    Run *run = t->run;

    /* A thread that is never woken cannot check itself. */
    check_progress(run, &run->threads[random_below(run->scenario->threads)]);

    if (!t->count && t->pinned) {
        while (t->pinned) {
            cluster_unpin(run->cluster, t->node, t->operands[--t->pinned].page);
        }
        run_after(t, run->scenario->think);
        return;
    }
    if (!t->count) {
        if (!run->behind) {
            return;
        }
        draw_instruction(t);
    }
    if (gather_operands(t)) {
        execute(t);
        run_after(t, t->pinned ? run->scenario->wake : run->scenario->think);
    }
}

static void start_threads(Run *run)
{
    const Scenario *s = run->scenario;

    for (unsigned i = 0; i < s->threads; i++) {
        DsmNode node = i < s->network.nodes ? i
                                            : random_below(s->network.nodes);
        Thread *t = &run->threads[i];

        *t = (Thread) {
            .run = run,
            .node = node,
            .next_on_node = run->first_on_node[node],
            .waits_for = NO_PAGE,
        };
        run->first_on_node[node] = t;
        run_after(t, s->think);
    }
}

Outcome scenario_run(const Scenario *s)
{
    g_autofree Thread *threads = g_new(Thread, s->threads);
    Cluster *cluster = cluster_new(&s->network, s->pages);
    Run run = { s, cluster, threads, .behind = s->threads };
    Outcome outcome = { 0 };

    cluster->wake = wake;
    cluster->opaque = &run;
    for (unsigned page = 0; page < s->pages; page++) {
        cluster->homes[page] = page % s->extent ? cluster->homes[page - 1] :
                               random_below(s->network.nodes);
    }
    start_threads(&run);
    outcome.events = events_run();
    outcome.messages = cluster->messages;
    outcome.misses = cluster_misses(cluster);
    outcome.directory_bytes = cluster_directory_bytes(cluster);
    outcome.worst_faults = run.worst_faults;
    outcome.end_time = sim_now;

    cluster_free(cluster);
    for (unsigned i = 0; i < s->threads; i++) {
        sim_check(!threads[i].count, "a thread of node %u is never woken",
                  threads[i].node);
    }
    return outcome;
}

/* Each feature is off in some runs, so that it cannot hide another's bug. */
static unsigned draw_share(unsigned most)
{
    return random_percent(40) ? 0 : 1 + random_below(most);
}

static unsigned draw_nodes(void)
{
    unsigned lot = random_below(1000);

    return lot < 1 ? DSM_MAX_NODES :
           2 + random_below(lot < 3 ? DSM_MAX_NODES - 1 :
                            lot < 13 ? 62 : lot < 130 ? 14 : 4);
}

Scenario scenario_draw(void)
{
    Scenario s = { .network.nodes = draw_nodes() };
    NetworkConfig *network = &s.network;

    network->latency = 5 * DSM_US << random_below(6);
    network->spread = 1 + random_below(4);
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        network->windows[i] = random_percent(60) ? dsm_link_windows[i] :
                              1 << random_below(14);
    }
    s.pages = 1 + random_below(random_percent(50) ? 4 : 4 * network->nodes);
    s.extent = 1 + random_below(4);
    s.threads = network->nodes + random_below(MIN(network->nodes, 8) + 1);
    s.quota = 2 + random_below(1 + 60 / network->nodes);
    s.writes = 5 + random_below(96);
    s.zeros = draw_share(50);
    s.prefetches = draw_share(50);
    s.pins = draw_share(50);
    s.wide = draw_share(100);
    s.width = 2 + random_below(MAX_OPERANDS - 1);
    if (s.wide) {
        /* A run's length grows with the square of the crowd. */
        s.pages = MAX(s.pages, network->nodes / MAX_NODES_PER_PAGE);
    }
    s.think = network->latency << random_below(5) >> 1;
    s.wake = DSM_US << random_below(7);
    s.trouble = random_percent(25) ? 0 :
                network->latency << (1 + random_below(4));
    return s;
}

Scenario scenario_draw_crowd(void)
{
    Scenario s = scenario_draw();

    s.network.nodes = s.threads = 32;
    s.pages = s.width = MAX_OPERANDS;
    s.writes = s.wide = 100;
    s.pins = 0;
    s.quota = 10;
    /* Holds follow the link's speed, and waking a thread does not. */
    s.network.latency = 5 * DSM_US;
    s.wake = 64 * DSM_US;
    return s;
}
