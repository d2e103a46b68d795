/*
 * Bad input gets one line that names the cause, a non-zero exit, and leaves
 * nothing running.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qemu/cutils.h"
#include "cluster.h"

#define MACHINE " -M q35 -nodefaults -display none -S"
#define FOUR_PEERS(x) ",peer=unix:" x "1,peer=unix:" x "2" \
                      ",peer=unix:" x "3,peer=unix:" x "4"

typedef struct BadOptions {
    const char *name;
    /* What follows "-accel dvm,"; PORT stands for a port that refuses. */
    const char *options;
    const char *pattern;
} BadOptions;

static const BadOptions node0_options[] = {
    { "mistyped", "local-peer=1", "local-peer" },
    { "engine", "engine=kmv", "kmv|engine" },
    { "encrypt", "encrypt=maybe", "encrypt" },
    { "local-peers-text", "local-peers=two", "local-peers" },
    { "local-peers-negative", "local-peers=-1", "local-peers" },
    { "cpu-limit", "cpu-limit=many", "cpu-limit" },
    { "join-timeout", "join-timeout=soon", "join-timeout" },
    { "no-fall-back", "local-peer=1 -accel tcg", "local-peer" },

    { "address-empty", "peer=", "tcp:.*rdma:.*unix:" },
    { "address-no-transport", "key-file=key,peer=127.0.0.1:PORT",
      "tcp:.*rdma:.*unix:" },
    { "address-transport", "key-file=key,peer=tpc:127.0.0.1:PORT", "tpc" },
    { "address-no-port", "key-file=key,peer=tcp:127.0.0.1", "port" },
    { "address-port-text", "key-file=key,peer=tcp:127.0.0.1:x", "port" },
    { "address-port-range", "key-file=key,peer=tcp:127.0.0.1:65536", "port" },
    { "address-no-path", "peer=unix:", "path" },

    { "tcp-without-key", "peer=tcp:127.0.0.1:PORT", "key-file" },
    { "rdma-without-key", "peer=rdma:127.0.0.1:PORT", "key-file" },
    { "listen-with-peer", "listen=unix:a,peer=unix:b", "'peer.*listen" },
    { "listen-with-local-peers", "listen=unix:a,local-peers=1",
      "local-peers.*listen" },

    { "unreachable-tcp", "key-file=key,join-timeout=1,peer=tcp:127.0.0.1:PORT",
      "tcp:127.0.0.1:.*refused" },
    { "unreachable-unix", "join-timeout=1,peer=unix:nobody", "unix:.*nobody" },
    { "unreachable-no-fall-back", "join-timeout=1,peer=unix:nobody -accel tcg",
      "unix:.*nobody" },
    { "unreachable-with-local-peers",
      "join-timeout=2,local-peers=1,peer=unix:nobody", "unix:.*nobody" },

    { "too-many-local-peers", "local-peers=100000", "nodes|local-peers" },
    { "too-many-nodes", "local-peers=12" FOUR_PEERS("a"), "16" },
    { "vcpus-over-limit", "cpu-limit=1 -smp 2", "cpu-limit" },
};

static const BadOptions worker_options[] = {
    { "mistyped", "listen=unix:a,keyfile=key", "keyfile" },
    { "address", "listen=7700", "tcp:.*rdma:.*unix:" },
    { "without-key", "listen=tcp:127.0.0.1:PORT", "key-file" },
    { "no-folder", "listen=unix:nowhere/a", "nowhere/a.*no such file" },
};

static void expect_error(const BadOptions *bad, const char *machine)
{
    g_autofree char *port = g_strdup_printf("%d", reserve_port(false));
    g_auto(GStrv) parts = g_strsplit(bad->options, "PORT", -1);
    g_autofree char *options = g_strjoinv(port, parts);
    Process process;

    write_text("key", TEST_KEY, 0600);
    process = process_start(NULL, "-accel dvm,%s%s", options, machine);
    process_expect_error(&process, bad->pattern);
    harness_sweep();
}

static void test_node0_options(const void *bad)
{
    expect_error(bad, MACHINE);
}

static void test_worker_options(const void *bad)
{
    expect_error(bad, "");
}

typedef struct BadKey {
    const char *name, *text;
    int mode;
    const char *pattern;
} BadKey;

static const BadKey bad_keys[] = {
    { "missing", NULL, 0, "secret.*no such file" },
    { "empty", "", 0600, "secret.*64 hex" },
    { "short", &TEST_KEY[1], 0600, "secret.*64 hex" },
    { "long", TEST_KEY "00", 0600, "secret.*64 hex" },
    { "not-hex", &(TEST_KEY "g")[1], 0600, "secret.*64 hex" },
    { "readable", TEST_KEY, 0644, "secret.*chmod" },
};

