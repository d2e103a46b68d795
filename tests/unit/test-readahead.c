/*
 * What is fetched ahead, in terms that hold however the window is tuned.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/readahead.h"

#define RUN 1000

typedef struct Scan {
    DsmPage start;
    /* The next page to touch, and the first that was not asked for. */
    DsmPage at;
    DsmPage fetched;
    unsigned faults;
} Scan;

/* With @slow_link, a page is still on its way when it is touched. */
static void touch_next(DsmReadahead *readahead, Scan *scan, bool slow_link)
{
    DsmPage page = scan->at++, first;
    unsigned count;

    if (page < scan->fetched && !slow_link) {
        return;
    }
    scan->faults += page >= scan->fetched;
    scan->fetched = MAX(scan->fetched, scan->at);
    count = dsm_readahead_fault(readahead, page, &first);
    if (count) {
        /* No page is left out or asked for twice. */
        g_assert_cmpuint(first, ==, scan->fetched);
        scan->fetched += count;
    }
    g_assert_cmpuint(scan->fetched - scan->at, <=, scan->at - scan->start);
}

static void test_runs(const void *slow_link)
{
    DsmReadahead readahead = { 0 };
    Scan scans[4];

    for (size_t i = 0; i < G_N_ELEMENTS(scans); i++) {
        scans[i] = (Scan) { dsm_page(i, 0), dsm_page(i, 0) };
    }
    for (size_t i = 0; i < RUN * G_N_ELEMENTS(scans); i++) {
        touch_next(&readahead, &scans[i % G_N_ELEMENTS(scans)], slow_link);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(scans); i++) {
        g_assert_cmpuint(scans[i].faults, <, RUN / 8);
    }
}

static void test_no_run(const void *stride)
{
    DsmReadahead readahead = { 0 };
    DsmPage page = RUN, first;

    for (unsigned i = 0; i < RUN; i++, page += GPOINTER_TO_INT(stride)) {
        g_assert_cmpuint(dsm_readahead_fault(&readahead, page, &first), ==, 0);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/runs/fast-link", NULL, test_runs);
    g_test_add_data_func("/runs/slow-link", "", test_runs);
    g_test_add_data_func("/no-run/one-page", GINT_TO_POINTER(0), test_no_run);
    g_test_add_data_func("/no-run/downwards", GINT_TO_POINTER(-1), test_no_run);
    g_test_add_data_func("/no-run/sparse", GINT_TO_POINTER(99), test_no_run);
    return g_test_run();
}
