/*
 * The "dvm" provider of query-stats: one result per node.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/qdev-core.h"
#include "system/stats.h"
#include "monitor/status.h"

typedef struct Statistic {
    const char *name;
    size_t offset;
    StatsType type;
    /* STATS_UNIT__MAX for a plain count. */
    StatsUnit unit;
} Statistic;

#define STATISTIC(name, field, type, unit) \
    { name, offsetof(DvmStatus, field), STATS_TYPE_##type, STATS_UNIT_##unit }
#define COUNTER(name, field) STATISTIC(name, field, CUMULATIVE, _MAX)

static const Statistic statistics[] = {
    COUNTER("read-faults", pages.read_faults),
    COUNTER("write-faults", pages.write_faults),
    COUNTER("misses", pages.misses),
    COUNTER("prefetches", pages.prefetches),
    COUNTER("pages-sent", pages.pages_sent),
    COUNTER("pages-received", pages.pages_received),
    COUNTER("zero-pages", pages.zero_pages),
    COUNTER("upgrades", pages.upgrades),
    COUNTER("invalidations", pages.invalidations),
    COUNTER("holds", pages.holds),
    COUNTER("messages-sent", links.messages_sent),
    COUNTER("messages-received", links.messages_received),
    STATISTIC("bytes-sent", links.bytes_sent, CUMULATIVE, BYTES),
    STATISTIC("bytes-received", links.bytes_received, CUMULATIVE, BYTES),
    COUNTER("reconnects", links.reconnects),
    COUNTER("interrupts-sent", interrupts_sent),
    COUNTER("io-accesses", io_accesses),
    STATISTIC("miss-latency", pages.miss_latency, LOG2_HISTOGRAM, SECONDS),
};

static char *node_paths[DVM_MAX_NODES];

static Stats *read_statistic(const Statistic *statistic,
                             const DvmStatus *status)
{
    const uint64_t *values = (const void *)status + statistic->offset;
    Stats *stats = g_new(Stats, 1);

    stats->name = g_strdup(statistic->name);
    stats->value = g_new0(StatsValue, 1);
    if (statistic->type == STATS_TYPE_LOG2_HISTOGRAM) {
        stats->value->type = QTYPE_QLIST;
        for (int i = DSM_LATENCY_BUCKETS - 1; i >= 0; i--) {
            QAPI_LIST_PREPEND(stats->value->u.list, values[i]);
        }
    } else {
        stats->value->type = QTYPE_QNUM;
        stats->value->u.scalar = *values;
    }
    return stats;
}

static void query_stats(StatsResultList **results, StatsTarget target,
                        strList *names, strList *targets, Error **errp)
{
    DvmStatus statuses[DVM_MAX_NODES];

    if (target != STATS_TARGET_VM) {
        return;
    }
    dvm_status_gather(statuses);

    /* Both lists grow at the front. */
    for (int node = dvm.node_count - 1; node >= 0; node--) {
        StatsList *list = NULL;

        for (int i = ARRAY_SIZE(statistics) - 1; i >= 0; i--) {
            if (apply_str_list_filter(statistics[i].name, names)) {
                QAPI_LIST_PREPEND(list, read_statistic(&statistics[i],
                                                       &statuses[node]));
            }
        }
        if (list) {
            add_stats_entry(results, STATS_PROVIDER_DVM, node_paths[node],
                            list);
        }
    }
}

static void query_schemas(StatsSchemaList **results, Error **errp)
{
    StatsSchemaValueList *list = NULL;

    for (int i = ARRAY_SIZE(statistics) - 1; i >= 0; i--) {
        const Statistic *statistic = &statistics[i];
        StatsSchemaValue *value = g_new(StatsSchemaValue, 1);
        bool nanoseconds = statistic->unit == STATS_UNIT_SECONDS;

        *value = (StatsSchemaValue) {
            .name = g_strdup(statistic->name),
            .type = statistic->type,
            .has_unit = statistic->unit != STATS_UNIT__MAX,
            .unit = statistic->unit,
            .has_base = nanoseconds,
            .base = 10,
            .exponent = nanoseconds ? -9 : 0,
        };
        QAPI_LIST_PREPEND(list, value);
    }
    add_stats_schema(results, STATS_PROVIDER_DVM, STATS_TARGET_VM, list);
}

static void start(Notifier *notifier, void *unused)
{
    Object *parent;

    if (dvm_is_worker()) {
        return;
    }
    parent = object_property_add_new_container(qdev_get_machine(), "dvm");
    for (unsigned i = 0; i < dvm.node_count; i++) {
        node_paths[i] = object_get_canonical_path(
            object_property_add_new_container(parent, "node[*]"));
    }
    add_stats_callbacks(STATS_PROVIDER_DVM, query_stats, query_schemas);
}

DVM_ON_START(start)
