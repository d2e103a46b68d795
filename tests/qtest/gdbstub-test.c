/*
 * The gdbstub acts on a remote vCPU: registers, memory, breakpoints, steps.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/bswap.h"
#include "qemu/sockets.h"
#include "cluster.h"

#define REMOTE_CPU 1
/* Threads count from 1. */
#define REMOTE_THREAD "02"
#define WORD_DIGITS 16
#define REPLY_TIMEOUT_S 60

enum { R12 = 12, R13 = 13, RIP = 16 };
enum { SOFTWARE, HARDWARE };

typedef struct Session {
    Cluster cluster;
    int fd;
} Session;

static char receive_char(Session *session)
{
    char c;

    g_assert_cmpint(RETRY_ON_EINTR(read(session->fd, &c, 1)), ==, 1);
    return c;
}

static void send_text(Session *session, const char *text)
{
    g_assert_cmpint(qemu_write_full(session->fd, text, strlen(text)), ==,
                    strlen(text));
}

/* Sends a packet, and returns the reply. */
static char *G_GNUC_PRINTF(2, 3) ask(Session *session, const char *format, ...)
{
    g_autofree char *body = NULL;
    g_autofree char *packet = NULL;
    GString *reply = g_string_new("");
    uint8_t sum = 0;
    va_list arguments;
    char c;

    va_start(arguments, format);
    body = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    for (const char *p = body; *p; p++) {
        sum += *p;
    }
    packet = g_strdup_printf("$%s#%02x", body, sum);
    g_test_message("%s", packet);
    send_text(session, packet);

    g_assert_cmpint(receive_char(session), ==, '+');
    g_assert_cmpint(receive_char(session), ==, '$');
    while ((c = receive_char(session)) != '#') {
        g_string_append_c(reply, c);
    }
    receive_char(session);
    receive_char(session);
    send_text(session, "+");
    return g_string_free(reply, false);
}

#define expect(session, pattern, ...) do {                                   \
        g_autofree char *reply_ = ask(session, __VA_ARGS__);                 \
        assert_matches(reply_, pattern);                                     \
    } while (0)

/* Consumes a reply, for one of its words; their bytes come lowest first. */
static uint64_t take_word(char *reply, int index)
{
    g_autofree char *text = reply;
    g_autofree char *digits = NULL;

    g_assert_cmpuint(strlen(text), >=, (index + 1) * WORD_DIGITS);
    digits = g_strndup(text + index * WORD_DIGITS, WORD_DIGITS);
    return bswap64(g_ascii_strtoull(digits, NULL, 16));
}

/* As gdb does. The stub's 'p' and 'P' count on a 'g' since the last stop. */
static uint64_t get_register(Session *session, int number)
{
    return take_word(ask(session, "g"), number);
}

static uint64_t count(Session *session, int cpu)
{
    return qtest_readq(session->cluster.qts, COUNTER_VALUE(cpu));
}

static void set_up(Session *session, const void *unused)
{
    struct timeval timeout = { .tv_sec = REPLY_TIMEOUT_S };

    session->cluster = (Cluster) {
        .workers = 1, .cpus = 2, .guest = "counter",
        .arguments = "-gdb unix:gdb,server=on,wait=off",
    };
    cluster_start(&session->cluster);
    guest_wait("counting", 1);
    WAIT_UNTIL(count(session, 0) && count(session, REMOTE_CPU));

    session->fd = unix_connect("gdb", &error_abort);
    g_assert_no_errno(setsockopt(session->fd, SOL_SOCKET, SO_RCVTIMEO,
                                 &timeout, sizeof(timeout)));
    qtest_qmp_eventwait(session->cluster.qts, "STOP");
    expect(session, "^OK$", "Hg" REMOTE_THREAD);
}

/* Whatever the test did, both vCPUs run on once the debugger has left. */
static void tear_down(Session *session, const void *unused)
{
    uint64_t local = count(session, 0), remote = count(session, REMOTE_CPU);

    expect(session, "^OK$", "D");
    WAIT_UNTIL(count(session, 0) > local &&
               count(session, REMOTE_CPU) > remote);
    close(session->fd);
    cluster_quit(&session->cluster);
}

static void run_to(Session *session, int type, uint64_t address)
{
    expect(session, "^OK$", "Z%d,%" PRIx64 ",1", type, address);
    expect(session, "^T05thread:" REMOTE_THREAD, "vCont;c");
    g_assert_cmphex(get_register(session, RIP), ==, address);
    expect(session, "^OK$", "z%d,%" PRIx64 ",1", type, address);
}

static void step(Session *session)
{
    expect(session, "^T05thread:" REMOTE_THREAD, "vCont;s:" REMOTE_THREAD);
}

static void test_read(Session *session, const void *unused)
{
    uint64_t value = take_word(ask(session, "m%lx,8",
                                   COUNTER_VALUE(REMOTE_CPU)), 0);

    g_assert_cmphex(get_register(session, R13), ==, COUNTER_MARK(REMOTE_CPU));
    g_assert_cmpuint(value, ==, count(session, REMOTE_CPU));
}

static void test_write(Session *session, const void *unused)
{
    uint64_t far_ahead = 1ull << 60;

    run_to(session, HARDWARE, COUNTER_LOOP(REMOTE_CPU));
    expect(session, "^OK$", "P%x=%016" PRIx64, R12, bswap64(far_ahead));
    step(session);
    step(session);
    g_assert_cmpuint(count(session, REMOTE_CPU), ==, far_ahead + 1);
}

static void test_break_and_step(Session *session, const void *type)
{
    uint64_t before, local;

    run_to(session, GPOINTER_TO_INT(type), COUNTER_LOOP(REMOTE_CPU));
    before = get_register(session, R12);
    local = count(session, 0);
    g_assert_cmpuint(count(session, REMOTE_CPU), ==, before);

    step(session);
    g_assert_cmphex(get_register(session, RIP), ==,
                    COUNTER_LOOP(REMOTE_CPU) + COUNTER_INCREMENT_SIZE);
    g_assert_cmpuint(get_register(session, R12), ==, before + 1);
    /* The breakpoint stopped the other node too, and the step left it so. */
    g_assert_cmpuint(count(session, 0), ==, local);

    run_to(session, GPOINTER_TO_INT(type), COUNTER_LOOP(REMOTE_CPU));
    g_assert_cmpuint(count(session, REMOTE_CPU), ==, before + 1);
}

static void add(const char *path, void (*test)(Session *, const void *),
                int data)
{
    g_test_add(path, Session, GINT_TO_POINTER(data), set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    /* In the lab, int3 reaches the guest and not KVM, on stock QEMU too. */
    harness_init(argc, argv, "-s /gdbstub/software-breakpoint");
    add("/gdbstub/read", test_read, 0);
    add("/gdbstub/write", test_write, 0);
    add("/gdbstub/software-breakpoint", test_break_and_step, SOFTWARE);
    add("/gdbstub/hardware-breakpoint", test_break_and_step, HARDWARE);
    return g_test_run();
}
