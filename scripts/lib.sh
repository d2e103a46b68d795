# shellcheck shell=bash
# Shared by the set-up scripts: the download cache, and a private view of
# Debian 13's archive that leaves the host's apt state alone.
# SPDX-License-Identifier: GPL-2.0-or-later

DVM_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DVM_CACHE=${DVM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dvm}
DEBIAN_SUITE=trixie
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
export DVM_ROOT DVM_CACHE

step() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# The Debian mirror that this host already uses, unless DVM_MIRROR names one.
debian_mirror() {
    local mirror=${DVM_MIRROR:-}

    if [ -z "$mirror" ]; then
        # shellcheck disable=SC2016 # apt expands these
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' |
                 sed -n 1p)
    fi
    [ -n "$mirror" ] ||
        die "apt knows no Debian mirror: run 'apt-get update' or set DVM_MIRROR"
    printf '%s\n' "$mirror"
}

# apt-get, on the private state.
debian_apt() {
    local state=$DVM_CACHE/apt

    apt-get -o Dir::Etc::SourceList="$state/sources.list" \
        -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$state/lists" \
        -o Dir::State::Status=/dev/null \
        -o Dir::Cache="$state/cache" \
        -o APT::Sandbox::User="$(id -un)" \
        -o Debug::NoLocking=true "$@"
}

debian_update() {
    local state=$DVM_CACHE/apt mirror kind

    mirror=$(debian_mirror)
    mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
    for kind in deb deb-src; do
        echo "$kind [signed-by=$DEBIAN_KEYRING] $mirror $DEBIAN_SUITE main"
    done > "$state/sources.list"
    debian_apt -qq update --error-on=any
}

# debian_unpack DIR PACKAGE...: unpack binary packages, without installing them.
debian_unpack() {
    local dir=$1 deb
    shift

    mkdir -p "$dir/debs"
    (cd "$dir/debs" && debian_apt -q download "$@")
    for deb in "$dir"/debs/*.deb; do
        dpkg-deb -x "$deb" "$dir"
    done
    rm -r "$dir/debs"
}

# cached NAME FUNCTION: make $DVM_CACHE/NAME once, by "FUNCTION DIR". An
# interrupted run leaves nothing that a later one would trust.
cached() {
    local dir=$DVM_CACHE/$1

    mkdir -p "$DVM_CACHE"
    (
        flock 9
        if [ ! -e "$dir/.complete" ]; then
            rm -rf "$dir"
            mkdir -p "$dir"
            "$2" "$dir" 9>&-
            touch "$dir/.complete"
        fi
    ) 9> "$dir.lock"
}
