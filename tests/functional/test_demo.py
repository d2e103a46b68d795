"""The demo works with a terminal and without one.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import os
import re
import select
import subprocess
import sys
import termios

import pytest

from tests.harness import images
from tests.harness.host import wait_until

pytestmark = pytest.mark.usefixtures("needs_dvm")

DEMO = [sys.executable, "-m", "tools.demo"]

# The table's line for node 1, up to a number of pages received that is not zero.
NODE_1 = r"1 +[\d-]+ +\d+ MiB +[1-9]\d* "


def test_without_a_terminal(host, monkeypatch):
    monkeypatch.chdir(images.ROOT)
    demo = host.spawn(DEMO)
    assert demo.wait(600) == 0, demo.report()
    assert "page-crossing xadd: exactly" in demo.output()
    assert re.search(NODE_1, demo.output())


def test_on_a_terminal(host):
    ours, theirs = os.openpty()
    host.callback(os.close, ours)
    host.callback(os.close, theirs)
    termios.tcsetwinsize(theirs, (24, 80))
    settings = termios.tcgetattr(theirs)
    demo = subprocess.Popen(DEMO, stdin=theirs, stdout=theirs, cwd=images.ROOT)
    host.callback(demo.wait, 60)
    host.callback(demo.terminate)
    screen = bytearray()

    def expect(pattern):
        def shown():
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
            assert demo.poll() is None, screen.decode()
            return re.search(pattern.encode(), screen)

        wait_until(shown, f"'{pattern}' on the terminal", 300)

    expect("guest# ")
    os.write(ours, b"echo $((6 * 7))nd\r")
    expect("42nd")
    expect(NODE_1)
    os.write(ours, b"exit\r")
    assert demo.wait(120) == 0
    assert termios.tcgetattr(theirs) == settings
