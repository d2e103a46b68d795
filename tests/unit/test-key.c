/*
 * Key files, as editors and people save them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/mesh-rig.h"

#define HALF "000102030405060708090a0b0c0d0e0f"
#define LOWER HALF "101112131415161718191a1b1c1d1e1f"
#define UPPER "000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F"

static GError *load(DsmKey *key, const char *content, size_t size, mode_t mode)
{
    g_autofree char *path = NULL;
    int fd = g_file_open_tmp(NULL, &path, NULL);
    GError *error = NULL;
    bool loaded;

    g_assert_cmpint(write(fd, content, size), ==, size);
    g_assert_no_errno(fchmod(fd, mode));
    loaded = dsm_key_load(key, path, &error);
    g_assert_cmpint(loaded, ==, !error);
    unlink(path);
    close(fd);
    return error;
}

static void test_good(void)
{
    static const char *const cases[] = {
        LOWER, LOWER "\n", LOWER "\r\n", UPPER "\n", "\n \t" LOWER "\t\n\n",
        "\xef\xbb\xbf" LOWER "\r\n",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        DsmKey key = { 0 };

        g_assert_null(load(&key, cases[i], strlen(cases[i]), 0400));
        for (size_t j = 0; j < sizeof(key.bytes); j++) {
            g_assert_cmpuint(key.bytes[j], ==, j);
        }
    }
}

static void expect_refusal(const char *content, size_t size, mode_t mode,
                           const char *words)
{
    DsmKey key;
    GError *error = load(&key, content, size, mode);

    g_assert_null(strstr(error->message, "01020304"));
    rig_expect_error(&error, words);
}

static void test_bad(void)
{
    static const char *const cases[] = {
        "", "\n", HALF, LOWER "0", LOWER "\n" LOWER, "0x" LOWER, HALF " " HALF,
        HALF "g01112131415161718191a1b1c1d1e1f",
    };
    g_autofree char *huge = g_strdup_printf("%s%10000s", LOWER, "x");

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        expect_refusal(cases[i], strlen(cases[i]), 0600, "64 hex digits");
    }
    expect_refusal(LOWER "\0x", 66, 0600, "64 hex digits");
    expect_refusal(huge, strlen(huge), 0600, "64 hex digits");
}

static void test_open_to_others(void)
{
    static const mode_t modes[] = { 0644, 0640, 0604, 0620, 0602 };

    for (size_t i = 0; i < G_N_ELEMENTS(modes); i++) {
        expect_refusal(LOWER, 64, modes[i], "chmod 600");
    }
}

static void test_unreadable(void)
{
    GError *error = NULL;
    DsmKey key;

    g_assert_false(dsm_key_load(&key, "/nonexistent/dvm.key", &error));
    rig_expect_error(&error, "'/nonexistent/dvm.key': No such file");
    g_assert_false(dsm_key_load(&key, "/", &error));
    rig_expect_error(&error, "Is a directory");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/key/good", test_good);
    g_test_add_func("/key/bad", test_bad);
    g_test_add_func("/key/open-to-others", test_open_to_others);
    g_test_add_func("/key/unreadable", test_unreadable);
    return g_test_run();
}
