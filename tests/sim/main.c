/*
 * Runs the shipping protocol through seeded simulations, or through every
 * interleaving of a small cluster. docs/protocol.md says what is checked.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>
#include <stdio.h>

#include "tests/sim/check.h"
#include "tests/sim/events.h"
#include "tests/sim/explore.h"
#include "tests/sim/workload.h"

/* One run in this many is made twice, to show that it replays. */
#define REPLAY_EVERY 64

static const char *program;
static gboolean crowd;
static uint32_t seed;
static Scenario scenario;

static void explain(void)
{
    printf("Seed %u: %u nodes, %u threads, %u pages. To replay it:\n"
           "  %s --first %u --seeds 1 --verbose%s\n", seed,
           scenario.network.nodes, scenario.threads, scenario.pages, program,
           seed, crowd ? " --crowd" : "");
}

static Outcome run_seed(void)
{
    events_reset(seed);
    scenario = crowd ? scenario_draw_crowd() : scenario_draw();
    return scenario_run(&scenario);
}

static void simulate(uint32_t first, uint32_t count)
{
    Outcome total = { 0 };
    unsigned most_nodes = 0;

    sim_explain = explain;
    for (seed = first; seed - first < count; seed++) {
        Outcome outcome = run_seed();

        if (seed % REPLAY_EVERY == 0 && !sim_verbose) {
            Outcome again = run_seed();

            sim_check(again.events == outcome.events &&
                      again.end_time == outcome.end_time,
                      "the same seed gives another run");
        }
        total.events += outcome.events;
        total.misses += outcome.misses;
        total.worst_faults = MAX(total.worst_faults, outcome.worst_faults);
        most_nodes = MAX(most_nodes, scenario.network.nodes);
    }
    printf("%u seeds on up to %u nodes: %" PRIu64 " events, %" PRIu64
           " misses, at most %u faults for one instruction\n", count,
           most_nodes, total.events, total.misses, total.worst_faults);
}

/* Every node uses pages at random, on a network that never fails. */
static void report_cell(unsigned nodes, unsigned writes)
{
    Scenario s = {
        .network = network_config(nodes),
        .pages = 4096,
        .extent = 256,
        .threads = nodes,
        .quota = 65536 / nodes,
        .writes = writes,
        .think = 100 * DSM_US,
        .wake = 5 * DSM_US,
    };
    Outcome outcome;

    events_reset(1);
    outcome = scenario_run(&s);
    printf(" %.2f | %.1f |", (double)outcome.messages / outcome.misses,
           (double)outcome.directory_bytes / s.pages);
}

static void report(void)
{
    static const unsigned writes[] = { 0, 25, 100 };

    printf("| Nodes |");
    for (size_t i = 0; i < G_N_ELEMENTS(writes); i++) {
        printf(" %u%% writes: messages | bytes |", writes[i]);
    }
    printf("\n|---|---|---|---|---|---|---|\n");
    for (unsigned nodes = 2; nodes <= DSM_MAX_NODES; nodes *= 2) {
        printf("| %u |", nodes);
        for (size_t i = 0; i < G_N_ELEMENTS(writes); i++) {
            report_cell(nodes, writes[i]);
        }
        printf("\n");
    }
}

int main(int argc, char **argv)
{
    int first = 1, seeds = 0, operations = 0;
    gboolean verbose = false, table = false;
    const GOptionEntry entries[] = {
        { "seeds", 0, 0, G_OPTION_ARG_INT, &seeds, "Simulate N seeds", "N" },
        { "first", 0, 0, G_OPTION_ARG_INT, &first, "Start at SEED", "SEED" },
        { "crowd", 0, 0, G_OPTION_ARG_NONE, &crowd,
          "Let 32 nodes all need the same pages at once" },
        { "verbose", 0, 0, G_OPTION_ARG_NONE, &verbose, "Print each step" },
        { "explore", 0, 0, G_OPTION_ARG_INT, &operations,
          "Try every interleaving of up to N operations", "N" },
        { "report", 0, 0, G_OPTION_ARG_NONE, &table,
          "Print messages per miss and directory bytes per page" },
        { "expect", 0, 0, G_OPTION_ARG_STRING, &sim_expected,
          "Succeed only if a check fails with WORDS", "WORDS" },
        { NULL }
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;

    program = argv[0];
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error) || argc > 1 ||
        (seeds <= 0 && operations <= 0 && !table)) {
        fprintf(stderr, "%s; see --help\n", error ? error->message :
                "give --seeds, --explore or --report, and only options");
        return 2;
    }
    sim_verbose = verbose;
    if (seeds > 0) {
        simulate(first, seeds);
    }
    if (operations > 0) {
        explore(operations);
    }
    if (table) {
        report();
    }
    if (sim_expected) {
        printf("No check failed with '%s'\n", sim_expected);
    }
    return !!sim_expected;
}
