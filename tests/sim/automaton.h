/*
 * One node as a finite automaton, which is learnt from the shipping protocol as
 * the explorer goes. A node can be in far fewer states than the cluster, so the
 * protocol runs once for each state and input, and the result is kept.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_AUTOMATON_H
#define TESTS_SIM_AUTOMATON_H

#include "tests/sim/check.h"

#define NODES 3
#define PAGES 2
#define MAX_SENT 8

typedef enum InputKind {
    /* Operations. The argument is a page. */
    INPUT_READ,
    INPUT_WRITE,
    INPUT_PREFETCH_SHARED,
    INPUT_PREFETCH_MODIFIED,
    /* Pins the first page. Then come INPUT_PIN_SECOND and INPUT_UNPIN. */
    INPUT_PIN,

    INPUT_PIN_SECOND,
    /* Writes both pages, and lets go of them. */
    INPUT_UNPIN,
    INPUT_END_HOLD,
    /* The argument is a letter's number. */
    INPUT_DELIVER,
} InputKind;

typedef struct Input {
    uint16_t kind;
    uint16_t argument;
} Input;

/* A message on its way. Letters that are the same have the same number. */
typedef struct Letter {
    DsmMessage message;
    uint32_t value;
    DsmNode from;
    DsmNode to;
} Letter;

/* What can be seen of a node from outside. */
typedef struct Surface {
    SimCopy copies[PAGES];
    /* The most that a thread waits for. */
    uint8_t wanted[PAGES];
    uint8_t holding[PAGES];
    uint32_t outstanding;
} Surface;

typedef struct Local {
    Surface surface;
    DsmNode node;
    /* One way to get here, from the first state, which has no @parent. */
    const struct Local *parent;
    Input input;
    GHashTable *transitions;
} Local;

typedef struct Transition {
    Local *next;
    /* Each write adds 1 to what its node reads. */
    bool wrote[PAGES];
    unsigned sent_count;
    uint16_t sent[MAX_SENT];
} Transition;

/* There is one set of automata at a time. They own all that they return. */
void automata_begin(const DsmNode homes[PAGES]);
void automata_end(void);

Local *automaton_first(DsmNode node);
const Transition *automaton_step(Local *local, Input input);
const Letter *automaton_letter(uint16_t number);

#endif