static void test_bad_key(const void *opaque)
{
    const BadKey *key = opaque;
    /* The message must not give the key away. */
    g_autofree char *pattern = g_strconcat("^(?!.*2233445566).*", key->pattern,
                                           NULL);
    BadOptions bad = {
        .options = "key-file=secret,peer=tcp:127.0.0.1:PORT",
        .pattern = pattern,
    };

    if (key->text) {
        write_text("secret", key->text, key->mode);
    }
    expect_error(&bad, MACHINE);
}

static void test_port_in_use(void)
{
    g_autofree char *options =
        g_strdup_printf("key-file=key,listen=tcp:127.0.0.1:%d",
                        reserve_port(true));

    expect_error(&(BadOptions) { "", options, "127.0.0.1.*in use" }, "");
}

/* The second worker must not take the socket from under the first. */
static void test_address_in_use(void)
{
    Cluster cluster = { .workers = 1 };
    Process second;

    cluster_prepare(&cluster);
    pstrcpy(cluster.addresses[0], sizeof(cluster.addresses[0]), "unix:taken");
    cluster_start_workers(&cluster);
    WAIT_UNTIL(g_file_test("taken", G_FILE_TEST_EXISTS));
    second = process_start(NULL, "-accel dvm,listen=unix:taken");
    process_expect_error(&second, "taken.*in use");
    cluster_start_node0(&cluster);
    cluster_quit(&cluster);
}

/* Afterwards the worker is still free for its real node 0. */
static void test_wrong_key(const void *encrypt)
{
    g_autofree char *wrong = g_strconcat(",key-file=wrong", encrypt, NULL);
    g_autofree char *right = g_strconcat(",key-file=key", encrypt, NULL);
    Cluster cluster = {
        .workers = 1, .tcp = !g_getenv("DVM_TEST_RDMA"),
        .options = wrong, .worker_options = right,
    };
    Process node0;

    write_text("wrong", &(TEST_KEY "0")[1], 0600);
    cluster_prepare(&cluster);
    cluster_start_workers(&cluster);
    node0 = cluster_spawn_node0(&cluster, NULL);
    process_expect_error(&node0, "key");

    cluster.options = right;
    cluster_start_node0(&cluster);
    cluster_quit(&cluster);
}

static void test_vcpus_over_limits(void)
{
    Cluster cluster = {
        .workers = 1, .cpus = 3,
        .options = ",cpu-limit=1", .worker_options = ",cpu-limit=1",
    };

    cluster_prepare(&cluster);
    cluster_start_workers(&cluster);
    cluster_expect_error(&cluster, NULL, "cpu-limit");
}

static void test_peer_twice(void)
{
    Cluster cluster = { .workers = 1 };
    g_autofree char *options = NULL;
    Process node0;

    cluster_prepare(&cluster);
    cluster.options = options = g_strconcat(",peer=", cluster.addresses[0],
                                            NULL);
    cluster_start_workers(&cluster);
    node0 = cluster_spawn_node0(&cluster, NULL);
    process_expect_error(&node0, "peer once");
    /* It has ended or still listens, depending on when node 0 noticed. */
    process_kill(&cluster.processes[0], SIGTERM);
    harness_sweep();
}

/* No processor has both of these features. */
static void test_missing_cpu_feature(void)
{
    Cluster cluster = {
        .local_peers = 1, .arguments = "-cpu qemu64,+avx512pf,+xstore",
    };

    if (!g_str_equal(test_engine(), "kvm")) {
        g_test_skip("the features of TCG do not depend on the host");
        return;
    }
    cluster_expect_error(&cluster, NULL, "avx512pf|xstore");
}

int main(int argc, char **argv)
{
    harness_init(argc, argv, "-p /bad-input/key/wrong "
                 "-p /bad-input/vcpus-over-limits -p /bad-input/cpu-feature");
    ADD_TABLE("/bad-input/node0", node0_options, test_node0_options);
    ADD_TABLE("/bad-input/worker", worker_options, test_worker_options);
    ADD_TABLE("/bad-input/key", bad_keys, test_bad_key);
    g_test_add_data_func("/bad-input/key/wrong", "", test_wrong_key);
    g_test_add_data_func("/bad-input/key/wrong-encrypt-off", ",encrypt=off",
                         test_wrong_key);
    g_test_add_func("/bad-input/port-in-use", test_port_in_use);
    g_test_add_func("/bad-input/socket-in-use", test_address_in_use);
    g_test_add_func("/bad-input/vcpus-over-limits", test_vcpus_over_limits);
    g_test_add_func("/bad-input/cpu-feature", test_missing_cpu_feature);
    g_test_add_func("/bad-input/peer-twice", test_peer_twice);
    return g_test_run();
}
