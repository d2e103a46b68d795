/*
 * The explorer's view into the protocol's private state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_INSPECT_H
#define TESTS_SIM_INSPECT_H

#include "dsm/protocol/protocol.h"

/* The time of every call. The clock stands, so no hold ends by itself. */
#define INSPECT_NOW DSM_SECOND

/* Appends all that bears on what @protocol will do about @page. */
void inspect_page(DsmProtocol *protocol, DsmPage page, GByteArray *state);

/* Whether an order waits for the end of the hold on @page. */
bool inspect_is_holding(DsmProtocol *protocol, DsmPage page);
/* Lets that hold, and no other, run out. */
void inspect_end_hold(DsmProtocol *protocol, DsmPage page);

#endif
