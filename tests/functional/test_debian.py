"""A full Debian system boots from a root disk on two nodes, and answers ssh.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import shlex
import subprocess

from tests.harness import Guest, escaped, images, linux
from tests.harness.checks import rising

MODULES = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"]


def start_systemd(guest, public_key):
    """Does an initramfs's job. Returns the system's own public key."""
    guest.wait_for_shell()
    guest.run(f"modprobe -a {' '.join(MODULES)} && mount -t ext4 /dev/vda /mnt")
    guest.run("mkdir -p /mnt/root/.ssh")
    guest.run(f"echo {shlex.quote(public_key)} > /mnt/root/.ssh/authorized_keys")
    host_key = guest.run("cat /mnt/etc/ssh/ssh_host_ed25519_key.pub")
    guest.shell.send(b"exec switch_root /mnt /sbin/init\n")
    return host_key


def test_debian_reaches_multi_user_and_answers_ssh(cluster, host):
    key, known_hosts, port = (
        host.new_path("id"),
        host.new_path("hosts"),
        host.free_port(),
    )
    images.output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    root = images.fetched("debian") / "root.ext2"
    args = linux(2, "1G", modules=MODULES)
    args += ["-drive", f"file={escaped(root)},format=raw,if=virtio,snapshot=on"]
    forward = f"hostfwd=tcp:127.0.0.1:{port}-:22"
    args += ["-nic", f"user,model=virtio-net-pci,restrict=on,{forward}"]

    def ssh(command):
        argv = ["ssh", "-F", "/dev/null", "-i", key, "-p", str(port), "-oBatchMode=yes"]
        argv += ["-oIdentitiesOnly=yes", f"-oUserKnownHostsFile={known_hosts}"]
        argv += ["root@127.0.0.1", command]
        return subprocess.run(
            argv, capture_output=True, text=True, timeout=guest.timeout
        )

    with Guest(cluster(), args, hosts=[host], timeout=400) as guest:
        host_key = start_systemd(guest, images.output_of("ssh-keygen", "-y", "-f", key))
        known_hosts.write_text(f"[127.0.0.1]:{port} {host_key}\n")
        guest.expect(guest.console, "Reached target .*multi-user", "multi-user.target")

        # The network may get its address a little after the target is reached.
        with rising(guest, "misses", node=1):
            guest.wait(lambda: ssh("true").returncode == 0, "ssh to answer")
        reply = ssh(
            "systemctl is-system-running --wait; systemctl is-active multi-user.target;"
            " nproc; cut -d. -f1 /etc/debian_version; systemctl --failed --no-legend"
        )
        assert reply.stdout.split() == ["running", "active", "2", "13"], reply
        ssh("systemctl poweroff")
        guest.wait_for_exit()
