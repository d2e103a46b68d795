/*
 * The guest sees one processor model, whichever host a vCPU is on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "cpu-internal.h"
#include "hw/boards.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qobject/qdict.h"
#include "qobject/qjson.h"
#include "qom/qom-qobject.h"
#include "standard-headers/asm-x86/kvm_para.h"
#include "system/kvm.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/cpu-model.h"
#include "accel/dvm/engine.h"

/* The properties follow, as a JSON object. */
typedef struct Description {
    char type[64];
    uint32_t tsc_khz;
    uint32_t phys_bits;
    FeatureWordArray features;
} Description;

static const FeatureWordArray hidden = {
    /*
     * The state of a nested guest is beyond the DSM; MWAIT would miss a write
     * on another node; QEMU's APIC has no deadline mode.
     */
    [FEAT_1_ECX] = CPUID_EXT_VMX | CPUID_EXT_MONITOR |
                   CPUID_EXT_TSC_DEADLINE_TIMER,
    [FEAT_8000_0001_ECX] = CPUID_EXT3_SVM,
    [FEAT_SVM] = ~0ull,
    [FEAT_VMX_PROCBASED_CTLS ... FEAT_VMX_VMFUNC] = ~0ull,
    /* The others pin guest pages, or need KVM's APIC. */
    [FEAT_KVM] = ~(BIT_ULL(KVM_FEATURE_NOP_IO_DELAY) |
                   BIT_ULL(KVM_FEATURE_CLOCKSOURCE2) |
                   BIT_ULL(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT)),
};

/*
 * Cluster time makes both true. With them, Linux trusts the TSC, and does not
 * check it against timers that are a round trip away.
 */
static const FeatureWordArray added = {
    [FEAT_7_0_EBX] = CPUID_7_0_EBX_TSC_ADJUST,
    [FEAT_8000_0007_EDX] = CPUID_APM_INVTSC,
};

/* These say which vCPU it is, or ask the host instead of stating a value. */
static const char *const own_properties[] = {
    "realized", "apic-id", "socket-id", "die-id", "module-id", "core-id",
    "thread-id", "node-id", "check", "enforce", "x-force-features",
    "host-phys-bits", "phys-bits", "tsc-frequency", "lbr-fmt", NULL
};

/* On a worker, while it creates its vCPUs. */
static const Description *wanted;

static bool refuse_missing(const FeatureWordArray missing, Error **errp)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (FeatureWord w = 0; w < FEATURE_WORDS; w++) {
        for (uint64_t bits = missing[w] & ~hidden[w] & ~added[w]; bits;
             bits &= bits - 1) {
            const char *name = feature_word_info[w].feat_names[ctz64(bits)];

            g_string_append(names, names->len ? ", " : "");
            if (name) {
                g_string_append(names, name);
            } else {
                g_string_append_printf(names, "bit %d of word %d", ctz64(bits),
                                       w);
            }
        }
    }
    if (names->len) {
        error_setg(errp, "this host lacks CPU features that the guest's model "
                   "has: %s; choose a -cpu that all hosts support, or add "
                   "NAME=off to it", names->str);
    }
    return !names->len;
}

static bool follow_node0(X86CPU *cpu, Error **errp)
{
    FeatureWordArray missing;

    for (FeatureWord w = 0; w < FEATURE_WORDS; w++) {
        missing[w] = wanted->features[w] & ~cpu->env.features[w] &
                     ~x86_cpu_get_supported_feature_word(NULL, w);
        cpu->env.features[w] = wanted->features[w];
    }
    return refuse_missing(missing, errp);
}

bool dvm_cpu_model_apply(CPUState *cs, Error **errp)
{
    X86CPU *cpu = X86_CPU(cs);
    CPUX86State *env = &cpu->env;

    if (dvm_is_worker()) {
        return !wanted || follow_node0(cpu, errp);
    }
    /* TCG lacks the same features on every host, and has warned of them. */
    if (kvm_enabled() && !refuse_missing(cpu->filtered_features, errp)) {
        return false;
    }
    if (kvm_enabled() && (cpu->hyperv_features || cpu->hyperv_passthrough)) {
        error_setg(errp, "Hyper-V enlightenments cannot be used with -accel "
                   "dvm; remove the hv-* flags from -cpu");
        return false;
    }
    for (FeatureWord w = 0; w < FEATURE_WORDS; w++) {
        env->features[w] = (env->features[w] & ~hidden[w]) | added[w];
    }
    /* KVM's performance counters interrupt through its own APIC. */
    cpu->enable_pmu = false;
    return true;
}

static bool is_model_property(const ObjectProperty *property)
{
    return property && property->get && property->set &&
           !g_str_has_prefix(property->type, "link<") &&
           !g_strv_contains(own_properties, property->name);
}

