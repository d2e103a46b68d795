#!/bin/sh
# Run in a lab's busybox: mounts the host's root at /mnt, and sets up KVM and rxe.
# Usage: setup.sh SCRATCH-FOLDER ADDRESS
# SPDX-License-Identifier: GPL-2.0-or-later
set -eu
scratch=$1 address=$2
nine_p=trans=virtio,version=9p2000.L,msize=512000

mount -t 9p -o "$nine_p,ro,cache=loose" root /mnt
for folder in dev proc sys; do
    mount -o bind "/$folder" "/mnt/$folder"
done
mkdir -p /dev/shm /dev/pts /layers
mount -t devpts devpts /mnt/dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
for folder in /layers /mnt/dev/shm /mnt/run; do
    mount -t tmpfs tmpfs "$folder"
done

# Writes stay in the lab's memory, and the host's files there remain in view.
for folder in /tmp /var/tmp; do
    layer=/layers$folder
    mkdir -p "$layer/upper" "$layer/work"
    chmod 1777 "$layer/upper"
    mount -t overlay overlay "/mnt$folder" \
        -o "lowerdir=/mnt$folder,upperdir=$layer/upper,workdir=$layer/work"
done

# The one folder that both sides write to, so it is not cached.
mount -t 9p -o "$nine_p" scratch "/mnt$scratch"

# rxe does not work on lo. A lab that is alone has no network card.
[ -e /sys/class/net/eth0 ] || chroot /mnt ip link add eth0 type dummy
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
chroot /mnt rdma link add rxe0 type rxe netdev eth0
