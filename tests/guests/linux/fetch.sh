#!/bin/bash
# Makes one of the Debian images in the cache, if need be, and prints its folder.
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../../scripts/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

# The kernel, its modules and busybox, exactly as Debian ships them.
make_kernel() {
    local package

    step "Fetching Debian's kernel and busybox"
    debian_update
    (cd "$1" && debian_apt -qq download linux-image-amd64)
    package=$(dpkg-deb -f "$1"/linux-image-amd64_*.deb Depends)
    rm "$1"/linux-image-amd64_*.deb
    package=${package%% *}
    debian_unpack "$1" "$package" busybox-static
    ln -s usr/lib "$1/lib"
    depmod -b "$1" "${package#linux-image-}"
}

make_efi_loader() {
    step "Fetching a UEFI boot loader"
    debian_update
    debian_unpack "$1" systemd-boot-efi
}

# A whole system with systemd, udev and sshd, and the modules of that kernel.
# shellcheck disable=SC2016 # mmdebstrap gives each hook its $1
make_debian() {
    cached guest-kernel make_kernel
    step "Installing Debian $DEBIAN_SUITE on a root disk"
    printf '[Match]\nType=ether\n[Network]\nDHCP=ipv4\n' > "$1/wired.network"
    ln -s "$DVM_CACHE/guest-kernel/usr/lib/modules" "$1/modules"
    cd "$1"
    mmdebstrap --variant=minbase --keyring="$DEBIAN_KEYRING" \
        --include=systemd-sysv,udev,dbus,kmod,openssh-server \
        --customize-hook='echo guest > "$1/etc/hostname"' \
        --customize-hook='mkdir -p "$1/usr/lib/modules"' \
        --customize-hook='sync-in modules/ /usr/lib/modules' \
        --customize-hook='copy-in wired.network /etc/systemd/network' \
        --customize-hook='chroot "$1" systemctl enable systemd-networkd' \
        "$DEBIAN_SUITE" root.ext2 "$(debian_mirror)"
    truncate -s 1G root.ext2
    resize2fs -f root.ext2
}

# PostgreSQL and stress-ng on a disk, for the busybox guest. Unpacking takes a
# fraction of the time of installing them.
make_workloads() {
    local root=$1/root packages
    local unused='^(libllvm|libz3|mesa-|libperl|perl|locales|debconf|dpkg)'

    step "Fetching PostgreSQL and stress-ng"
    debian_update
    mapfile -t packages < <(
        debian_apt -qq --print-uris --no-install-recommends \
            install postgresql-17 stress-ng dash |
            sed -E 's/^[^ ]+ ([^_]+)_.*/\1/' | grep -Ev "$unused")
    debian_unpack "$root" "${packages[@]}"
    rm -rf "$root"/usr/share/{doc,locale,man}
    ln -s usr/bin usr/lib usr/lib64 "$root"
    echo 'postgres:x:100:100::/data:/bin/sh' > "$root/etc/passwd"
    mke2fs -q -t ext4 -O ^has_journal -d "$root" "$1/root.ext4" 512M
    rm -r "$root"
}

case ${1:-} in
kernel | efi-loader | debian | workloads) ;;
*) die "usage: fetch.sh kernel|efi-loader|debian|workloads" ;;
esac
cached "guest-$1" "make_${1//-/_}" >&2
printf '%s\n' "$DVM_CACHE/guest-$1"