GByteArray *dvm_cpu_model_describe(void)
{
    X86CPU *cpu = X86_CPU(first_cpu);
    Description description = {
        .tsc_khz = dvm_clock_khz(),
        .phys_bits = cpu->phys_bits,
    };
    g_autoptr(QDict) properties = qdict_new();
    g_autoptr(GString) json = NULL;
    GByteArray *bytes = g_byte_array_new();
    ObjectPropertyIterator iter;
    ObjectProperty *property;

    pstrcpy(description.type, sizeof(description.type),
            object_get_typename(OBJECT(cpu)));
    memcpy(description.features, cpu->env.features, sizeof(FeatureWordArray));

    object_property_iter_init(&iter, OBJECT(cpu));
    while ((property = object_property_iter_next(&iter))) {
        if (is_model_property(property)) {
            qdict_put_obj(properties, property->name,
                          object_property_get_qobject(OBJECT(cpu),
                                                      property->name,
                                                      &error_abort));
        }
    }
    json = qobject_to_json(QOBJECT(properties));

    g_byte_array_append(bytes, (uint8_t *)&description, sizeof(description));
    return g_byte_array_append(bytes, (uint8_t *)json->str, json->len);
}

static bool set_properties(Object *cpu, const QDict *properties, Error **errp)
{
    for (const QDictEntry *entry = qdict_first(properties); entry;
         entry = qdict_next(properties, entry)) {
        QObject *value;
        bool same;

        if (!is_model_property(object_property_find(cpu, entry->key))) {
            error_setg(errp, "its QEMU has no CPU property '%s'; install the "
                       "same release on every host", entry->key);
            return false;
        }
        /* Some defaults mean "unset", and cannot be written back. */
        value = object_property_get_qobject(cpu, entry->key, &error_abort);
        same = qobject_is_equal(value, entry->value);
        qobject_unref(value);
        if (!same &&
            !object_property_set_qobject(cpu, entry->key, entry->value, errp)) {
            return false;
        }
    }
    return true;
}

static uint32_t host_phys_bits(void)
{
    uint32_t eax;

    host_cpuid(0x80000008, 0, &eax, NULL, NULL, NULL);
    return eax & 0xff;
}

static bool follow_description(X86CPU *cpu, const QDict *properties,
                               Error **errp)
{
    bool scaled = false;

    if (kvm_enabled()) {
        if (wanted->phys_bits > host_phys_bits()) {
            error_setg(errp, "this host has %u physical address bits, and the "
                       "guest %u; add phys-bits=%u,host-phys-bits=off to -cpu",
                       host_phys_bits(), wanted->phys_bits,
                       host_phys_bits());
            return false;
        }
        if (!dvm_kvm_check_tsc(wanted->tsc_khz, &scaled, errp)) {
            return false;
        }
    }
    cpu->env.tsc_khz = scaled ? wanted->tsc_khz : 0;
    cpu->check_cpuid = false;
    cpu->host_phys_bits = false;
    if (wanted->features[FEAT_8000_0001_EDX] & CPUID_EXT2_LM) {
        cpu->phys_bits = wanted->phys_bits;
    }
    return set_properties(OBJECT(cpu), properties, errp);
}

static bool create_cpus(const QDict *properties, Error **errp)
{
    MachineState *ms = current_machine;

    for (unsigned i = 0; i < ms->smp.cpus; i++) {
        g_autoptr(Object) cpu = object_new(ms->cpu_type);

        X86_CPU(cpu)->apic_id = ms->possible_cpus->cpus[i].arch_id;
        if ((properties &&
             !follow_description(X86_CPU(cpu), properties, errp)) ||
            !qdev_realize(DEVICE(cpu), NULL, errp)) {
            return false;
        }
    }
    return true;
}

bool dvm_cpu_model_create_any(Error **errp)
{
    return create_cpus(NULL, errp);
}

bool dvm_cpu_model_create(const void *data, size_t size, uint32_t *khz,
                          Error **errp)
{
    const Description *description = data;
    g_autofree char *type = NULL, *json = NULL;
    g_autoptr(QDict) properties = NULL;
    ObjectClass *oc = NULL;
    bool created;

    if (size > sizeof(*description)) {
        type = g_strndup(description->type, sizeof(description->type));
        json = g_strndup((const char *)(description + 1),
                         size - sizeof(*description));
        oc = object_class_dynamic_cast(object_class_by_name(type),
                                       TYPE_X86_CPU);
        properties = qobject_to(QDict, qobject_from_json(json, NULL));
    }
    if (!oc || object_class_is_abstract(oc) || !properties ||
        !description->tsc_khz) {
        error_setg(errp, "its QEMU does not know the guest's CPU model; "
                   "install the same release on every host");
        return false;
    }

    current_machine->cpu_type = object_class_get_name(oc);
    *khz = description->tsc_khz;
    wanted = description;
    created = create_cpus(properties, errp);
    wanted = NULL;
    return created;
}
