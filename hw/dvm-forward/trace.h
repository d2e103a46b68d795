/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "trace/trace-dvm_hw_dvm_forward.h"
