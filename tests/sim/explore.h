/*
 * Tries every interleaving of a few operations on three nodes and two pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_EXPLORE_H
#define TESTS_SIM_EXPLORE_H

void explore(unsigned operations);

#endif
