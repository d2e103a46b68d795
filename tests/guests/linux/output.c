/*
 * Endless output that the host can check, for runs that end in a node's death.
 *
 * A record is the pattern of its generation at its place, so one word tells
 * what all the others must be. tests/harness/output.py is the reader.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <arpa/inet.h>
#include <fcntl.h>

enum { BLOCKS_PER_WRITE = 16, PACKET = 1024 };

static const char *destination;
static uint64_t blocks, port;

static void fill(uint64_t *words, size_t size, uint64_t seed, uint64_t offset)
{
    for (size_t i = 0; i < size / sizeof(*words); i++) {
        words[i] = pattern(seed, offset / sizeof(*words) + i);
    }
}

/* Threads take the disk's stripes in turn. Generation 0 is the host's. */
static void write_blocks(int self)
{
    size_t size = BLOCKS_PER_WRITE * PAGE;
    uint64_t *buffer = alloc_pages(BLOCKS_PER_WRITE);
    int fd = open(destination, O_WRONLY | O_DIRECT);

    for (uint64_t generation = 1;; generation++) {
        for (uint64_t offset = self * size; offset < blocks * PAGE;
             offset += team_size * size) {
            fill(buffer, size, generation, offset);
            if (pwrite(fd, buffer, size, offset) != (ssize_t)size) {
                err(1, "%s", destination);
            }
        }
    }
}

void run_blocks(char **args)
{
    destination = args[0];
    blocks = parse_number(args[1]) * 1024 / PAGE;
    team_run(team_size, write_blocks);
}

/* A packet's generation is its thread's number, and its place rises. */
static void send_packets(int self)
{
    struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(port) };
    uint64_t *buffer = alloc_pages(1);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    CHECK(inet_aton(destination, &to.sin_addr), "'%s' is not an IPv4 address",
          destination);
    for (uint64_t offset = 0;; offset += PACKET) {
        fill(buffer, PACKET, self, offset);
        if (sendto(fd, buffer, PACKET, 0, (void *)&to, sizeof(to)) != PACKET) {
            err(1, "%s", destination);
        }
    }
}

void run_packets(char **args)
{
    destination = args[0];
    port = parse_number(args[1]);
    team_run(team_size, send_packets);
}
