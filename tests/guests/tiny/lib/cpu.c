/*
 * Brings the CPUs up, hands them jobs, and waits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "apic.h"

#define MSR_GS_BASE 0xc0000101
#define FW_CFG_SELECT 0x510
#define FW_CFG_DATA 0x511
#define FW_CFG_NB_CPUS 5

#define SHORTEST_NAP_NS 50000
#define NAP_DOUBLINGS 6
#define SPIN_TICKS 500000
#define LINGER_TICKS 5000000
#define CONTEND_TICKS 50000000
#define CONTEND_STEPS 200

int cpu_count;
Cpu *cpus[MAX_CPUS];

static Cpu cpu_by_id[MAX_CPUS];

static struct {
    Job *step;
    int ready, satisfied;
    uint64_t steps;
} PAGE_ALIGNED contest;

static struct {
    int first;
    Job *before, *after;
    bool watching, done;
} PAGE_ALIGNED turn;

bool wait_more(Wait *wait)
{
    /* The caller looks once more after a long stall, before it gives up. */
    bool patient = rdtsc() - wait->start < PATIENCE;

    if (!interrupts_enabled()) {
        __builtin_ia32_pause();
        return patient;
    }
    cli();
    apic_write(APIC_TIMER, VECTOR_WAKE);
    apic_write(APIC_TIMER_INITIAL, SHORTEST_NAP_NS << wait->rounds);
    sti_hlt();
    apic_write(APIC_TIMER_INITIAL, 0);
    if (wait->rounds < NAP_DOUBLINGS) {
        wait->rounds++;
    }
    return patient;
}

void linger(void)
{
    uint64_t start = rdtsc();

    wait_until(rdtsc() - start > LINGER_TICKS);
}

void start_on(int cpu, Job *job, uintptr_t argument)
{
    check(cpus[cpu] != this_cpu() && !load(&cpus[cpu]->job));
    cpus[cpu]->argument = argument;
    store(&cpus[cpu]->job, job);
    apic_send(cpus[cpu]->apic_id, VECTOR_WAKE);
}

void join(int cpu)
{
    /* A job that is stuck in a wait of its own says more, so it goes first. */
    Wait wait = { .start = rdtsc() };
    int spells = 4;

    while (load(&cpus[cpu]->job)) {
        if (!wait_more(&wait)) {
            if (!--spells) {
                fail("CPU %d did not finish the job at 0x%lx", cpu,
                     (uintptr_t)cpus[cpu]->job);
            }
            wait.start = rdtsc();
        }
    }
}

void run_on(int cpu, Job *job, uintptr_t argument)
{
    if (cpus[cpu] == this_cpu()) {
        job(argument);
    } else {
        start_on(cpu, job, argument);
        join(cpu);
    }
}

void run_on_each(Job *job, uintptr_t argument)
{
    FOR_EACH_CPU(n) {
        run_on(n, job, argument);
    }
}

void run_on_all(Job *job, uintptr_t argument)
{
    FOR_EACH_CPU(n) {
        if (cpus[n] != this_cpu()) {
            start_on(n, job, argument);
        }
    }
    job(argument);
    FOR_EACH_CPU(n) {
        if (cpus[n] != this_cpu()) {
            join(n);
        }
    }
}

static void take_turn(uintptr_t argument)
{
    uint64_t start = rdtsc();

    if (this_cpu()->index == turn.first) {
        wait_until(load(&turn.watching));
        turn.before(argument);
        store(&turn.done, true);
    } else {
        store(&turn.watching, true);
        while (!load(&turn.done) && rdtsc() - start < SPIN_TICKS) {
            __builtin_ia32_pause();
        }
        wait_until(load(&turn.done));
        turn.after(argument);
    }
}

