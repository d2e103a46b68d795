/*
 * Cluster time, in ticks of the guest's TSC.
 *
 * Each node reads it from its own counter, and only ever corrects it forwards.
 * Every message carries its sender's time, and has its effect once the
 * receiver's time has passed that: so nothing that the guest can observe
 * happens before its cause.
 *
 * Guest time is cluster time less a bias, the same on every node, that grows
 * while the guest is paused.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_CLOCK_H
#define DVM_CLOCK_H

typedef struct DvmClockSource {
    /* This host's counter, at the guest's rate. Any thread. */
    int64_t (*read)(void);
    /*
     * These two are for an engine whose vCPUs read the counter directly. While
     * none of them runs, @set_offset makes them read it plus @offset; and
     * @run_exclusively soon calls @func at such a time.
     */
    void (*set_offset)(int64_t offset);
    void (*run_exclusively)(void (*func)(void));
} DvmClockSource;

/* Starts cluster time, with the guest paused at 0. */
void dvm_clock_init(const DvmClockSource *source, uint32_t khz);
uint32_t dvm_clock_khz(void);

/* These are 0 until then. Any thread. */
int64_t dvm_clock_now(void);
int64_t dvm_clock_guest_ticks(void);
int64_t dvm_clock_guest_ns(void);

/*
 * Returns when dvm_clock_now() is at least @time, or false if no sound clock
 * can be that far ahead. Service thread.
 */
bool dvm_clock_catch_up(int64_t time);

/* These need the BQL, and the local vCPUs stopped. */
bool dvm_clock_is_paused(void);
void dvm_clock_pause(void);
void dvm_clock_resume(int64_t bias);

#endif
