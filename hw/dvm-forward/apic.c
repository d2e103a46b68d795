/*
 * Interrupts across nodes.
 *
 * The sender's node routes an interrupt as QEMU always does, over its copies of
 * all the APICs. The copy for a remote vCPU is a shadow: it has only what
 * routing reads, and what is delivered to it goes to the vCPU's own thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "hw/boards.h"
#include "hw/i386/apic.h"
#include "hw/i386/apic_internal.h"
#include "hw/intc/ioapic.h"
#include "hw/intc/kvm_irqcount.h"
#include "qapi/error.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/message.h"
#include "accel/dvm/vcpu.h"
#include "hw/dvm-forward/forward.h"
#include "trace.h"

typedef enum InterruptKind {
    INTERRUPT_EDGE,
    INTERRUPT_LEVEL,
    INTERRUPT_NMI,
    INTERRUPT_SMI,
    INTERRUPT_INIT,
    INTERRUPT_SIPI,
    INTERRUPT_LINT1,
} InterruptKind;

typedef struct Interrupt {
    uint8_t kind;
    uint8_t vector;
} Interrupt;

typedef struct Routing {
    uint32_t base;
    uint32_t lint0;
    uint8_t id;
    uint8_t log_dest;
    uint8_t dest_mode;
    uint8_t reserved;
} Routing;

QEMU_BUILD_BUG_ON(sizeof(Interrupt) != 2 || sizeof(Routing) != 12);

/* What the shadows of each local vCPU's APIC have. */
static Routing *published;

static APICCommonClass apic_class;
static void (*engine_interrupt)(CPUState *cpu, int mask);

static APICCommonState *apic_of(CPUState *cpu)
{
    return (APICCommonState *)X86_CPU(cpu)->apic_state;
}

/* Returns false if @cpu is local, and so nothing is sent. */
static bool send_interrupt(CPUState *cpu, InterruptKind kind, uint8_t vector)
{
    Interrupt interrupt = { kind, vector };

    if (dvm_cpu_is_local(cpu)) {
        return false;
    }
    trace_dvm_forward_interrupt(cpu->cpu_index, kind, vector);
    stat64_add(&dvm_forward_stats.interrupts_sent, 1);
    /* An IPI's handler needs what the sender wrote, and is often awaited. */
    if (current_cpu && dvm_cpu_is_local(current_cpu)) {
        dsm_coherence_yield(dvm.coherence);
    }
    dvm_post(dvm_cpu_node(cpu), DVM_REQUEST(INTERRUPT, cpu, &interrupt));
    return true;
}

static bool set_irq(APICCommonState *apic, int vector, int trigger)
{
    if (!send_interrupt(CPU(apic->cpu),
                        trigger ? INTERRUPT_LEVEL : INTERRUPT_EDGE, vector)) {
        return false;
    }
    /* Or the RTC would take the tick for lost, and repeat it. */
    kvm_report_irq_delivered(1);
    return true;
}

static void external_nmi(APICCommonState *apic)
{
    if (!send_interrupt(CPU(apic->cpu), INTERRUPT_LINT1, 0)) {
        apic_class.external_nmi(apic);
    }
}

static void interrupt_local_cpu(CPUState *cpu, int mask)
{
    if (engine_interrupt) {
        engine_interrupt(cpu, mask);
        return;
    }
    cpu->interrupt_request |= mask;
    if (!qemu_cpu_is_self(cpu)) {
        qemu_cpu_kick(cpu);
    }
}

static void interrupt_cpu(CPUState *cpu, int mask)
{
    if (dvm_cpu_is_local(cpu)) {
        interrupt_local_cpu(cpu, mask);
        return;
    }
    switch (mask) {
    case CPU_INTERRUPT_NMI:
        send_interrupt(cpu, INTERRUPT_NMI, 0);
        break;
    case CPU_INTERRUPT_SMI:
        send_interrupt(cpu, INTERRUPT_SMI, 0);
        break;
    case CPU_INTERRUPT_INIT:
        send_interrupt(cpu, INTERRUPT_INIT, 0);
        break;
    case CPU_INTERRUPT_SIPI:
        send_interrupt(cpu, INTERRUPT_SIPI, apic_of(cpu)->sipi_vector);
        break;
    case CPU_INTERRUPT_HARD:
        /* The 8259 goes straight to the boot vCPU while its APIC is off. */
        dvm_pic_send_level(cpu);
        break;
    }
}

