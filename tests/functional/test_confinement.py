"""Nodes work without privileges and in the sandbox, and keep their secrets.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import json
import re
from pathlib import Path

import pytest

from tests.harness import Cluster, escaped, linux
from tests.harness.checks import dvmtest, pattern, rising
from tests.harness.mortal import FIRMWARE_ONLY, Mortal
from tests.harness.network import Wiretap
from tests.harness.wrapped import NOBODY, Unprivileged, Wrapped

pytestmark = pytest.mark.usefixtures("needs_dvm")

LIBVIRT_SANDBOX = (
    "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
)


def status_of(pid):
    text = Path(f"/proc/{pid}/status").read_text()
    return dict(re.findall(r"^(\w+):\s*(\S*)", text, re.MULTILINE))


def assert_works_and_heals(guest):
    with rising(guest, "misses", node=1):
        guest.run(dvmtest("memory", [0, 1], 256, 2))
    guest.cut(1)
    guest.run(dvmtest("memory", [0, 1], 256, 2))


def test_in_libvirts_sandbox(host):
    hosts = [Wrapped(host, after=["-sandbox", LIBVIRT_SANDBOX])]
    with Mortal(Cluster(link="tcp"), linux(2, "256M"), hosts=hosts) as guest:
        guest.wait_for_shell()
        assert_works_and_heals(guest)
        assert [status_of(pid)["Seccomp"] for pid in guest.pids] == ["2", "2"]


def test_local_peers_in_the_sandbox():
    with Mortal(Cluster(), [*FIRMWARE_ONLY, "-sandbox", "on"]) as guest:
        guest.cut(1)
        assert [status_of(pid)["Seccomp"] for pid in guest.pids] == ["2", "2"]


def test_unprivileged(host):
    hosts = [Unprivileged(host)]
    with Mortal(Cluster(link="tcp"), linux(2, "256M"), hosts=hosts) as guest:
        guest.wait_for_shell()
        assert_works_and_heals(guest)
        for status in map(status_of, guest.pids):
            assert (int(status["Uid"]), int(status["CapPrm"], 16)) == (NOBODY, 0)


def all_properties(guest, path):
    """Every value that QOM will give under `path`."""
    for item in guest.qmp("qom-list", {"path": path}):
        if item["type"].startswith("child<"):
            yield from all_properties(guest, f"{path}/{item['name']}")
        elif item["type"] in ("str", "string"):
            yield guest.hmp(f"qom-get {path} {item['name']}")


def test_the_key_is_shown_nowhere(host):
    tap = Wiretap(host)
    hosts = [Wrapped(place, after=["-trace", "dvm*"]) for place in (host, tap)]
    with Mortal(Cluster(link="tcp"), FIRMWARE_ONLY, hosts=hosts) as guest:
        guest.oob("x-dvm-cut-link", {"node": 1})
        replies = [guest.await_state(1, state) for state in ("reconnecting", "up")]
        replies += [guest.nodes(), guest.stats(), guest.hmp("info dvm")]
        replies += all_properties(guest, "/machine")
        shown = [json.dumps(replies).encode(), *tap.streams]
        for pid in guest.pids:
            shown += [
                Path(f"/proc/{pid}/{f}").read_bytes() for f in ("cmdline", "environ")
            ]
    shown += [process.log.read_bytes() for process in guest.processes]

    (key,) = {file.read_text().strip() for file in host.scratch.glob("*.key")}
    for form in (key[:16].encode(), key[:16].upper().encode(), bytes.fromhex(key[:16])):
        assert not any(form in text for text in shown)


@pytest.mark.parametrize(
    ("options", "readable"),
    [((), False), (("encrypt=off",), True)],
    ids=["default", "off"],
)
def test_guest_memory_on_the_wire(host, options, readable):
    """The firmware runs on the worker, and so fetches pages that node 0 wrote."""
    tap = Wiretap(host)
    secret = pattern(7, 4096)
    file = host.new_path("bin")
    file.write_bytes(secret)
    args = [*FIRMWARE_ONLY, "-S", "-machine", "graphics=off", "-device"]
    args += [f"loader,file={escaped(file)},addr=0x6000,force-raw=on"]
    cluster = Cluster(link="tcp", options=options, node0_options=("cpu-limit=0",))
    with Mortal(cluster, args, hosts=[host, tap]) as guest:
        guest.qmp("cont")
        guest.expect(guest.console, "No bootable device", "the firmware's end")
        assert guest.stats()[1]["pages-received"]
    assert any(secret[2048:2080] in stream for stream in tap.streams) == readable
