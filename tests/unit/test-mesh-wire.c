/*
 * A TCP link through a relay, which reads, damages or swallows its bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/mesh-rig.h"

typedef enum Mischief {
    RELAY_FAITHFULLY,
    /* These two hit the present connection only. */
    RELAY_FLIP_A_BIT,
    RELAY_SWALLOW,
    RELAY_QUIT,
} Mischief;

/* Serves the newest connection, and leaves older ones open and unread. */
typedef struct Relay {
    Node *zero;
    Node *worker;
    GThread *thread;
    /* The listener, node 0's side and the worker's. */
    struct pollfd fds[3];
    GArray *opened;
    /* Atomic. */
    int mischief;
    int saw_plain_text;
} Relay;

static int keep(Relay *r, int fd)
{
    g_assert_no_errno(fd);
    g_array_append_val(r->opened, fd);
    return fd;
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in) {
        AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }
    };
}

static void take_call(Relay *r)
{
    struct sockaddr_in target = loopback(r->worker->address.port);

    r->fds[1].fd = keep(r, accept(r->fds[0].fd, NULL, NULL));
    r->fds[2].fd = keep(r, socket(AF_INET, SOCK_STREAM, 0));
    g_assert_no_errno(connect(r->fds[2].fd, &target, sizeof(target)));
    g_atomic_int_compare_and_exchange(&r->mischief, RELAY_SWALLOW,
                                      RELAY_FAITHFULLY);
}

static void forward(Relay *r, int from, int to)
{
    char bytes[65536];
    ssize_t size = read(from, bytes, sizeof(bytes));

    if (size <= 0) {
        shutdown(to, SHUT_RDWR);
        r->fds[1].fd = r->fds[2].fd = -1;
        return;
    }
    if (memmem(bytes, size, RIG_MARK, strlen(RIG_MARK))) {
        g_atomic_int_set(&r->saw_plain_text, true);
    }
    bytes[size - 1] ^= g_atomic_int_compare_and_exchange(
        &r->mischief, RELAY_FLIP_A_BIT, RELAY_FAITHFULLY);
    if (g_atomic_int_get(&r->mischief) != RELAY_SWALLOW) {
        send(to, bytes, size, MSG_NOSIGNAL);
    }
}

static void *run_relay(void *opaque)
{
    Relay *r = opaque;

    while (g_atomic_int_get(&r->mischief) != RELAY_QUIT) {
        g_assert_no_errno(poll(r->fds, G_N_ELEMENTS(r->fds), 10));
        if (r->fds[0].revents) {
            take_call(r);
        } else if (r->fds[1].revents) {
            forward(r, r->fds[1].fd, r->fds[2].fd);
        } else if (r->fds[2].revents) {
            forward(r, r->fds[2].fd, r->fds[1].fd);
        }
    }
    return NULL;
}

static Relay *relay_new(bool zero_encrypts, bool worker_encrypts)
{
    Variant zero = { "", DSM_TRANSPORT_TCP, &rig_key, zero_encrypts };
    Variant worker = { "", DSM_TRANSPORT_TCP, &rig_key, worker_encrypts };
    DsmAddress address = rig_address(DSM_TRANSPORT_TCP);
    struct sockaddr_in local = loopback(0);
    socklen_t size = sizeof(local);
    Relay *r = g_new(Relay, 1);

    *r = (Relay) {
        .zero = node_zero(&zero),
        .worker = node_worker(&worker),
        .fds = { { -1, POLLIN }, { -1, POLLIN }, { -1, POLLIN } },
        .opened = g_array_new(false, false, sizeof(int)),
    };
    r->fds[0].fd = keep(r, socket(AF_INET, SOCK_STREAM, 0));
    g_assert_no_errno(bind(r->fds[0].fd, &local, size));
    g_assert_no_errno(listen(r->fds[0].fd, 8));
    g_assert_no_errno(getsockname(r->fds[0].fd, &local, &size));
    address.port = ntohs(local.sin_port);
    r->thread = g_thread_new("relay", run_relay, r);
    node_connect(r->zero, 1, &address);
    return r;
}

static void relay_free(Relay *r)
{
    g_atomic_int_set(&r->mischief, RELAY_QUIT);
    g_thread_join(r->thread);
    node_free(r->zero);
    node_free(r->worker);
    for (guint i = 0; i < r->opened->len; i++) {
        close(g_array_index(r->opened, int, i));
    }
    g_array_unref(r->opened);
    g_free(r);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Relay, relay_free)

static void send_page(Relay *r)
{
    node_send(r->zero, 1, DSM_LANE_REPLY, 0, DSM_PAGE_SIZE);
    WAIT_FOR(r->worker, r->worker->received == 1);
}

static void test_secrecy(void)
{
    for (int i = 0; i < 4; i++) {
        g_autoptr(Relay) r = relay_new(i & 1, i & 2);

        send_page(r);
        g_assert_cmpint(g_atomic_int_get(&r->saw_plain_text), ==, i == 0);
    }
}

static void test_healing(const void *mischief)
{
    g_autoptr(Relay) r = relay_new(true, true);

    g_atomic_int_set(&r->mischief, GPOINTER_TO_INT(mischief));
    send_page(r);
    WAIT_FOR(r->zero,
             r->zero->changes[1] >= 3 && r->zero->state[1] == DSM_LINK_UP);
}

int main(int argc, char **argv)
{
    rig_init(&argc, &argv);
    g_test_add_func("/tcp/secrecy", test_secrecy);
    g_test_add_data_func("/tcp/damage", GINT_TO_POINTER(RELAY_FLIP_A_BIT),
                         test_healing);
    g_test_add_data_func("/tcp/black-hole", GINT_TO_POINTER(RELAY_SWALLOW),
                         test_healing);
    return g_test_run();
}
