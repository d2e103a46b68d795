"""Guest images: Debian's kernel from the cache, and what is built around it.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import functools
import hashlib
import lzma
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
SOURCES = ROOT / "tests/guests/linux"


def qemu_binary() -> Path:
    """The binary under test."""
    binary = Path(os.environ.get("DVM_QEMU", BUILD / "qemu-system-x86_64")).absolute()
    if not os.access(binary, os.X_OK):
        raise SystemExit(f"{binary} is missing: run make, or set DVM_QEMU")
    return binary


def output_of(*argv: str | Path, cwd: Path | None = None) -> str:
    """Runs a tool, which may be one of those that Debian keeps in sbin."""
    env = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    return subprocess.check_output(argv, cwd=cwd, env=env, text=True)


@functools.cache
def fetched(image: str) -> Path:
    """The folder in the download cache that holds one of fetch.sh's images."""
    return Path(output_of(SOURCES / "fetch.sh", image).strip())


def kernel() -> Path:
    return next(fetched("kernel").glob("boot/vmlinuz-*"))


def kernel_version() -> str:
    return kernel().name.removeprefix("vmlinuz-")


def built(
    name: str, inputs: Iterable[Path | str], make: Callable[[Path], None]
) -> Path:
    """A file named after its inputs, which `make` writes if it is missing.

    `make` is given a path in an empty folder that it may use as it likes. The
    result appears by renaming, so runs in parallel never see half of one.
    """
    digest = hashlib.sha256()
    for item in [Path(make.__code__.co_filename), *inputs]:
        digest.update(item.read_bytes() if isinstance(item, Path) else item.encode())
        digest.update(b"\0")
    result = BUILD / "guests" / f"{name}-{digest.hexdigest()[:12]}"
    if not result.exists():
        result.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=result.parent) as folder:
            make(Path(folder, name))
            Path(folder, name).rename(result)
    return result


def dvmtest() -> Path:
    """The static program that holds the in-guest checks."""

    def compile_it(program: Path) -> None:
        flags = [
            "-static",
            "-s",
            "-O2",
            "-pthread",
            "-D_GNU_SOURCE",
            "-Wall",
            "-Werror",
        ]
        output_of("cc", *flags, "-o", program, *sorted(SOURCES.glob("*.c")))

    return built("dvmtest", sorted(SOURCES.glob("*.[ch]")), compile_it)


def _install_modules(tree: Path, modules: Sequence[str]) -> None:
    """Copies modules and what they need, unpacked: xz is slow under TCG."""
    version = kernel_version()
    folder = tree / "lib/modules" / version
    folder.mkdir(parents=True)
    query = ["-d", str(fetched("kernel")), "-S", version, "-C", "/dev/null"]
    for line in output_of("modprobe", *query, "-aD", *modules).splitlines():
        if line.startswith("insmod "):
            packed = Path(line.removeprefix("insmod ").strip())
            (folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    for index in fetched("kernel").glob("lib/modules/*/modules.[bo]*"):
        shutil.copy(index, folder)
    output_of("depmod", "-b", tree, version)


def initramfs(modules: Sequence[str] = ()) -> Path:
    """busybox, dvmtest and `modules`, which are there for modprobe to load."""
    busybox = fetched("kernel") / "usr/bin/busybox"
    init = SOURCES / "init.sh"

    def pack(archive: Path) -> None:
        tree = archive.with_name("tree")
        for folder in ("bin", "dev", "mnt", "proc", "sys", "tmp"):
            (tree / folder).mkdir(parents=True)
        (tree / "sbin").symlink_to("bin")
        for applet in set(output_of(busybox, "--list").split()) - {"busybox"}:
            (tree / "bin" / applet).symlink_to("busybox")
        shutil.copy(busybox, tree / "bin")
        shutil.copy(dvmtest(), tree / "bin/dvmtest")
        Path(shutil.copy(init, tree / "init")).chmod(0o755)
        if modules:
            _install_modules(tree, modules)
        command = 'find . | cpio --quiet -o -H newc -R 0:0 > "$0"'
        output_of("sh", "-c", command, archive, cwd=tree)

    inputs: list[Path | str] = [kernel_version(), dvmtest().name, init, *modules]
    return built("initramfs", inputs, pack)


def boot_disk(initrd: Path, options: str) -> Path:
    """A FAT disk from which both SeaBIOS and OVMF boot the kernel."""
    loader = fetched("efi-loader") / "usr/lib/systemd/boot/efi/systemd-bootx64.efi"
    files = {
        "linux": kernel().read_bytes(),
        "initrd": initrd.read_bytes(),
        "syslinux.cfg": f"default linux initrd=initrd {options}\n".encode(),
        "EFI/BOOT/BOOTX64.EFI": loader.read_bytes(),
        "loader/entries/linux.conf": (
            f"linux /linux\ninitrd /initrd\noptions {options}\n".encode()
        ),
    }

    def write(disk: Path) -> None:
        tree = disk.with_name("tree")
        for name, content in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(content)
        geometry = ["-t", "64", "-h", "16", "-s", "63"]
        output_of("mformat", "-C", "-i", disk, *geometry, "::")
        output_of("mcopy", "-s", "-i", disk, *tree.iterdir(), "::")
        output_of("syslinux", "--install", disk)

    return built("boot-disk", [initrd.name, options], write)
