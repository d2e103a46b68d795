/*
 * Tries every interleaving of a few operations on three nodes and two pages.
 *
 * From each state, any node may start any operation, end any hold or take the
 * next step with its pins, and the first message of any lane may arrive.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/automaton.h"
#include "tests/sim/explore.h"

#define MAX_LETTERS 31
#define MAX_DEPTH 256

/* Has no padding, as it is hashed. */
typedef struct State {
    Local *locals[NODES];
    SimTruth truths[PAGES];
    uint8_t operations_left;
    uint8_t letter_count;
    /* By lane, and within it by age. Zeros follow. */
    uint16_t letters[MAX_LETTERS];
} State;

G_STATIC_ASSERT(sizeof(State) == 120);

static struct {
    DsmNode node;
    Input input;
} path[MAX_DEPTH];
static unsigned depth;
static DsmNode homes[PAGES];

/* The hashes of the states seen, in open addressing. 0 is a free slot. */
static uint64_t *seen;
static size_t seen_count, seen_capacity;

static void explain(void)
{
    static const char *const names[] = {
        "reads", "writes", "prefetches to read", "prefetches to write", "pins",
        "pins", "writes and unpins both, down to", "ends its hold on"
    };

    printf("With homes on nodes %u and %u, after these steps:\n", homes[0],
           homes[1]);
    for (unsigned i = 0; i < depth; i++) {
        Input input = path[i].input;

        if (input.kind == INPUT_DELIVER) {
            const Letter *l = automaton_letter(input.argument);

            printf("  %s\n", sim_describe(l->from, l->to, &l->message));
        } else {
            printf("  %u %s page %u\n", path[i].node, names[input.kind],
                   input.argument);
        }
    }
}

static uint64_t hash_state(const State *state)
{
    uint64_t words[sizeof(*state) / sizeof(uint64_t)], hash = 0;

    memcpy(words, state, sizeof(words));
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15u;
        hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
        hash ^= hash >> 32;
    }
    return hash ?: 1;
}

static uint64_t *find_slot(uint64_t hash)
{
    size_t i = hash;

    while (seen[i &= seen_capacity - 1] && seen[i] != hash) {
        i++;
    }
    return &seen[i];
}

static void grow_seen(void)
{
    g_autofree uint64_t *old = seen;
    size_t count = seen_capacity;

    seen_capacity = MAX(2 * count, 1024);
    seen = g_new0(uint64_t, seen_capacity);
    for (size_t i = 0; i < count; i++) {
        if (old[i]) {
            *find_slot(old[i]) = old[i];
        }
    }
}

static bool is_new(const State *state)
{
    uint64_t hash = hash_state(state), *slot;

    if (seen_count >= seen_capacity / 4 * 3) {
        grow_seen();
    }
    slot = find_slot(hash);
    if (*slot) {
        return false;
    }
    *slot = hash;
    seen_count++;
    return true;
}

static unsigned lane_of(uint16_t number)
{
    const Letter *letter = automaton_letter(number);

    return (letter->from * NODES + letter->to) * DSM_LANE_COUNT +
           dsm_message_lane(&letter->message);
}

static void post(State *state, uint16_t number)
{
    const Letter *letter = automaton_letter(number);
    unsigned i = state->letter_count++;

    sim_check(i < MAX_LETTERS, "too many messages are under way");
    check_sent(&state->truths[letter->message.page], letter->from, letter->to,
               &letter->message);
    for (; i && lane_of(state->letters[i - 1]) > lane_of(number); i--) {
        state->letters[i] = state->letters[i - 1];
    }
    state->letters[i] = number;
}

static void visit(const State *state);

static void take(State state, DsmNode node, InputKind kind, unsigned argument)
{
    Input input = { kind, argument };
    const Transition *transition;

    sim_check(depth < MAX_DEPTH, "the protocol does not come to rest");
    path[depth].node = node;
    path[depth++].input = input;
    transition = automaton_step(state.locals[node], input);
    if (kind <= INPUT_PIN && transition->next == state.locals[node]) {
        /* An operation that changes nothing only uses up the bound. */
        depth--;
        return;
    }
    state.operations_left -= kind <= INPUT_PIN;
    state.locals[node] = transition->next;
    for (unsigned i = 0; i < transition->sent_count; i++) {
        post(&state, transition->sent[i]);
    }
    for (DsmPage page = 0; page < PAGES; page++) {
        SimCopy copies[NODES];

        for (DsmNode i = 0; i < NODES; i++) {
            copies[i] = state.locals[i]->surface.copies[page];
        }
        state.truths[page].last_write += transition->wrote[page];
        check_page(&state.truths[page], page, copies, NODES);
    }
    if (is_new(&state)) {
        visit(&state);
    }
    depth--;
}

static void deliver(State state, unsigned index)
{
    uint16_t *letters = state.letters, number = letters[index];

    memmove(&letters[index], &letters[index + 1],
            (--state.letter_count - index) * sizeof(*letters));
    letters[state.letter_count] = 0;
    take(state, automaton_letter(number)->to, INPUT_DELIVER, number);
}

/* Takes each step that is bound to come, and returns whether there is one. */
static bool go_on(const State *state, DsmNode node)
{
    const Surface *surface = &state->locals[node]->surface;
    const SimCopy *last_pin = &surface->copies[!!surface->copies[1].pins];
    bool moved = last_pin->pins && last_pin->state == DSM_MODIFIED;

    if (moved && last_pin == surface->copies) {
        take(*state, node, INPUT_PIN_SECOND, 1);
    } else if (moved) {
        take(*state, node, INPUT_UNPIN, 0);
    }
    for (DsmPage page = 0; page < PAGES; page++) {
        if (surface->holding[page]) {
            take(*state, node, INPUT_END_HOLD, page);
            moved = true;
        }
    }
    return moved;
}

static void start_operations(const State *state, DsmNode node)
{
    for (DsmPage page = 0; page < PAGES; page++) {
        for (InputKind kind = INPUT_READ; kind < INPUT_PIN; kind++) {
            take(*state, node, kind, page);
        }
    }
    if (!state->locals[node]->surface.copies[0].pins) {
        take(*state, node, INPUT_PIN, 0);
    }
}

static void visit(const State *state)
{
    bool moved = state->letter_count;

    for (unsigned i = 0; i < state->letter_count; i++) {
        if (!i ||
            lane_of(state->letters[i - 1]) != lane_of(state->letters[i])) {
            deliver(*state, i);
        }
    }
    for (DsmNode node = 0; node < NODES; node++) {
        moved |= go_on(state, node);
    }
    for (DsmNode node = 0; node < NODES; node++) {
        const Surface *s = &state->locals[node]->surface;

        sim_check(moved || !(s->outstanding || s->wanted[0] || s->wanted[1] ||
                             s->copies[0].pins),
                  "a request of node %u is never served", node);
        if (state->operations_left) {
            start_operations(state, node);
        }
    }
}

void explore(unsigned operations)
{
    sim_explain = explain;
    /* Nodes differ only in which pages they are home to: one node or two. */
    for (homes[1] = 0; homes[1] < 2; homes[1]++) {
        State first = { .operations_left = MIN(operations, UINT8_MAX) };

        automata_begin(homes);
        for (DsmNode node = 0; node < NODES; node++) {
            first.locals[node] = automaton_first(node);
        }
        visit(&first);
        printf("%u operations, homes on nodes %u and %u: %zu states\n",
               operations, homes[0], homes[1], seen_count);
        automata_end();
        g_clear_pointer(&seen, g_free);
        seen_count = seen_capacity = 0;
    }
}