static void handle_interrupt(const DvmMessage *message, Error **errp)
{
    const Interrupt *interrupt = message->data;
    CPUState *cpu = message->cpu;
    APICCommonState *apic = apic_of(cpu);

    switch (interrupt->kind) {
    case INTERRUPT_NMI:
        cpu_interrupt(cpu, CPU_INTERRUPT_NMI);
        return;
    case INTERRUPT_SMI:
        cpu_interrupt(cpu, CPU_INTERRUPT_SMI);
        return;
    case INTERRUPT_INIT:
        cpu_interrupt(cpu, CPU_INTERRUPT_INIT);
        return;
    }
    if (!apic || interrupt->kind > INTERRUPT_LINT1) {
        error_setg(errp, "there is no interrupt of kind %u", interrupt->kind);
    } else if (interrupt->kind == INTERRUPT_SIPI) {
        apic->sipi_vector = interrupt->vector;
        cpu_interrupt(cpu, CPU_INTERRUPT_SIPI);
    } else if (interrupt->kind == INTERRUPT_LINT1) {
        apic_class.external_nmi(apic);
    } else {
        apic_set_irq(apic, interrupt->vector,
                     interrupt->kind == INTERRUPT_LEVEL);
    }
}

static void publish_routing(APICCommonState *apic)
{
    CPUState *cpu = CPU(apic->cpu);
    Routing *old = &published[cpu->cpu_index];
    Routing routing = {
        .base = apic->apicbase,
        .lint0 = apic->lvt[APIC_LVT_LINT0],
        .id = apic->id,
        .log_dest = apic->log_dest,
        .dest_mode = apic->dest_mode,
    };

    if (!memcmp(old, &routing, sizeof(routing))) {
        return;
    }
    *old = routing;
    if (dvm_cpu_is_local(cpu)) {
        dvm_pic_acceptance_changed(cpu);
    }
    /* Any other thread is doing a system reset, which every node does alike. */
    if (cpu == current_cpu && dvm_cpu_is_local(cpu)) {
        trace_dvm_forward_routing(cpu->cpu_index, routing.base, routing.id,
                                  routing.log_dest, routing.dest_mode);
        dvm_publish(DVM_REQUEST(APIC_ROUTING, cpu, &routing));
    }
}

static int set_base(APICCommonState *apic, uint64_t value)
{
    int result = apic_class.set_base(apic, value);

    publish_routing(apic);
    return result;
}

static void handle_routing(const DvmMessage *message, Error **errp)
{
    const Routing *routing = message->data;
    APICCommonState *shadow = apic_of(message->cpu);

    if (!shadow) {
        error_setg(errp, "the vCPU has no APIC");
        return;
    }
    shadow->apicbase = routing->base;
    shadow->lvt[APIC_LVT_LINT0] = routing->lint0;
    shadow->id = routing->id;
    shadow->log_dest = routing->log_dest;
    shadow->dest_mode = routing->dest_mode;
    dvm_pic_acceptance_changed(message->cpu);
}

static void send_eoi(int vector)
{
    uint8_t byte = vector;

    dvm_post(0, DVM_REQUEST(EOI, current_cpu, &byte));
}

static void handle_eoi(const DvmMessage *message, Error **errp)
{
    ioapic_eoi_broadcast(*(const uint8_t *)message->data);
}

static const DvmHandler apic_handlers[] = {
    DVM_HANDLER(INTERRUPT, handle_interrupt, DVM_ON_CPU, DVM_ANY_ROUTE,
                .size = sizeof(Interrupt)),
    DVM_HANDLER(APIC_ROUTING, handle_routing, DVM_ON_SHADOW, DVM_ANY_ROUTE,
                .size = sizeof(Routing)),
    DVM_HANDLER(EOI, handle_eoi, DVM_ON_SHADOW, DVM_TO_NODE0,
                .size = sizeof(uint8_t)),
};

DVM_REGISTER_HANDLERS(apic_handlers)

static void start(Notifier *notifier, void *unused)
{
    APICCommonClass *class = apic_get_class(&error_abort);
    AccelOpsClass *ops = dvm_engine_ops();

    if (!dvm.mesh) {
        return;
    }
    published = g_new0(Routing, current_machine->smp.max_cpus);

    apic_class = *class;
    class->set_base = set_base;
    class->external_nmi = external_nmi;
    class->reset = publish_routing;
    engine_interrupt = ops->handle_interrupt;
    ops->handle_interrupt = interrupt_cpu;

    dvm_hooks.apic_set_irq = set_irq;
    dvm_hooks.apic_written = publish_routing;
    if (dvm_is_worker()) {
        dvm_hooks.ioapic_eoi = send_eoi;
    }
}

DVM_ON_START(start)
