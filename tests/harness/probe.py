"""What this machine can offer to the tests, and why not where it cannot.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import ctypes
import errno
import json
import os
import re
from pathlib import Path

from .images import output_of

_SYS_IO_URING_SETUP = 425


class Unavailable(Exception):
    """The message says what the machine lacks."""


def require_kvm() -> None:
    if not re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()):
        raise Unavailable("this machine's CPU offers neither VMX nor SVM")
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise Unavailable("/dev/kvm is missing, or closed to this user")


def rdma_address() -> str:
    """This machine's own IPv4 address on an RDMA port that is up."""
    if not os.access("/dev/infiniband/rdma_cm", os.R_OK | os.W_OK):
        raise Unavailable("/dev/infiniband/rdma_cm is missing, or closed to this user")
    links = json.loads(output_of("rdma", "-json", "link"))
    active = {link.get("netdev") for link in links if link["state"] == "ACTIVE"}
    for interface in json.loads(
        output_of("ip", "-json", "-4", "address", "show", "up")
    ):
        if (
            interface.get("ifname") in active
            or interface.get("link_type") == "infiniband"
        ):
            for address in interface["addr_info"]:
                return str(address["local"])
    raise Unavailable("no active RDMA port of this machine has an IPv4 address")


def has_io_uring() -> bool:
    """Containers often forbid it; a kernel that offers it minds the arguments."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.syscall(_SYS_IO_URING_SETUP, 0, None)
    return ctypes.get_errno() not in (errno.ENOSYS, errno.EPERM)
