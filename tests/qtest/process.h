/*
 * QEMU processes, their files and their ends, for the qtests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_QTEST_PROCESS_H
#define DVM_QTEST_PROCESS_H

/*
 * Call this in place of g_test_init(). It moves to a scratch folder, so tests
 * name their files and sockets by short relative paths, and it adopts orphans,
 * so that none goes unnoticed. When a test fails, every *.log there is shown.
 *
 * @subset has the GTest options (-p PATH, -s PATH) that pick what is worth its
 * time on a slow machine such as the lab. They apply if DVM_TEST_SUBSET is set.
 */
void harness_init(int argc, char **argv, const char *subset);

/* Waits for the orphans, fails if one stays, and empties the folder. */
void harness_sweep(void);

/* Adds a test for each row of a table, under the row's name. */
#define ADD_TABLE(prefix, table, test)                                       \
    for (int row_ = 0; row_ < ARRAY_SIZE(table); row_++) {                   \
        g_autofree char *path_ =                                             \
            g_strconcat(prefix, "/", (table)[row_].name, NULL);              \
        g_test_add_data_func(path_, &(table)[row_], test);                   \
    }

/* Sleeps a little, or fails if it is long after @start. */
void wait_more(int64_t start, const char *what);

#define WAIT_UNTIL(condition) \
    for (int64_t start_ = g_get_monotonic_time(); !(condition); \
         wait_more(start_, #condition))

/* The content of a file, or "" if it is not there yet. */
char *read_text(const char *path);
void write_text(const char *path, const char *text, int mode);

/* Fails unless @text matches @pattern, a regular expression, in any case. */
void assert_matches(const char *text, const char *pattern);

typedef struct Process {
    pid_t pid;
    /* Has both its stdout and its stderr. */
    char log[32];
} Process;

/*
 * Starts the QEMU under test with arguments split as by a shell. @prepare, if
 * not NULL, runs in the child first. The process cannot outlive the test.
 */
Process process_start(void (*prepare)(void), const char *format, ...)
    G_GNUC_PRINTF(2, 3);
bool process_has_ended(const Process *process);
/* Returns the exit status; death by a signal fails the test. */
int process_wait(const Process *process);
/* Sends @signal and waits, however the process then ends. */
void process_kill(const Process *process, int signal);

/*
 * Waits for a non-zero exit with exactly one line of output, which must match
 * @pattern. QEMU's echo of the offending option does not count as a match.
 */
void process_expect_error(const Process *process, const char *pattern);

/*
 * Waits for a process whose parent was a child of ours and has ended. Returns
 * its wait status, or -1 if no orphan is left.
 */
int orphan_wait(void);

/* A port on 127.0.0.1 where none but a server of this test can listen. */
int reserve_port(bool listening);

#endif
