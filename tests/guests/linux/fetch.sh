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

case ${1:-} in
kernel) name=guest-kernel ;;
*) die "usage: fetch.sh kernel" ;;
esac
cached "$name" "make_$1" >&2
printf '%s\n' "$DVM_CACHE/$name"
