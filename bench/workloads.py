"""The workloads. Each starts its own guest, and returns the figures of one run.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import json
from collections.abc import Callable
from typing import Any

from tests.harness import Cluster, Guest, HarnessError, linux

from .model import Sample, Settings

#: A read that takes no fault stays far below this, even on TCG.
FAULT_FLOOR_US = 2.0

#: Bytes per second at which a migration sends next to nothing of its own accord.
TRICKLE = 4096


def boot(cluster: Cluster, settings: Settings) -> Sample:
    with Guest(cluster, linux()) as guest:
        sample = {"seconds": guest.wait_for_shell()}
        if not cluster.plain:
            sample["misses"] = guest.totals()["misses"]
        return sample


def _fill_pages(guest: Guest, settings: Settings) -> int:
    """vCPU 0 writes the pages that vCPU 1 is to read; returns their number."""
    pages = 2048 if settings.quick else 8192
    guest.wait_for_shell()
    guest.run(
        f"mkfifo /go /out; dvmtest scatter 0,1 {pages} <> /go 1<> /out 2>&1 &"
        ' read -r line < /out; echo "$line"; [ "$line" = filled ]'
    )
    return pages


def _time_reads(guest: Guest, pages: int, fetched: Callable[[], int]) -> Sample:
    """`fetched` counts the pages that the reader's host has had to ask for."""
    before = fetched()
    reply = guest.run('exec < /out; echo > /go; read -r line; echo "$line"')
    faults = fetched() - before
    if not reply.startswith("{"):
        raise HarnessError(reply)
    times = json.loads(reply)
    if faults < pages or times["p1"] < FAULT_FLOOR_US:
        raise HarnessError(
            f"not all reads were remote faults: {faults} faults for {pages} reads,"
            f" and the fastest 1% took at most {times['p1']} us"
        )
    return {
        "median us": times["median"],
        "p99 us": times["p99"],
        "pages per read": faults / pages,
    }


def remote_reads(cluster: Cluster, settings: Settings) -> Sample:
    with Guest(cluster, linux()) as guest:
        pages = _fill_pages(guest, settings)
        return _time_reads(guest, pages, lambda: guest.stats()[1]["pages-received"])


def reads_after_postcopy(cluster: Cluster, settings: Settings) -> Sample:
    """The same reads, on the destination of a post-copy that has all but stalled.

    Pages that the guest asks for take the preempt channel, which has no limit.
    """
    with (
        Guest(cluster, linux()) as source,
        Guest(cluster, [*linux(), "-incoming", "defer"]) as target,
    ):

        def progress() -> Any:
            return source.qmp("query-migrate")

        def reach(status: str) -> None:
            source.wait(lambda: progress()["status"] == status, f"status {status}")

        pages = _fill_pages(source, settings)
        wanted = ("postcopy-ram", "postcopy-preempt")
        capabilities = [{"capability": name, "state": True} for name in wanted]
        for side in (source, target):
            side.qmp("migrate-set-capabilities", {"capabilities": capabilities})
        limits = {"max-bandwidth": TRICKLE, "max-postcopy-bandwidth": TRICKLE}
        source.qmp("migrate-set-parameters", limits)
        uri = {"uri": f"tcp:{target.host.address}:{target.host.free_port()}"}
        target.qmp("migrate-incoming", uri)
        source.qmp("migrate", uri)
        source.qmp("migrate-start-postcopy")
        reach("postcopy-active")

        # Let the kernel and the shell fetch their own pages first.
        target.run("sleep 0.5")
        sample = _time_reads(
            target, pages, lambda: progress()["ram"]["postcopy-requests"]
        )
        source.qmp("migrate-set-parameters", {"max-postcopy-bandwidth": 0})
        reach("completed")
        return sample
