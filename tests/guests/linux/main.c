/*
 * dvmtest: the checks that run inside a Linux guest, as one static program.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"

static const struct {
    const char *name;
    void (*run)(char **args);
    int arg_count;
    const char *usage;
} commands[] = {
    { "atomics", run_atomics, 1, "HAND-OVERS" },
    { "blocks", run_blocks, 2, "DEVICE KIB" },
    { "clocks", run_clocks, 1, "ROUNDS" },
    { "code", run_code, 1, "ROUNDS" },
    { "disk", run_disk, 4, "read|write DEVICE KIB SEED" },
    { "draw", run_draw, 2, "PCI-DEVICE-FOLDER SEED" },
    { "litmus", run_litmus, 1, "ROUNDS" },
    { "memory", run_memory, 2, "KIB ROUNDS" },
    { "packets", run_packets, 2, "ADDRESS PORT" },
    { "scatter", run_scatter, 1, "PAGES" },
    { "spans", run_spans, 1, "TURNS" },
    { "tlb", run_tlb, 1, "ROUNDS" },
    { "tsc-rate", run_tsc_rate, 0, "" },
};

static void parse_cpus(char *list)
{
    while (list) {
        CHECK(team_size < MAX_THREADS, "name at most %d vCPUs", MAX_THREADS);
        team_cpus[team_size++] = parse_number(strsep(&list, ","));
    }
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (argc == 3 + commands[i].arg_count &&
            !strcmp(argv[1], commands[i].name)) {
            parse_cpus(argv[2]);
            commands[i].run(argv + 3);
            return 0;
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        fprintf(stderr, "usage: dvmtest %s CPU[,CPU...] %s\n",
                commands[i].name, commands[i].usage);
    }
    return 2;
}
