/*
 * Starts QEMU processes for the qtests, and sees that they all end.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <sys/prctl.h>
#include "libqtest.h"
#include "process.h"

#define PATIENCE_S 90
#define SLOW_MACHINE_PATIENCE_S 400
#define POLL_INTERVAL 5000
/* The program's name, perhaps an option with its value, and the message. */
#define ERROR_LINE "^[^:\n]+: (?:-\\S+(?: \\S+)?: )?([^\n]+)\n\\z"

static char *scratch;
static bool slow_machine;

char *read_text(const char *path)
{
    char *text;

    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

void write_text(const char *path, const char *text, int mode)
{
    g_assert_true(g_file_set_contents(path, text, -1, NULL));
    g_assert_no_errno(chmod(path, mode));
}

void assert_matches(const char *text, const char *pattern)
{
    if (!g_regex_match_simple(pattern, text, G_REGEX_CASELESS, 0)) {
        g_error("/%s/ is not in: %s", pattern, text);
    }
}

static void empty_scratch(bool show_logs)
{
    g_autoptr(GDir) folder = g_dir_open(".", 0, NULL);
    const char *name;

    while (folder && (name = g_dir_read_name(folder))) {
        if (show_logs && g_str_has_suffix(name, ".log")) {
            g_autofree char *text = read_text(name);

            fprintf(stderr, "--- %s\n%s", name, text);
        }
        unlink(name);
    }
}

/* A test that passed has left no log to show. */
static void remove_scratch(void)
{
    empty_scratch(true);
    rmdir(scratch);
}

static void on_abort(void *unused)
{
    remove_scratch();
}

/* g_error() traps, which would skip libqtest's handlers and the one above. */
static void on_trap(int signal)
{
    abort();
}

static void init_gtest(int argc, char **argv, const char *options)
{
    g_auto(GStrv) more = g_strsplit(options, " ", -1);
    /* GTest keeps pointers into these. */
    static char **all;

    argc += g_strv_length(more);
    all = g_new0(char *, argc + 1);
    for (int i = 0, j = 0; i < argc; i++) {
        all[i] = g_strdup(*argv ? *argv++ : more[j++]);
    }
    g_test_init(&argc, &all, NULL);
}

void harness_init(int argc, char **argv, const char *subset)
{
    const char *binary = g_getenv("QTEST_QEMU_BINARY");
    g_autofree char *absolute = NULL;

    slow_machine = g_getenv("DVM_TEST_SUBSET");
    init_gtest(argc, argv, slow_machine ? subset : "");
    absolute = g_canonicalize_filename(binary ?: DVM_QEMU_BINARY, NULL);
    g_setenv("QTEST_QEMU_BINARY", absolute, true);

    scratch = g_dir_make_tmp("dvm-qtest-XXXXXX", NULL);
    g_assert_nonnull(scratch);
    g_assert_no_errno(chdir(scratch));
    atexit(remove_scratch);
    qtest_add_abrt_handler(on_abort, &scratch);
    sigaction(SIGTRAP, &(struct sigaction) { .sa_handler = on_trap }, NULL);
    g_assert_no_errno(prctl(PR_SET_CHILD_SUBREAPER, 1));
}

void wait_more(int64_t start, const char *what)
{
    int64_t seconds = (g_get_monotonic_time() - start) / G_USEC_PER_SEC;

    if (seconds >= (slow_machine ? SLOW_MACHINE_PATIENCE_S : PATIENCE_S)) {
        g_error("timed out on %s", what);
    }
    g_usleep(POLL_INTERVAL);
}

int orphan_wait(void)
{
    int status;
    pid_t pid;

    WAIT_UNTIL((pid = waitpid(-1, &status, WNOHANG)) != 0);
    return pid < 0 ? -1 : status;
}

void harness_sweep(void)
{
    int status;

    while ((status = orphan_wait()) != -1) {
        /* Its parent may have ended it, but it must not have crashed. */
        g_assert_true(WIFEXITED(status) || WTERMSIG(status) == SIGTERM ||
                      WTERMSIG(status) == SIGKILL);
    }
    empty_scratch(false);
}

static void set_up_child(void *opaque)
{
    void (*prepare)(void) = opaque;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (prepare) {
        prepare();
    }
}

Process process_start(void (*prepare)(void), const char *format, ...)
{
    static int count;
    g_autofree char *binary = g_shell_quote(g_getenv("QTEST_QEMU_BINARY"));
    g_autoptr(GString) command = g_string_new(binary);
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) argv = NULL;
    Process process;
    va_list arguments;
    int log;

    g_string_append_c(command, ' ');
    va_start(arguments, format);
    g_string_append_vprintf(command, format, arguments);
    va_end(arguments);
    g_shell_parse_argv(command->str, NULL, &argv, &error);
    g_assert_no_error(error);

    snprintf(process.log, sizeof(process.log), "process-%d.log", ++count);
    g_test_message("%s: %s", process.log, command->str);
    log = open(process.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    g_assert_no_errno(log);
    g_spawn_async_with_fds(NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD,
                           set_up_child, prepare, &process.pid, -1, log, log,
                           &error);
    g_assert_no_error(error);
    close(log);
    return process;
}

bool process_has_ended(const Process *process)
{
    siginfo_t info = {};

    g_assert_no_errno(waitid(P_PID, process->pid, &info,
                             WEXITED | WNOHANG | WNOWAIT));
    return info.si_pid;
}

static int reap(const Process *process)
{
    int status;

    WAIT_UNTIL(process_has_ended(process));
    g_assert_no_errno(waitpid(process->pid, &status, 0));
    return status;
}

int process_wait(const Process *process)
{
    int status = reap(process);

    if (!WIFEXITED(status)) {
        g_error("%s: %s", process->log, g_strsignal(WTERMSIG(status)));
    }
    return WEXITSTATUS(status);
}

void process_kill(const Process *process, int signal)
{
    g_assert_no_errno(kill(process->pid, signal));
    reap(process);
}

void process_expect_error(const Process *process, const char *pattern)
{
    int status = process_wait(process);
    g_autofree char *text = read_text(process->log);
    g_autoptr(GRegex) line = g_regex_new(ERROR_LINE, 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *message = NULL;

    g_assert_cmpint(status, !=, 0);
    if (!g_regex_match(line, text, 0, &match)) {
        g_error("not one line of error: %s", text);
    }
    message = g_match_info_fetch(match, 1);
    g_test_message("%s", message);
    assert_matches(message, pattern);
}

/*
 * The socket stays open, so the kernel gives the port to nobody else. Unless
 * it listens, a server that names the port and sets SO_REUSEADDR may have it.
 */
int reserve_port(bool listening)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int on = 1;

    g_assert_no_errno(fd);
    g_assert_no_errno(bind(fd, (struct sockaddr *)&address, size));
    g_assert_no_errno(getsockname(fd, (struct sockaddr *)&address, &size));
    if (listening) {
        g_assert_no_errno(listen(fd, 1));
    } else {
        g_assert_no_errno(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on,
                                     sizeof(on)));
    }
    return ntohs(address.sin_port);
}
