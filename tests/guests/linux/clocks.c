/*
 * Passes a token between vCPUs: each must read later clocks than the last.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"

static struct {
    uint64_t turn, tsc, ns;
} *token;

static uint64_t turns;

static void pass_token(int self)
{
    for (uint64_t turn = self; turn < turns; turn += team_size) {
        uint64_t tsc, ns;

        wait_for(&token->turn, turn);
        tsc = read_tsc();
        ns = monotonic_ns();
        CHECK(tsc >= token->tsc, "the TSC went back %" PRIu64 " on vCPU %d",
              token->tsc - tsc, team_cpus[self]);
        CHECK(ns >= token->ns,
              "CLOCK_MONOTONIC went back %" PRIu64 " ns on vCPU %d",
              token->ns - ns, team_cpus[self]);

        /* Take the page first, so that the stamps are fresh when it leaves. */
        STORE(&token->turn, turn);
        token->ns = monotonic_ns();
        token->tsc = read_tsc();
        STORE(&token->turn, turn + 1);
    }
}

void run_clocks(char **args)
{
    turns = parse_number(args[0]) * team_size;
    token = alloc_pages(1);
    team_run(team_size, pass_token);
    printf("clocks: in order over %" PRIu64 " turns\n", token->turn);
}

/* Reads both clocks at one instant: the tightest of several tries. */
static void sample_clocks(uint64_t *tsc, uint64_t *ns)
{
    uint64_t tightest = UINT64_MAX;

    for (int i = 0; i < 20; i++) {
        uint64_t before = read_tsc(), now = monotonic_ns();
        uint64_t width = read_tsc() - before;

        if (width < tightest) {
            tightest = width;
            *tsc = before + width / 2;
            *ns = now;
        }
    }
}

void run_tsc_rate(char **args)
{
    uint64_t tsc[2] = { 0 }, ns[2] = { 0 };

    team_pin(0);
    sample_clocks(&tsc[0], &ns[0]);
    usleep(50000);
    sample_clocks(&tsc[1], &ns[1]);
    printf("%.0f kHz\n", 1e6 * (tsc[1] - tsc[0]) / (ns[1] - ns[0]));
}
