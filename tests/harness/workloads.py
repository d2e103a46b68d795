"""Debian's PostgreSQL and stress-ng, in the busybox guest.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import shlex
from pathlib import Path

from . import images
from .cluster import PLAIN, escaped
from .guest import Guest, linux
from .host import Argument

MODULES = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"]

#: As in the image's /etc/passwd.
_POSTGRES_IDS = "100:100"


def make_data_disk(path: Path) -> Path:
    options = f"root_owner={_POSTGRES_IDS},lazy_itable_init=0"
    with path.open("wb") as image:
        image.truncate(512 << 20)
    images.output_of("mke2fs", "-q", "-t", "ext4", "-E", options, path)
    return path


def with_workloads(cpus: int, data: Path, cache: str = "none") -> list[Argument]:
    """QEMU's arguments for a guest with the programs' disk and a data disk."""
    programs = images.fetched("workloads") / "root.ext4"
    return [
        *linux(cpus, "512M", modules=MODULES),
        *("-drive", f"file={escaped(programs)},format=raw,if=virtio,readonly=on"),
        *("-drive", f"file={escaped(data)},format=raw,if=virtio,cache={cache}"),
    ]


def boot(guest: Guest) -> None:
    """Leaves the programs in /usr, and the data disk on /data."""
    guest.wait_for_shell()
    guest.run(
        f"modprobe -a {' '.join(MODULES)} && mkdir /data /dev/shm"
        " && mount -t ext4 -o ro /dev/vda /mnt && mount -t ext4 /dev/vdb /data"
        " && ln -s /mnt/usr /mnt/etc /mnt/lib64 / && chmod 1777 /tmp /dev/shm"
        " && chmod 755 / && ip link set lo up"
    )


def as_postgres(command: str) -> str:
    settings = "PATH=/usr/lib/postgresql/17/bin:/bin PGDATA=/data/db PGHOST=/tmp"
    return f"su postgres -c {shlex.quote(f'export {settings}; {command}')}"


def start_postgres(guest: Guest) -> None:
    """Returns when the server has recovered, if it had to."""
    # The id in a lock file from an earlier boot may be that of a live process.
    start = "rm -f $PGDATA/postmaster.pid; pg_ctl start -t 600 -l /tmp/log"
    guest.run(as_postgres(f"{start} || {{ cat /tmp/log; exit 1; }}"))


def pgbench_disk() -> Path:
    """A data disk with pgbench's tables, made without DVM."""

    def initialise(disk: Path) -> None:
        args = with_workloads(1, make_data_disk(disk), cache="unsafe")
        with Guest(PLAIN, args, timeout=600) as guest:
            boot(guest)
            settings = "-c jit=off -c shared_buffers=32MB -c max_wal_size=64MB"
            settings += " -c listen_addresses= -c unix_socket_directories=/tmp"
            guest.run(as_postgres(f"initdb --data-checksums --no-sync {settings}"))
            start_postgres(guest)
            guest.run(as_postgres("pgbench -i -q && pg_ctl stop") + " && umount /data")

    programs = images.fetched("workloads") / "root.ext4"
    return images.built("pgbench", [str(programs.stat().st_mtime)], initialise)
