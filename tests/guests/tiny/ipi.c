/*
 * Fixed, lowest-priority and NMI IPIs from every CPU, by every way to name a
 * destination: each reaches exactly its targets, exactly once.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/apic.h"

#define DFR_FLAT 0xffffffff
#define DFR_CLUSTER 0x0fffffff
#define BROADCAST 0xffffffff
#define SPARE_APIC_ID 0x80
#define SPARE_LOGICAL_ID 0x80
#define BURST 32

/* Each CPU's logical ID, and the bits of it that name its cluster. */
static uint32_t logical_ids[MAX_CPUS];
static uint32_t cluster_bits;

static void send_to(uint32_t destination, uint32_t how, uint64_t targets)
{
    apic_send(destination, how | VECTOR_TEST);
    expect_interrupt(targets, VECTOR_TEST);
    /* The ICR does not allow an NMI with the shorthands that include self. */
    if (how != ICR_SELF && how != ICR_ALL) {
        apic_send(destination, how | DELIVER_NMI);
        expect_interrupt(targets, VECTOR_NMI);
    }
}

static void send_to_nobody(uintptr_t destination)
{
    send_to(destination, 0, 0);
}

static void send_physical(uintptr_t unused)
{
    uint64_t self = CPU_BIT(this_cpu()->index);

    FOR_EACH_CPU(n) {
        send_to(cpus[n]->apic_id, 0, CPU_BIT(n));
    }
    send_to_nobody(SPARE_APIC_ID);
    send_to(BROADCAST, 0, ALL_CPUS);
    send_to(0, ICR_SELF, self);
    send_to(0, ICR_ALL, ALL_CPUS);
    send_to(0, ICR_OTHERS, ALL_CPUS & ~self);
}

static void send_to_group(uint32_t group)
{
    uint64_t targets = 0;

    FOR_EACH_CPU(n) {
        if (!((logical_ids[n] ^ group) & cluster_bits) &&
            (logical_ids[n] & group & ~cluster_bits)) {
            targets |= CPU_BIT(n);
        }
    }
    send_to(group, DELIVER_LOGICAL, targets);
    if (targets) {
        apic_send(group, DELIVER_LOGICAL | DELIVER_LOWEST | VECTOR_TEST);
        expect_interrupt_on_one(targets, VECTOR_TEST);
    }
}

static void send_logical(uintptr_t unused)
{
    FOR_EACH_CPU(n) {
        uint32_t next = logical_ids[(n + 1) % cpu_count];

        send_to_group(logical_ids[n]);
        send_to_group(logical_ids[n] | (next & ~cluster_bits));
    }
    send_to(BROADCAST, DELIVER_LOGICAL, ALL_CPUS);
}

static void set_logical_id(uintptr_t id)
{
    apic_write(APIC_LDR, id << 24);
    logical_ids[this_cpu()->index] = id;
}

static void use_flat_model(uintptr_t unused)
{
    apic_write(APIC_DFR, DFR_FLAT);
    set_logical_id(1 << this_cpu()->index % 7);
}

/* Odd and even CPUs, so that both clusters span nodes. */
static void use_cluster_model(uintptr_t unused)
{
    int n = this_cpu()->index;

    apic_write(APIC_DFR, DFR_CLUSTER);
    set_logical_id((1 + n % 2) << 4 | 1 << n / 2 % 4);
}

static void use_x2apic(uintptr_t unused)
{
    uint32_t id = this_cpu()->apic_id;

    apic_enable_x2apic(0);
    check_equal(apic_read(APIC_ID), id);
    check_equal(apic_read(APIC_LDR), id / 16 << 16 | 1 << id % 16);
    logical_ids[this_cpu()->index] = apic_read(APIC_LDR);
}

static void set_apic_id(uintptr_t id)
{
    apic_write(APIC_ID, id << 24);
    this_cpu()->apic_id = id;
}

static void take_spare_logical_id(uintptr_t old_id)
{
    set_logical_id(SPARE_LOGICAL_ID);
}

static void send_to_spare_logical_id(uintptr_t old_id)
{
    send_to_group(SPARE_LOGICAL_ID);
    send_to_group(old_id);
}

static void take_spare_apic_id(uintptr_t target)
{
    set_apic_id(SPARE_APIC_ID);
}

static void send_to_spare_apic_id(uintptr_t target)
{
    send_to(SPARE_APIC_ID, 0, CPU_BIT(target));
}

static void test_renaming(int target, int sender)
{
    uint32_t logical_id = logical_ids[target];
    uint32_t apic_id = cpus[target]->apic_id;

    run_in_turn(target, take_spare_logical_id,
                sender, send_to_spare_logical_id, logical_id);
    run_on(target, set_logical_id, logical_id);

    run_in_turn(target, take_spare_apic_id,
                sender, send_to_spare_apic_id, target);
    run_on(sender, send_to_nobody, apic_id);
    run_on(target, set_apic_id, apic_id);
}

/* Distinct vectors cannot merge in the IRR, so each must arrive. */
static void send_burst(uintptr_t unused)
{
    for (int i = 0; i < BURST; i++) {
        apic_send(0, ICR_ALL | (VECTOR_TEST + i));
    }
    for (int i = 0; i < BURST; i++) {
        expect_interrupt(ALL_CPUS, VECTOR_TEST + i);
    }
}

/* All CPUs send at once, each with a vector of its own. */
static void send_crossing(uintptr_t unused)
{
    int vector = VECTOR_TEST + this_cpu()->index;

    for (int i = 0; i < BURST; i++) {
        apic_send(0, ICR_ALL | vector);
        expect_interrupt(ALL_CPUS, vector);
    }
}

static void test_common(const char *mode)
{
    topic("%s: physical destinations and shorthands", mode);
    run_on_each(send_physical, 0);
    topic("%s: bursts", mode);
    run_on_each(send_burst, 0);
    run_on_all(send_crossing, 0);
}

void guest_main(void)
{
    test_common("xAPIC");

    topic("xAPIC: flat model");
    run_on_all(use_flat_model, 0);
    run_on_each(send_logical, 0);
    topic("xAPIC: right after a change of LDR or ID");
    FOR_EACH_CPU(target) {
        FOR_EACH_CPU(sender) {
            test_renaming(target, sender);
        }
    }

    topic("xAPIC: cluster model");
    cluster_bits = 0xf0;
    run_on_all(use_cluster_model, 0);
    run_on_each(send_logical, 0);

    run_on_all(use_x2apic, 0);
    test_common("x2APIC");
    topic("x2APIC: logical destinations");
    cluster_bits = 0xffff0000;
    run_on_each(send_logical, 0);

    expect_silence(VECTOR_TEST);
    expect_silence(VECTOR_NMI);
}
