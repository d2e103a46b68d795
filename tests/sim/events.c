/*
 * Simulated time and chance.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdio.h>
#include <string.h>

#include "tests/sim/events.h"

typedef struct Event {
    int64_t time;
    uint64_t order;
    DsmNode node;
    EventFunc *func;
    void *opaque;
} Event;

int64_t sim_now;
bool sim_verbose;

static Event *heap;
static size_t heap_size, heap_capacity;
static uint64_t next_order;
static int64_t stalled_until[NO_NODE + 1];
static GRand *chance;

void events_print(const char *format, ...)
{
    va_list arguments;

    printf("%14.3f us  ", (double)sim_now / DSM_US);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

uint32_t random_below(uint32_t limit)
{
    return (uint64_t)g_rand_int(chance) * limit >> 32;
}

bool random_percent(unsigned percent)
{
    return random_below(100) < percent;
}

int64_t random_delay(int64_t typical)
{
    int64_t delay = typical * (512 + random_below(1024)) / 1024;

    return random_percent(2) ? 10 * delay : delay;
}

void events_reset(uint32_t seed)
{
    g_clear_pointer(&chance, g_rand_free);
    chance = g_rand_new_with_seed(seed);
    memset(stalled_until, 0, sizeof(stalled_until));
    /* Half of the runs start just before 32 bits of microseconds wrap. */
    sim_now = random_percent(50) ? DSM_SECOND :
              (UINT32_MAX - random_below(5000)) * DSM_US;
}

static bool before(const Event *a, const Event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void push(Event event)
{
    size_t i = heap_size++;

    if (heap_size > heap_capacity) {
        heap_capacity = 2 * heap_size;
        heap = g_renew(Event, heap, heap_capacity);
    }
    for (; i && before(&event, &heap[(i - 1) / 2]); i = (i - 1) / 2) {
        heap[i] = heap[(i - 1) / 2];
    }
    heap[i] = event;
}

static Event pop(void)
{
    Event first = heap[0], last = heap[--heap_size];
    size_t i = 0;

    for (size_t child = 1; child < heap_size; child = 2 * i + 1) {
        if (child + 1 < heap_size && before(&heap[child + 1], &heap[child])) {
            child++;
        }
        if (before(&last, &heap[child])) {
            break;
        }
        heap[i] = heap[child];
        i = child;
    }
    heap[i] = last;
    return first;
}

void events_add(DsmNode node, int64_t time, EventFunc *func, void *opaque)
{
    push((Event) { MAX(time, sim_now), next_order++, node, func, opaque });
}

void events_stall(DsmNode node, int64_t length)
{
    stalled_until[node] = MAX(stalled_until[node], sim_now + length);
}

uint64_t events_run(void)
{
    uint64_t count = 0;

    while (heap_size) {
        Event event = pop();

        sim_now = event.time;
        if (stalled_until[event.node] > sim_now) {
            /* It keeps its order, so a connection's bytes keep theirs. */
            event.time = stalled_until[event.node];
            push(event);
        } else {
            event.func(event.opaque);
            count++;
        }
    }
    return count;
}
