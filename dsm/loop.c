/*
 * The service thread's event loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "dsm/loop.h"

#define MAX_EVENTS 32
/* Longer than waking a thread on an idle core takes, there and back. */
#define POLL_TIME (200 * DSM_US)
/* Polling on a busy core makes answers late for at most 1/20 of the time. */
#define BACKOFF 20
#define MAX_BACKOFF (100 * DSM_MS)

typedef struct Job {
    DsmFunc *func;
    void *opaque;
    /* Set for dsm_loop_call(), whose job lives on the caller's stack. */
    bool awaited;
    bool done;
} Job;

struct DsmLoop {
    int epoll;
    DsmWatch wakeup;
    GThread *thread;
    bool stopping;

    GMutex lock;
    GCond job_done;
    GQueue jobs;

    /* Sorted by deadline. */
    GQueue timers;
    /* A removed poller leaves a NULL until the turn ends. */
    GPtrArray *pollers;
    struct epoll_event events[MAX_EVENTS];
    int event_count;
    int64_t poll_until;
    int64_t core_busy_until;
};

static __thread DsmLoop *current_loop;

int64_t dsm_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * DSM_SECOND + now.tv_nsec;
}

bool dsm_loop_is_current(DsmLoop *loop)
{
    return current_loop == loop;
}

bool dsm_loop_add(DsmLoop *loop, DsmWatch *watch, uint32_t events,
                  GError **error)
{
    struct epoll_event event = { .events = events, .data.ptr = watch };

    if (epoll_ctl(loop->epoll, EPOLL_CTL_ADD, watch->fd, &event)) {
        g_set_error(error, DSM_ERROR, errno, "cannot watch a descriptor: %s",
                    g_strerror(errno));
        return false;
    }
    if (watch->poll) {
        g_ptr_array_add(loop->pollers, watch);
    }
    return true;
}

void dsm_loop_modify(DsmLoop *loop, DsmWatch *watch, uint32_t events)
{
    struct epoll_event event = { .events = events, .data.ptr = watch };

    epoll_ctl(loop->epoll, EPOLL_CTL_MOD, watch->fd, &event);
}

void dsm_loop_remove(DsmLoop *loop, DsmWatch *watch)
{
    guint index;

    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < loop->event_count; i++) {
        if (loop->events[i].data.ptr == watch) {
            loop->events[i].data.ptr = NULL;
        }
    }
    if (g_ptr_array_find(loop->pollers, watch, &index)) {
        loop->pollers->pdata[index] = NULL;
    }
}

void dsm_loop_set_timer(DsmLoop *loop, DsmTimer *timer, int64_t deadline)
{
    GList *later = loop->timers.head;

    if (timer->link.data) {
        g_queue_unlink(&loop->timers, &timer->link);
        timer->link.data = NULL;
        later = loop->timers.head;
    }
    timer->deadline = deadline;
    if (deadline == DSM_NEVER) {
        return;
    }
    while (later && ((DsmTimer *)later->data)->deadline <= deadline) {
        later = later->next;
    }
    timer->link.data = timer;
    g_queue_insert_before_link(&loop->timers, later, &timer->link);
}

static int64_t next_deadline(DsmLoop *loop)
{
    DsmTimer *timer = g_queue_peek_head(&loop->timers);

    return timer ? timer->deadline : DSM_NEVER;
}

static void run_timers(DsmLoop *loop, int64_t now)
{
    /* Bounded, so that a timer that sets itself again cannot starve events. */
    for (guint n = loop->timers.length; n && next_deadline(loop) <= now; n--) {
        DsmTimer *timer = g_queue_peek_head(&loop->timers);

        dsm_loop_set_timer(loop, timer, DSM_NEVER);
        timer->expired(timer->opaque);
    }
}

static void push_job(DsmLoop *loop, Job *job)
{
    g_mutex_lock(&loop->lock);
    g_queue_push_tail(&loop->jobs, job);
    g_mutex_unlock(&loop->lock);
    eventfd_write(loop->wakeup.fd, 1);
}

void dsm_loop_post(DsmLoop *loop, DsmFunc *func, void *opaque)
{
    Job *job = g_new(Job, 1);

    *job = (Job) { .func = func, .opaque = opaque };
    push_job(loop, job);
}

void dsm_loop_call(DsmLoop *loop, DsmFunc *func, void *opaque)
{
    Job job = { .func = func, .opaque = opaque, .awaited = true };

    if (dsm_loop_is_current(loop) || !loop->thread) {
        func(opaque);
        return;
    }
    push_job(loop, &job);
    g_mutex_lock(&loop->lock);
    while (!job.done) {
        g_cond_wait(&loop->job_done, &loop->lock);
    }
    g_mutex_unlock(&loop->lock);
}

