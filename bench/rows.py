"""The table of benchmarks.

SPDX-License-Identifier: GPL-2.0-or-later
"""

from tests.harness import PLAIN, Cluster

from .model import Row, Side
from .workloads import boot, reads_after_postcopy, remote_reads

TCP = Cluster(link="tcp")
CLEAR_TCP = Cluster(link="tcp", options=("encrypt=off",))

POSTCOPY = Side("post-copy with preempt, loopback TCP", reads_after_postcopy, PLAIN)

ROWS = (
    Row(
        "fault",
        "Scattered remote read fault, timed in the guest",
        Side("DVM", remote_reads, TCP),
        POSTCOPY,
        "median us",
        target=0.5,
    ),
    Row(
        "fault-clear",
        "Scattered remote read fault, with encrypt=off",
        Side("DVM, encrypt=off", remote_reads, CLEAR_TCP),
        POSTCOPY,
        "median us",
        target=0.5,
    ),
    Row(
        "boot",
        "Boot of Debian's kernel to a shell, 2 vCPUs",
        Side("DVM", boot, Cluster()),
        Side("stock", boot, PLAIN),
        "seconds",
        target=3.0,
    ),
)
