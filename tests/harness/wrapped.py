"""Hosts that start their processes in a special way: confined, or as nobody.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import os
import shutil
import socket
import stat
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import images
from .host import Argument, Host, Process
from .probe import Unavailable

NOBODY = 65534


def require_namespace(kind: str) -> None:
    if subprocess.run(["unshare", f"--{kind}", "true"], capture_output=True).returncode:
        raise Unavailable(f"this user may not make a {kind} namespace")


class Wrapped(Host):
    """Another host, with words put around each command. It needs no `with`."""

    def __init__(
        self, base: Host, before: Sequence[Argument] = (), after: Sequence[str] = ()
    ) -> None:
        super().__init__(base.address)
        self.scratch, self.slowness = base.scratch, base.slowness
        self._base, self._before, self._after = base, before, after

    def new_path(self, suffix: str) -> Path:
        return self._base.new_path(suffix)

    def free_port(self) -> int:
        return self._base.free_port()

    def channel(self) -> tuple[str, socket.socket]:
        return self._base.channel()

    def spawn(self, argv: Sequence[Argument]) -> Process:
        return self._base.spawn([*self._before, *argv, *self._after])


class Unprivileged(Wrapped):
    """Runs QEMU as nobody, who is given /dev/userfaultfd and nothing else.

    The device is a private copy, in a mount namespace. Files are copied too,
    since the tree and the cache may be closed to others.
    """

    def __init__(self, base: Host) -> None:
        require_namespace("mount")
        device = Path("/dev/userfaultfd")
        if not device.exists():
            raise Unavailable(f"this machine has no {device}")
        assert stat.S_ISCHR(device.stat().st_mode)
        folder = base.new_path("dev")
        folder.mkdir()
        script = (
            f'mount -t tmpfs tmpfs "$0" && cp -a {device} "$0"'
            f' && chown {NOBODY} "$0/{device.name}"'
            f' && mount --bind "$0/{device.name}" {device} && exec "$@"'
        )
        user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        before: list[Argument] = ["unshare", "--mount", "sh", "-c", script, folder]
        before += ["setpriv", *user, "--no-new-privs", "--pdeathsig=keep"]
        super().__init__(base, before)
        self.scratch.chmod(0o755)

    def _copy(self, file: Path) -> Path:
        copy = self.scratch / file.name
        return copy if copy.exists() else Path(shutil.copy(file, copy))

    def spawn(self, argv: Sequence[Argument]) -> Process:
        for key in self.scratch.glob("*.key"):
            os.chown(key, NOBODY, NOBODY)
        for folder in images.output_of(argv[0], "-L", "help").splitlines():
            for name in ("bios-256k.bin", "linuxboot_dma.bin"):
                if Path(folder, name).exists():
                    self._copy(Path(folder, name))
        copies = [self._copy(word) if isinstance(word, Path) else word for word in argv]
        return super().spawn([*copies, "-L", self.scratch])