void run_in_turn(int first, Job *before, int second, Job *after,
                 uintptr_t argument)
{
    int other = cpus[first] == this_cpu() ? second : first;

    if (first == second) {
        run_on(first, before, argument);
        run_on(second, after, argument);
        return;
    }
    turn.first = first;
    turn.before = before;
    turn.after = after;
    turn.watching = turn.done = false;
    start_on(other, take_turn, argument);
    run_on(other == first ? second : first, take_turn, argument);
    join(other);
}

void run_on_pairs(Job *before, Job *after)
{
    uintptr_t pair = 0;

    FOR_EACH_CPU(first) {
        FOR_EACH_CPU(second) {
            run_in_turn(first, before, second, after, ++pair);
        }
    }
}

static void contend_job(uintptr_t argument)
{
    uint64_t steps = 0, start;
    bool satisfied = false;

    fetch_add(&contest.ready, 1);
    wait_until(load(&contest.ready) == cpu_count);
    start = rdtsc();
    while (load(&contest.satisfied) < cpu_count) {
        uint64_t elapsed = rdtsc() - start;

        contest.step(argument);
        steps++;
        if (!satisfied && steps >= CONTEND_STEPS && elapsed > CONTEND_TICKS) {
            satisfied = true;
            fetch_add(&contest.satisfied, 1);
        }
        if (elapsed > PATIENCE) {
            fail("a CPU starves; this one made %lu steps", steps);
        }
    }
    fetch_add(&contest.steps, steps);
}

uint64_t contend(Job *step, uintptr_t argument)
{
    contest.step = step;
    contest.ready = contest.satisfied = contest.steps = 0;
    run_on_all(contend_job, argument);
    return contest.steps;
}

/* With no pause between them, so that their order is put to the test. */
static void send_init_and_startup(uint32_t destination, uint32_t shorthand)
{
    apic_send(destination, shorthand | DELIVER_INIT);
    apic_send(destination, shorthand | DELIVER_STARTUP | TRAMPOLINE >> 12);
}

void restart_cpu(int cpu)
{
    unsigned starts = load(&cpus[cpu]->starts);

    send_init_and_startup(cpus[cpu]->apic_id, 0);
    wait_or_fail(load(&cpus[cpu]->starts) == starts + 1,
                 "CPU %d did not start exactly once more", cpu);
}

static int list_started_cpus(void)
{
    int count = 0;

    for (int id = 0; id < MAX_CPUS; id++) {
        if (load(&cpu_by_id[id].starts)) {
            cpus[count++] = &cpu_by_id[id];
        }
    }
    return count;
}

static void start_other_cpus(void)
{
    outw(FW_CFG_SELECT, FW_CFG_NB_CPUS);
    cpu_count = inb(FW_CFG_DATA);
    copy(TRAMPOLINE, trampoline, trampoline_end - trampoline);
    send_init_and_startup(0, ICR_OTHERS);
    wait_or_fail(list_started_cpus() == cpu_count, "only %d of %d CPUs came up",
                 list_started_cpus(), cpu_count);
    FOR_EACH_CPU(n) {
        cpus[n]->index = n;
    }
}

static _Noreturn void serve_jobs(Cpu *cpu)
{
    for (;;) {
        Job *job;

        cli();
        job = load(&cpu->job);
        if (job) {
            sti();
            job(cpu->argument);
            store(&cpu->job, NULL);
        } else {
            sti_hlt();
        }
    }
}

void cpu_start(uint32_t apic_id)
{
    Cpu *cpu = &cpu_by_id[apic_id];

    cpu->self = cpu;
    cpu->apic_id = apic_id;
    cpu->job = NULL;
    wrmsr(MSR_GS_BASE, (uintptr_t)cpu);
    if (apic_id == 0) {
        interrupts_init();
    }
    interrupts_init_cpu();
    fetch_add(&cpu->starts, 1);
    if (apic_id != 0) {
        serve_jobs(cpu);
    }
    start_other_cpus();
    topic("%d CPUs are up", cpu_count);
    guest_main();
    pass();
}
