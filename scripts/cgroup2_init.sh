#!/busybox sh
# The guest's first process. cgroup2_guest.py supplies /modules and the folder /job.
/busybox mkdir -p /bin /new
/busybox --install -s /bin
set -e
for module in /modules/*; do insmod "$module"; done

# A real root, since pivot_root refuses to leave an initramfs.
mount -t tmpfs -o mode=755 root /new
cd /new
mkdir -p proc sys dev run tmp var/tmp root job etc
mount -t proc proc proc
mount -t sysfs sys sys
mount -t devtmpfs dev dev
mkdir dev/shm dev/pts
mount -t tmpfs shm dev/shm
mount -t devpts pts dev/pts
ln -s /proc/self/fd dev/fd
mount -t cgroup2 -o nsdelegate cgroup2 sys/fs/cgroup
mount -t ext4 -o nobarrier dev/vda tmp  # on a disk, so that files make page cache as on a workstation
chmod 1777 tmp var/tmp
ip link set lo up

nine=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $nine job job
number=0
while read -r folder; do
    mkdir -p "./$folder"
    mount -t 9p -o $nine,ro,cache=loose "share$number" "./$folder"
    number=$((number + 1))
done < job/shares
for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
chmod -R a+rX job/etc
cp -r job/etc/. etc
cp /busybox busybox
exec switch_root . /bin/sh /job/run