static void run_jobs(void *opaque, uint32_t events)
{
    DsmLoop *loop = opaque;
    eventfd_t count;
    GQueue jobs;
    Job *job;

    eventfd_read(loop->wakeup.fd, &count);
    g_mutex_lock(&loop->lock);
    jobs = loop->jobs;
    g_queue_init(&loop->jobs);
    g_mutex_unlock(&loop->lock);

    while ((job = g_queue_pop_head(&jobs))) {
        job->func(job->opaque);
        if (job->awaited) {
            g_mutex_lock(&loop->lock);
            job->done = true;
            g_cond_broadcast(&loop->job_done);
            g_mutex_unlock(&loop->lock);
        } else {
            g_free(job);
        }
    }
}

void dsm_loop_expect(DsmLoop *loop)
{
    loop->poll_until = dsm_now() + POLL_TIME;
}

void dsm_loop_relax(DsmLoop *loop)
{
    loop->poll_until = 0;
}

/*
 * Polls only on a core that has nothing else to run. Yielding lets in the very
 * thread whose answer is awaited, if it was woken here. A thread that keeps the
 * core for longer is one that a sleeper would pre-empt, and a poller cannot.
 */
static bool keeps_polling(DsmLoop *loop)
{
    int64_t now = dsm_now(), away;

    if (now >= loop->poll_until || now < loop->core_busy_until) {
        return false;
    }
    sched_yield();
    away = dsm_now() - now;
    if (away > POLL_TIME) {
        loop->core_busy_until = now + away + MIN(away * BACKOFF, MAX_BACKOFF);
    }
    return true;
}

static void run_pollers(DsmLoop *loop)
{
    for (guint i = 0; i < loop->pollers->len; i++) {
        DsmWatch *watch = loop->pollers->pdata[i];

        if (watch) {
            watch->poll(watch->opaque);
        }
    }
    while (g_ptr_array_remove_fast(loop->pollers, NULL)) {
        continue;
    }
}

static bool arm_pollers(DsmLoop *loop)
{
    for (guint i = 0; i < loop->pollers->len; i++) {
        DsmWatch *watch = loop->pollers->pdata[i];

        if (watch && !watch->arm(watch->opaque)) {
            return false;
        }
    }
    return true;
}

static void wait_for_events(DsmLoop *loop)
{
    int64_t wait = 0;
    struct timespec timeout;

    if (!keeps_polling(loop) && arm_pollers(loop)) {
        wait = MAX(next_deadline(loop) - dsm_now(), 0);
    }
    timeout.tv_sec = wait / DSM_SECOND;
    timeout.tv_nsec = wait % DSM_SECOND;
    loop->event_count = epoll_pwait2(loop->epoll, loop->events, MAX_EVENTS,
                                     wait > 3600 * DSM_SECOND ? NULL : &timeout,
                                     NULL);
}

static void *run(void *opaque)
{
    DsmLoop *loop = opaque;

    current_loop = loop;
    /* Holds last tens of microseconds, less than the default slack. */
    prctl(PR_SET_TIMERSLACK, 1);

    while (!loop->stopping) {
        wait_for_events(loop);
        for (int i = 0; i < loop->event_count; i++) {
            DsmWatch *watch = loop->events[i].data.ptr;

            if (watch) {
                watch->ready(watch->opaque, loop->events[i].events);
            }
        }
        loop->event_count = 0;
        run_pollers(loop);
        run_timers(loop, dsm_now());
    }
    return NULL;
}

DsmLoop *dsm_loop_new(GError **error)
{
    DsmLoop *loop = g_new0(DsmLoop, 1);

    g_mutex_init(&loop->lock);
    g_cond_init(&loop->job_done);
    loop->pollers = g_ptr_array_new();
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->wakeup = (DsmWatch) {
        .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .opaque = loop,
        .ready = run_jobs,
    };
    if (loop->epoll < 0 || loop->wakeup.fd < 0) {
        g_set_error(error, DSM_ERROR, errno,
                    "cannot create an event loop: %s; check 'ulimit -n'",
                    g_strerror(errno));
    } else if (dsm_loop_add(loop, &loop->wakeup, EPOLLIN, error)) {
        return loop;
    }
    dsm_loop_free(loop);
    return NULL;
}

void dsm_loop_start(DsmLoop *loop)
{
    sigset_t all, old;

    /* Signals are the embedding program's to handle. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    loop->thread = g_thread_new("dsm", run, loop);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

static void request_stop(void *opaque)
{
    DsmLoop *loop = opaque;

    loop->stopping = true;
}

void dsm_loop_stop(DsmLoop *loop)
{
    if (loop->thread) {
        dsm_loop_post(loop, request_stop, loop);
        g_thread_join(loop->thread);
        loop->thread = NULL;
        loop->stopping = false;
    }
}

void dsm_loop_free(DsmLoop *loop)
{
    dsm_loop_stop(loop);
    g_queue_clear_full(&loop->jobs, g_free);
    g_ptr_array_unref(loop->pollers);
    g_cond_clear(&loop->job_done);
    g_mutex_clear(&loop->lock);
    close(loop->wakeup.fd);
    close(loop->epoll);
    g_free(loop);
}
