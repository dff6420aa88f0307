# Run by the guest's systemd. As on a desktop, the user's shell is in a cgroup that belongs to root, so
# cgroup2 can work only through the scope that the product asks the user's systemd for.
# The arguments are the command to run.
user=1000
mkdir -p /run/user/$user
chown $user:$user /run/user/$user
systemctl start dbus.service && systemctl start user@$user.service &&
    setpriv --reuid $user --regid $user --clear-groups env HOME=/tmp XDG_RUNTIME_DIR=/run/user/$user "$@"
status=$?

for _ in 1 2 3 4 5 6 7 8 9 10; do
    left=$(find /sys/fs/cgroup -name 'circle-kernel*' -o -name 'run-*.scope')
    [ -z "$left" ] && break
    sleep 1
done
[ -z "$left" ] || { echo "Left behind: $left"; status=1; }
echo $status > /job/systemd.status
/busybox poweroff -f
