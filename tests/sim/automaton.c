/*
 * One node as a finite automaton, learnt from the shipping protocol.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "tests/sim/automaton.h"
#include "tests/sim/inspect.h"
#include "tests/sim/node.h"

/* A real node, brought into a state by repeating the inputs that led there. */
typedef struct Replay {
    SimNode node;
    Surface surface;
    bool writable[PAGES];
    /* Of the last input. */
    Transition effects;
} Replay;

static const DsmNode *page_homes;
/* Both by their bytes. */
static GHashTable *locals;
static GHashTable *letter_numbers;
static GPtrArray *letters;

const Letter *automaton_letter(uint16_t number)
{
    return letters->pdata[number];
}

static uint16_t number_letter(const Letter *letter)
{
    g_autoptr(GBytes) key = g_bytes_new(letter, sizeof(*letter));
    void *number;

    if (!g_hash_table_lookup_extended(letter_numbers, key, NULL, &number)) {
        g_assert(letters->len <= UINT16_MAX);
        number = GUINT_TO_POINTER(letters->len);
        g_ptr_array_add(letters, (void *)g_bytes_get_data(key, NULL));
        g_hash_table_insert(letter_numbers, g_bytes_ref(key), number);
    }
    return GPOINTER_TO_UINT(number);
}

static DsmNode find_home(SimNode *node, DsmPage page)
{
    return page_homes[page];
}

static void send_message(SimNode *node, DsmNode to, const DsmMessage *message,
                         const void *data)
{
    Transition *effects = &((Replay *)node)->effects;
    Letter letter = { *message, data ? page_decode(data) : 0, node->id, to };

    sim_check(to < NODES && effects->sent_count < MAX_SENT,
              "node %u sends too much, or too far", node->id);
    /* It bears only on the length of holds. */
    letter.message.waited = false;
    effects->sent[effects->sent_count++] = number_letter(&letter);
}

static void changed(SimNode *node, DsmPage page, bool raised)
{
    Replay *r = (Replay *)node;
    uint8_t *wanted = &r->surface.wanted[page];

    if (raised && node_copy(node, page)->state >= *wanted) {
        r->writable[page] = *wanted == DSM_MODIFIED;
        *wanted = DSM_INVALID;
    }
}

static void write_page(Replay *r, DsmPage page)
{
    r->surface.copies[page].value++;
    r->effects.wrote[page] = true;
}

static void access_page(Replay *r, DsmPage page, DsmState state)
{
    if (r->surface.copies[page].state >= state) {
        r->writable[page] = state == DSM_MODIFIED;
    } else {
        r->surface.wanted[page] = MAX(r->surface.wanted[page], state);
        dsm_protocol_fault(r->node.protocol, page, state, INSPECT_NOW);
    }
}

static void deliver(Replay *r, const Letter *letter)
{
    const DsmMessage *message = &letter->message;
    uint32_t data[DSM_PAGE_SIZE / sizeof(uint32_t)];

    memcpy(data, page_encode(letter->value), sizeof(data));
    sim_check(dsm_protocol_receive(r->node.protocol, letter->from, message,
                                   dsm_message_has_data(message) ? data : NULL,
                                   INSPECT_NOW),
              "refused: %s", sim_describe(letter->from, letter->to, message));
}

static void apply(Replay *r, Input input)
{
    DsmPage page = input.argument;

    switch (input.kind) {
    case INPUT_READ:
    case INPUT_WRITE:
        access_page(r, page,
                    input.kind == INPUT_READ ? DSM_SHARED : DSM_MODIFIED);
        break;
    case INPUT_PREFETCH_SHARED:
        dsm_protocol_prefetch(r->node.protocol, page, DSM_SHARED, INSPECT_NOW);
        break;
    case INPUT_PREFETCH_MODIFIED:
        dsm_protocol_prefetch(r->node.protocol, page, DSM_MODIFIED,
                              INSPECT_NOW);
        break;
    case INPUT_PIN:
    case INPUT_PIN_SECOND:
        node_pin(&r->node, page, INSPECT_NOW);
        break;
    case INPUT_UNPIN:
        for (page = PAGES; page--;) {
            write_page(r, page);
            node_unpin(&r->node, page, INSPECT_NOW);
        }
        break;
    case INPUT_END_HOLD:
        inspect_end_hold(r->node.protocol, page);
        break;
    default:
        deliver(r, automaton_letter(input.argument));
    }
}

static void take_input(Replay *r, Input input)
{
    r->effects = (Transition) { 0 };
    apply(r, input);
    for (DsmPage page = 0; page < PAGES; page++) {
        if (r->writable[page] &&
            r->surface.copies[page].state == DSM_MODIFIED) {
            write_page(r, page);
        }
        r->writable[page] = false;
    }
}

static void replay(Replay *r, DsmNode node, const Local *local)
{
    static const SimNodeOps ops = { find_home, send_message, changed };

    if (local && local->parent) {
        replay(r, node, local->parent);
        take_input(r, local->input);
    } else {
        *r = (Replay) { .node = { node, &ops, r->surface.copies, 1 } };
        node_start(&r->node, 0);
    }
}

/* Ends a replay, and returns the state that it has reached. */
static Local *identify(Replay *r, const Local *parent, Input input)
{
    DsmProtocol *protocol = r->node.protocol;
    GByteArray *state = g_byte_array_new();
    g_autoptr(GBytes) key = NULL;
    Local *local;

    for (DsmPage page = 0; page < PAGES; page++) {
        node_refresh(&r->node, page);
        r->surface.holding[page] = inspect_is_holding(protocol, page);
        inspect_page(protocol, page, state);
    }
    r->surface.outstanding = dsm_protocol_outstanding(protocol);
    dsm_protocol_free(protocol);
    g_byte_array_append(state, (void *)&r->surface, sizeof(r->surface));
    g_byte_array_append(state, (void *)&r->node.id, sizeof(r->node.id));
    key = g_byte_array_free_to_bytes(state);

    local = g_hash_table_lookup(locals, key);
    if (!local) {
        local = g_new(Local, 1);
        *local = (Local) {
            r->surface, r->node.id, parent, input,
            g_hash_table_new_full(NULL, NULL, NULL, g_free)
        };
        g_hash_table_insert(locals, g_bytes_ref(key), local);
    }
    return local;
}

Local *automaton_first(DsmNode node)
{
    Replay r;

    replay(&r, node, NULL);
    return identify(&r, NULL, (Input) { 0 });
}

const Transition *automaton_step(Local *local, Input input)
{
    void *key = GUINT_TO_POINTER(input.argument << 4 | input.kind);
    Transition *transition = g_hash_table_lookup(local->transitions, key);
    Replay r;

    if (!transition) {
        replay(&r, local->node, local);
        take_input(&r, input);
        transition = g_memdup2(&r.effects, sizeof(r.effects));
        transition->next = identify(&r, local, input);
        g_hash_table_insert(local->transitions, key, transition);
    }
    return transition;
}

static void free_local(void *opaque)
{
    Local *local = opaque;

    g_hash_table_unref(local->transitions);
    g_free(local);
}

static GHashTable *new_table_by_bytes(GDestroyNotify free_value)
{
    return g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
                                 (GDestroyNotify)g_bytes_unref, free_value);
}

void automata_begin(const DsmNode homes[PAGES])
{
    page_homes = homes;
    locals = new_table_by_bytes(free_local);
    letter_numbers = new_table_by_bytes(NULL);
    letters = g_ptr_array_new();
}

void automata_end(void)
{
    g_hash_table_unref(locals);
    g_hash_table_unref(letter_numbers);
    g_ptr_array_unref(letters);
}
