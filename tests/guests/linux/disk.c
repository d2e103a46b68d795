/*
 * Writes the test pattern to a disk, or verifies it, with O_DIRECT.
 *
 * The first vCPU does the I/O. Any others keep counting in the buffer's first
 * page, so that the page is pulled away from the device in mid-transfer; both
 * the data and the counts must survive that.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <fcntl.h>

enum { SECTOR = 512, LARGEST = 256 * 1024, COUNT_EVERY_US = 200 };

static const size_t sizes[] = { SECTOR, PAGE, 3 * SECTOR, 65536, LARGEST };

static struct {
    uint64_t counts[MAX_THREADS];
    uint64_t data[LARGEST / sizeof(uint64_t)];
} *buffer;

_Static_assert(sizeof(buffer->counts) == SECTOR, "O_DIRECT needs alignment");

static const char *device;
static uint64_t length, seed;
static bool writing, finished;
static int fd;

static void transfer(uint64_t offset, size_t size)
{
    uint64_t first = offset / sizeof(uint64_t);
    size_t words = size / sizeof(uint64_t);

    /* A read finds the pages held here, and filled with wrong data. */
    for (size_t i = 0; i < words; i++) {
        buffer->data[i] = pattern(seed, first + i) + !writing;
    }
    if ((writing ? pwrite(fd, buffer->data, size, offset)
                 : pread(fd, buffer->data, size, offset)) != (ssize_t)size) {
        err(1, "%s: %zu bytes at %" PRIu64, device, size, offset);
    }
    for (size_t i = 0; i < words; i++) {
        CHECK(buffer->data[i] == pattern(seed, first + i),
              "%s: wrong data at byte %" PRIu64, device,
              offset + i * sizeof(uint64_t));
    }
}

static void transfer_all(void)
{
    uint64_t offset = 0;

    for (size_t n = 0; offset < length; n++) {
        size_t size = sizes[n % ARRAY_SIZE(sizes)];

        if (size > length - offset) {
            size = length - offset;
        }
        transfer(offset, size);
        offset += size;
    }
    if (writing && fsync(fd)) {
        err(1, "%s: fsync", device);
    }
}

static void transfer_or_count(int self)
{
    if (self == 0) {
        transfer_all();
        STORE(&finished, true);
    }
    for (uint64_t count = 0; !LOAD(&finished); count++) {
        CHECK(LOAD(&buffer->counts[self]) == count,
              "%s: a transfer undid a write beside its buffer", device);
        STORE(&buffer->counts[self], count + 1);
        usleep(COUNT_EVERY_US);
    }
}

void run_disk(char **args)
{
    writing = !strcmp(args[0], "write");
    CHECK(writing || !strcmp(args[0], "read"), "say 'read' or 'write'");
    device = args[1];
    length = parse_number(args[2]) * 1024;
    seed = parse_number(args[3]);
    fd = open(device, (writing ? O_WRONLY : O_RDONLY) | O_DIRECT);
    if (fd < 0) {
        err(1, "%s", device);
    }
    buffer = alloc_pages(sizeof(*buffer) / PAGE + 1);
    team_run(team_size, transfer_or_count);
    printf("%s: %s %" PRIu64 " bytes\n", device,
           writing ? "wrote" : "verified", length);
}
