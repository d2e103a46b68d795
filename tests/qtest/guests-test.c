/*
 * Runs the tiny guests on clusters of several shapes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cluster.h"
#include "tiny-guests.h"

typedef struct Guest {
    const char *name, *arguments;
} Guest;

typedef struct Shape {
    const char *name;
    /* The guests to run, between spaces, or NULL for all. */
    const char *guests;
    Cluster cluster;
} Shape;

static const Guest guests[] = { TINY_GUESTS };

static const Shape shapes[] = {
    /* With one vCPU a node, this is the shape for the lab. */
    { "1+1", NULL, { .workers = 1, .cpus = 2 } },
    { "2+2", NULL, { .workers = 1 } },
    { "2+1-pc", NULL, { .workers = 1, .cpus = 3, .machine = "pc" } },
    { "1+1+1", NULL, { .workers = 2, .cpus = 3 } },
    { "2+1+1+1", " smp ipi atomics memory-map code tsc ",
      { .workers = 3, .cpus = 5 } },
    { "16x1", " smp ", { .workers = 15, .cpus = 16 } },
    { "1+3", " smp ipi pic ", { .workers = 1, .options = ",cpu-limit=1" } },
    { "0+2", " smp timer pic io memory-map smm reset ",
      { .workers = 1, .cpus = 2, .options = ",cpu-limit=0" } },
    { "0+1+1-pc", " ipi atomics ioapic msi msix smm ",
      { .workers = 2, .cpus = 2, .machine = "pc", .options = ",cpu-limit=0" } },
    { "2+0", " smp ",
      { .workers = 1, .cpus = 2, .worker_options = ",cpu-limit=0" } },
    { "2", " smp ipi reset ", { .cpus = 2 } },
};

static void test_guest(const void *opaque)
{
    Cluster cluster = *(const Cluster *)opaque;

    cluster_start(&cluster);
    guest_wait("PASS", 1);
    /* It has not passed by running on one node. */
    for (int i = 1; i <= cluster.workers && !cluster.worker_options; i++) {
        g_assert_cmpuint(cluster_stat(&cluster, i, "pages-received"), >, 0);
    }
    cluster_quit(&cluster);
}

static void add_test(Cluster *cluster, const Shape *shape, const Guest *guest)
{
    g_autofree char *word = g_strdup_printf(" %s ", guest->name);
    g_autofree char *path = g_strdup_printf("/guests/%s/%s", shape->name,
                                            guest->name);

    if (!shape->guests || strstr(shape->guests, word)) {
        *cluster = shape->cluster;
        cluster->guest = guest->name;
        cluster->arguments = guest->arguments;
        g_test_add_data_func(path, cluster, test_guest);
    }
}

int main(int argc, char **argv)
{
    static Cluster clusters[ARRAY_SIZE(shapes)][ARRAY_SIZE(guests)];

    harness_init(argc, argv,
                 "-p /guests/1+1 -p /guests/1+1+1/ipi -p /guests/0+2/smp");
    for (int s = 0; s < ARRAY_SIZE(shapes); s++) {
        for (int g = 0; g < ARRAY_SIZE(guests); g++) {
            add_test(&clusters[s][g], &shapes[s], &guests[g]);
        }
    }
    return g_test_run();
}
