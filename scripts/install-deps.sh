#!/bin/bash
# Installs the Debian packages that building and testing need, if any is missing.
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

packages=(
    # QEMU
    build-essential ninja-build pkg-config flex bison python3 python3-venv
    debian-archive-keyring xz-utils patch rsync
    libglib2.0-dev libpixman-1-dev
    libfdt-dev zlib1g-dev libslirp-dev libaio-dev liburing-dev libnuma-dev
    libseccomp-dev libcapstone-dev libattr1-dev libcap-ng-dev libpng-dev
    # dsm/
    libgnutls28-dev libibverbs-dev librdmacm-dev ibverbs-providers
    # Test guests, the lab and the linters
    cpio kmod iproute2 e2fsprogs mmdebstrap openssh-client gdb shellcheck perl
    clang libclang-rt-dev genext2fs uidmap mtools syslinux
)

missing=()
for package in "${packages[@]}"; do
    status=$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true)
    [[ $status == installed* ]] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

step "Installing ${missing[*]}"
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" -eq 0 ] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get -qq update
"${as_root[@]}" apt-get -q install -y --no-install-recommends "${missing[@]}"
