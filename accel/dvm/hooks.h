/*
 * Every call from upstream QEMU's files into DVM. All are NULL unless
 * -accel dvm is in use, and are set before the threads that read them exist.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_HOOKS_H
#define DVM_HOOKS_H

#include "exec/vaddr.h"

struct APICCommonState;
struct kvm_run;
struct Netdev;

/* Output that has been copied out of guest RAM. */
typedef struct iovec DvmCopy;

static inline void dvm_copy_clear(DvmCopy *copy)
{
    free(copy->iov_base);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DvmCopy, dvm_copy_clear)

typedef struct DvmHooks {
    /* The options are all in, and the board is about to be built. */
    void (*before_board)(MachineState *ms);
    /* In place of marking a new RAM block as dirty. */
    void (*ram_set_dirty)(uintptr_t start, uintptr_t length);

    /* These return true, with an error, for what cannot be kept coherent. */
    bool (*refuse)(const char *what, Error **errp);
    bool (*refuse_device)(ObjectClass *oc, Error **errp);
    bool (*refuse_netdev)(const struct Netdev *netdev, Error **errp);
    bool (*refuse_memory)(Object *backend, Error **errp);
    /* True if a tap that asks for vhost has to do without. */
    bool (*decline_vhost)(void);
    /* True if the kernel must not pin these buffers for direct I/O. */
    bool (*must_bounce)(const struct iovec *iov, int count);

    /* A node is lost, and guest RAM no longer means anything. Any thread. */
    bool (*is_fenced)(void);
    bool (*refuse_if_fenced)(Error **errp);
    /*
     * Returns false if the output can go as it is. Otherwise it has to go from
     * @copy, or not at all if that stays empty. Any thread.
     */
    bool (*copy_out)(const struct iovec *iov, int count, DvmCopy *copy);

    bool (*cpu_is_parked)(CPUState *cpu);
    /* In place of waiting for cpu->halt_cond. */
    void (*cpu_sleep)(CPUState *cpu);
    void (*cpu_resuming)(CPUState *cpu);
    void (*cpus_paused)(void);
    /* These return true if DVM has dealt with the event. */
    bool (*reset_request)(void);
    bool (*debug_exception)(CPUState *cpu);

    /* These return true if the APIC is a shadow, and the event is sent on. */
    bool (*apic_set_irq)(struct APICCommonState *apic, int vector, int trigger);
    bool (*apic_pic_intr)(struct APICCommonState *apic, int level);
    void (*apic_written)(struct APICCommonState *apic);
    /* True if the timer has been set to expire again later instead. */
    bool (*apic_postpone_timer)(struct APICCommonState *apic);
    /* On workers, in place of the IOAPIC and the 8259. */
    void (*ioapic_eoi)(int vector);
    int (*pic_output)(void);
    int (*pic_read_irq)(void);

    /* TCG holds the locks of @tb's pages, and is about to read their code. */
    void (*tcg_translating)(TranslationBlock *tb);
    /* TCG is about to invalidate the code at @ram_addr, and store there. */
    void (*tcg_storing_code)(CPUState *cpu, uintptr_t ram_addr);
    /* An atomic access has to be done again with the other vCPUs stopped. */
    void (*tcg_atomic_exit)(CPUState *cpu, vaddr addr, int size, int mmu_idx);
    /* Around that second attempt. The first may raise a guest exception. */
    void (*tcg_atomic_begin)(CPUState *cpu);
    void (*tcg_atomic_end)(CPUState *cpu);

    /* Set when KVM runs with QEMU's own APIC. True if the exit is handled. */
    bool (*kvm_msr_exit)(CPUState *cpu, struct kvm_run *run);
} DvmHooks;

extern DvmHooks dvm_hooks;

#define DVM_HOOK(name, ...)              \
    do {                                 \
        if (dvm_hooks.name) {            \
            dvm_hooks.name(__VA_ARGS__); \
        }                                \
    } while (0)

#define DVM_HOOK_TRUE(name, ...) (dvm_hooks.name && dvm_hooks.name(__VA_ARGS__))

/*
 * Looks at the command line before any machine, disk or display exists.
 * Returns true if this process is a worker, which has no default devices.
 */
bool dvm_prepare(QDict *machine_opts);

/* Upstream's, which a patch exports. */
void apic_set_irq(struct APICCommonState *s, int vector_num, int trigger_mode);

#endif
