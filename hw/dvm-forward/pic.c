/*
 * Node 0's 8259, for vCPUs on other nodes.
 *
 * Its output is sent to each vCPU whose APIC lets it through, which is seldom
 * any but the boot vCPU. Taking the interrupt is a call to node 0.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "hw/boards.h"
#include "hw/i386/apic.h"
#include "hw/i386/apic_internal.h"
#include "hw/intc/i8259.h"
#include "qapi/error.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/message.h"
#include "accel/dvm/vcpu.h"
#include "hw/dvm-forward/forward.h"

#define SPURIOUS_VECTOR 0x0f

/* On a worker: the output, as each vCPU has last heard of it. */
static bool *levels;

static DeviceState *apic_of(CPUState *cpu)
{
    return X86_CPU(cpu)->apic_state;
}

void dvm_pic_send_level(CPUState *cpu)
{
    uint8_t level;

    if (!dvm_is_worker() && isa_pic) {
        level = pic_get_output(isa_pic);
        dvm_post(dvm_cpu_node(cpu), DVM_REQUEST(PIC_LEVEL, cpu, &level));
    }
}

void dvm_pic_acceptance_changed(CPUState *cpu)
{
    bool accepts = apic_accept_pic_intr(apic_of(cpu));

    if (!dvm_cpu_is_local(cpu)) {
        if (accepts) {
            dvm_pic_send_level(cpu);
        }
    } else if (!accepts && levels) {
        /* It will not hear of the next change. */
        levels[cpu->cpu_index] = false;
    }
}

static bool pic_intr(APICCommonState *apic, int level)
{
    CPUState *cpu = CPU(apic->cpu);

    if (dvm_cpu_is_local(cpu)) {
        return false;
    }
    dvm_pic_send_level(cpu);
    return true;
}

static void handle_level(const DvmMessage *message, Error **errp)
{
    CPUState *cpu = message->cpu;
    bool level = *(const uint8_t *)message->data;

    if (!apic_accept_pic_intr(apic_of(cpu))) {
        return;
    }
    levels[cpu->cpu_index] = level;
    if (cpu_is_apic_enabled(apic_of(cpu))) {
        apic_deliver_pic_intr(apic_of(cpu), level);
    } else if (level) {
        cpu_interrupt(cpu, CPU_INTERRUPT_HARD);
    } else {
        cpu_reset_interrupt(cpu, CPU_INTERRUPT_HARD);
    }
}

static int output(void)
{
    return current_cpu && levels[current_cpu->cpu_index];
}

static int read_irq(void)
{
    uint8_t vector = SPURIOUS_VECTOR;

    levels[current_cpu->cpu_index] = false;
    dvm_call(0, DVM_SIGNAL(PIC_ACK, current_cpu), &vector, 1, NULL);
    return vector;
}

static void handle_ack(const DvmMessage *message, Error **errp)
{
    uint8_t vector = isa_pic ? pic_read_irq(isa_pic) : SPURIOUS_VECTOR;

    dvm_pic_send_level(message->cpu);
    g_byte_array_append(message->reply, &vector, sizeof(vector));
}

static const DvmHandler pic_handlers[] = {
    DVM_HANDLER(PIC_LEVEL, handle_level, DVM_ON_CPU, DVM_FROM_NODE0,
                .size = sizeof(uint8_t)),
    DVM_HANDLER(PIC_ACK, handle_ack, DVM_ON_SHADOW, DVM_TO_NODE0,
                .answers = true),
};

DVM_REGISTER_HANDLERS(pic_handlers)

static void start(Notifier *notifier, void *unused)
{
    if (!dvm_is_worker()) {
        dvm_hooks.apic_pic_intr = pic_intr;
        return;
    }
    levels = g_new0(bool, current_machine->smp.max_cpus);
    /* The APICs look for one, and reach it only through the hooks. */
    isa_pic = (PICCommonState *)object_new("isa-i8259");
    dvm_hooks.pic_output = output;
    dvm_hooks.pic_read_irq = read_irq;
}

DVM_ON_START(start)
