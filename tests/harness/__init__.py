"""The one harness for all that runs Linux guests: tests, lab, demo and benchmark.

    with Guest(Cluster(nodes=2), linux(cpus=4)) as guest:
        guest.wait_for_shell()
        print(guest.run("nproc"), guest.totals()["misses"])

SPDX-License-Identifier: GPL-2.0-or-later
"""

from .cluster import PLAIN, Cluster, escaped
from .guest import Guest, linux
from .host import Argument, HarnessError, Host, Process
from .machine import Machine

__all__ = [
    "PLAIN",
    "Argument",
    "Cluster",
    "Guest",
    "HarnessError",
    "Host",
    "Machine",
    "Process",
    "escaped",
    "linux",
]
