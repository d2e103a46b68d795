/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "trace/trace-dvm_accel_dvm.h"
