/*
 * Shows glib's locks to ThreadSanitizer. They are built on futexes, inside a
 * library that is not instrumented, so it would see no order in them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <dlfcn.h>
#include <glib.h>
#include <sanitizer/tsan_interface.h>

static typeof(g_mutex_lock) *real_lock, *real_unlock;
static typeof(g_cond_wait) *real_wait;
static typeof(g_cond_wait_until) *real_wait_until;

/* Before there are threads. A library's constructor can need it even sooner. */
static void __attribute__((constructor)) find_real_functions(void)
{
    if (!real_lock) {
        real_lock = dlsym(RTLD_NEXT, "g_mutex_lock");
        real_unlock = dlsym(RTLD_NEXT, "g_mutex_unlock");
        real_wait = dlsym(RTLD_NEXT, "g_cond_wait");
        real_wait_until = dlsym(RTLD_NEXT, "g_cond_wait_until");
    }
}

void g_mutex_lock(GMutex *mutex)
{
    find_real_functions();
    real_lock(mutex);
    __tsan_acquire(mutex);
}

void g_mutex_unlock(GMutex *mutex)
{
    find_real_functions();
    __tsan_release(mutex);
    real_unlock(mutex);
}

void g_cond_wait(GCond *cond, GMutex *mutex)
{
    __tsan_release(mutex);
    real_wait(cond, mutex);
    __tsan_acquire(mutex);
}

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
    gboolean signalled;

    __tsan_release(mutex);
    signalled = real_wait_until(cond, mutex, end_time);
    __tsan_acquire(mutex);
    return signalled;
}
