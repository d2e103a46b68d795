/*
 * Draws the test pattern on QEMU's standard VGA card, through its PCI BARs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <fcntl.h>

enum { WIDTH = 640, HEIGHT = 480, BYTES = WIDTH * HEIGHT * 4 };

/* The Bochs display registers: see QEMU's docs/specs/standard-vga.rst. */
enum { DISPI_OFFSET = 0x500 };
enum { DISPI_XRES = 1, DISPI_YRES, DISPI_BPP, DISPI_ENABLE };
enum { DISPI_ON_LINEAR = 0x41 };

static void *map_bar(const char *name, size_t size)
{
    void *bar = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                     open(name, O_RDWR), 0);

    if (bar == MAP_FAILED) {
        err(1, "cannot map %s", name);
    }
    return bar;
}

void run_draw(char **args)
{
    uint64_t seed = parse_number(args[1]), *pixels;
    uint16_t *dispi;

    team_pin(0);
    if (chdir(args[0])) {
        err(1, "%s", args[0]);
    }
    pixels = map_bar("resource0", BYTES);
    dispi = (uint16_t *)map_bar("resource2", PAGE) + DISPI_OFFSET / 2;

    /* Setting the mode redraws everything, which would hide lost dirty bits. */
    if (LOAD(&dispi[DISPI_ENABLE]) != DISPI_ON_LINEAR) {
        STORE(&dispi[DISPI_XRES], WIDTH);
        STORE(&dispi[DISPI_YRES], HEIGHT);
        STORE(&dispi[DISPI_BPP], 32);
        STORE(&dispi[DISPI_ENABLE], DISPI_ON_LINEAR);
    }
    for (size_t i = 0; i < BYTES / sizeof(*pixels); i++) {
        STORE(&pixels[i], pattern(seed, i));
    }
    printf("drew %dx%d\n", WIDTH, HEIGHT);
}
