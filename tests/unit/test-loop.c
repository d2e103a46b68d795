/*
 * The loop's timers and jobs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <unistd.h>

#include "dsm/loop.h"

#define TIMEOUT_SECONDS 60

typedef struct Alarm {
    DsmTimer timer;
    int64_t due;
    char name;
} Alarm;

static DsmLoop *loop;
/* The names of what has run, in order. */
static GString *history;
/* Atomic. */
static int rung;

static void ring(void *opaque)
{
    Alarm *a = opaque;

    g_assert_true(dsm_loop_is_current(loop));
    g_assert_cmpint(dsm_now(), >=, a->due);
    g_string_append_c(history, a->name);
    g_atomic_int_inc(&rung);
}

static void set(Alarm *a, int64_t due)
{
    a->due = due;
    a->timer.expired = ring;
    a->timer.opaque = a;
    dsm_loop_set_timer(loop, &a->timer, due);
}

static void begin(void)
{
    alarm(TIMEOUT_SECONDS);
    loop = dsm_loop_new(NULL);
    history = g_string_new(NULL);
    rung = 0;
}

static void wait_for(int count)
{
    while (g_atomic_int_get(&rung) < count) {
        g_usleep(1000);
    }
}

static void end(const char *expected)
{
    dsm_loop_free(loop);
    g_assert_cmpstr(history->str, ==, expected);
    g_string_free(history, true);
}

static void test_timers(void)
{
    Alarm alarms[6] = { 0 };
    int64_t now = dsm_now();

    begin();
    for (size_t i = 0; i < G_N_ELEMENTS(alarms); i++) {
        alarms[i].name = 'a' + i;
        set(&alarms[i], now + (1 + i) * DSM_MS);
    }
    /* Later, cancelled, into the past, and to the same time as another. */
    set(&alarms[0], now + 20 * DSM_MS);
    set(&alarms[1], DSM_NEVER);
    set(&alarms[5], now - DSM_MS);
    set(&alarms[2], alarms[3].due);
    dsm_loop_start(loop);
    wait_for(5);
    end("fdcea");
}

static void set_again(void *timer)
{
    dsm_loop_set_timer(loop, timer, 0);
    g_atomic_int_set(&rung, 1);
}

static void test_timer_starves_nothing(void)
{
    DsmTimer timer = { .expired = set_again, .opaque = &timer };

    begin();
    dsm_loop_set_timer(loop, &timer, 0);
    dsm_loop_start(loop);
    wait_for(1);
    dsm_loop_call(loop, ring, &(Alarm) { .name = 'a' });
    end("a");
}

static void call_from_within(void *alarm)
{
    dsm_loop_call(loop, ring, alarm);
}

static void test_jobs(void)
{
    Alarm jobs[] = { { .name = 'a' }, { .name = 'b' }, { .name = 'c' } };

    begin();
    dsm_loop_post(loop, ring, &jobs[0]);
    dsm_loop_start(loop);
    g_assert_false(dsm_loop_is_current(loop));
    dsm_loop_post(loop, call_from_within, &jobs[1]);
    dsm_loop_call(loop, ring, &jobs[2]);
    g_assert_cmpint(g_atomic_int_get(&rung), ==, 3);
    end("abc");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/timers/order", test_timers);
    g_test_add_func("/timers/starve-nothing", test_timer_starves_nothing);
    g_test_add_func("/jobs", test_jobs);
    return g_test_run();
}
