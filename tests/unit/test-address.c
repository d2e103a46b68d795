/*
 * Addresses, well and badly typed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "tests/unit/mesh-rig.h"

static void test_good(void)
{
    static const struct {
        const char *text;
        DsmAddress address;
    } cases[] = {
        { "tcp:10.0.0.2:7700", { DSM_TRANSPORT_TCP, "10.0.0.2", 7700 } },
        { "tcp:host-c.example:1", { DSM_TRANSPORT_TCP, "host-c.example", 1 } },
        { "rdma:[::1]:65535", { DSM_TRANSPORT_RDMA, "::1", 65535 } },
        { "tcp:[fe80::1%eth0]:9", { DSM_TRANSPORT_TCP, "fe80::1%eth0", 9 } },
        { "unix:/run/a b:1", { DSM_TRANSPORT_UNIX, "/run/a b:1" } },
        { "unix:@name", { DSM_TRANSPORT_UNIX, "@name" } },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        DsmAddress address = rig_parse(cases[i].text);
        g_autofree char *text = dsm_address_format(&address);

        g_assert_cmpint(address.transport, ==, cases[i].address.transport);
        g_assert_cmpstr(address.name, ==, cases[i].address.name);
        g_assert_cmpint(address.port, ==, cases[i].address.port);
        g_assert_cmpstr(text, ==, cases[i].text);
    }
}

static void expect_refusal(const char *text, const char *words)
{
    GError *error = NULL;
    DsmAddress address;

    g_assert_false(dsm_address_parse(&address, text, &error));
    rig_expect_error(&error, words);
}

static void test_bad(void)
{
    static const char *const cases[][2] = {
        { "", "tcp:HOST:PORT" },
        { "10.0.0.2:7700", "tcp:HOST:PORT" },
        { "tpc:host:1", "tcp:HOST:PORT" },
        { "tcp:", "port is missing" },
        { "tcp:host", "port is missing" },
        { "tcp:[::1]", "port is missing" },
        { "tcp:host:", "1 to 65535" },
        { "tcp:host:0", "1 to 65535" },
        { "tcp:host:65536", "1 to 65535" },
        { "tcp:host:-1", "1 to 65535" },
        { "tcp:host:77\n", "1 to 65535" },
        { "tcp::7700", "host is missing" },
        { "tcp:[]:7700", "host is missing" },
        { "tcp:::1:7700", "brackets" },
        { "tcp:[::1:7700", "brackets" },
        { "tcp:[:7700", "neither a name" },
        { "tcp://host:7700", "neither a name" },
        { "unix:", "path is missing" },
        { "unix:@", "path is missing" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        expect_refusal(cases[i][0], cases[i][1]);
    }
}

static void test_long(void)
{
    g_autofree char *name = g_strnfill(256, 'x');
    g_autofree char *host = g_strdup_printf("tcp:%s:1", name);
    g_autofree char *path = g_strdup_printf("unix:%.108s", name);

    expect_refusal(host, "255 bytes");
    expect_refusal(path, "107 bytes");
    path[strlen(path) - 1] = '\0';
    g_assert_cmpuint(strlen(rig_parse(path).name), ==, 107);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/address/good", test_good);
    g_test_add_func("/address/bad", test_bad);
    g_test_add_func("/address/long", test_long);
    return g_test_run();
}
