"""Isolation by user, mount, pid and network namespaces, on a tmpfs that is also the disk quota."""

import fcntl
import os
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from circle_kernel.confine import machine, seccomp
from circle_kernel.confine.allowlist import DEVICES, leading_links, package_folders, readable_paths
from circle_kernel.confine.channel import Channel, Message, fork
from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.linux import PR_SET_DUMPABLE, call, drop_capabilities, prctl, write_file
from circle_kernel.confine.parent_folders import ParentFolders
from circle_kernel.confine.terminals import MOST_TERMINALS
from circle_kernel.records import Profile
from circle_kernel.units import KIB

_NEW_USERS_AND_PIDS = 0x10000000 | 0x20000000
_NEW_MOUNTS_NETWORK_IPC_AND_NAME = 0x00020000 | 0x40000000 | 0x08000000 | 0x04000000
_NOSUID, _NODEV, _NOEXEC, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 2, 4, 8, 32, 4096, 16384, 1 << 18
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY, _DETACH = 442, -100, 0x8000, 1, 2
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_NOBODY = 65534
# The file system refuses a little past the quota, so that a refusal always shows as use above it.
_SPARE_BYTES, _SPARE_FILES = 128 * KIB, 24
_LINKS = {"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx"} | {
    f"/dev/{name}": f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}


class Namespaces(Isolation):
    name = "namespaces"
    hard_quota = True
    uid = machine.UID  # as the code sees it

    def __init__(self, profile: Profile, scratch: str) -> None:
        super().__init__(profile, scratch)
        self.work, self.home, self.temporary = "/mnt/data", machine.HOME, "/tmp"
        self.writable = [self.work, self.home, self.temporary, "/var/tmp", "/dev/shm"]
        self.shared = "/dev/shm"
        self._live = machine.LiveFiles(profile, scratch)

    def start_init(
        self, main: Callable[[], None], channel: Channel, inner: Channel, keep: list[int]
    ) -> tuple[int, int]:
        self.parent_folders = self._parent_folders()

        def init() -> None:
            inner.receive()  # our ids are mapped
            call("unshare", _NEW_MOUNTS_NETWORK_IPC_AND_NAME)
            self._build_root()
            message, descriptors = self._furnish()
            descriptors.insert(0, os.open("/", os.O_RDONLY))
            inner.send(message, descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            main()

        with suppress(PermissionError):
            os.setgroups([])
        pid = fork(init, inner, keep, _fork_into_namespaces)
        inner.close()
        _map_ids(pid, self.uid)
        channel.send({})
        message, (quota, *descriptors) = channel.expect()
        self.parent_folders.hold(quota)
        self._adopt(quota, message, descriptors)
        return pid, quota

    def enter(self, largest_allocation: int) -> int | None:
        self.parent_folders.reopen()
        drop_capabilities()
        return seccomp.install([*seccomp.common_rules(largest_allocation), *self.parent_folders.rules()])

    def show_usage(self, memory_bytes: int, cpu_s: float, wall_s: float) -> None:
        self._live.update(memory_bytes, cpu_s, wall_s)

    def _host_paths(self) -> list[str]:
        return readable_paths()

    def _parent_folders(self) -> ParentFolders:
        return ParentFolders(self.writable, [*self._host_paths(), *leading_links()])

    def _separate_writable(self) -> None:
        for path in (*self.writable, *self.parent_folders.entrances):
            os.makedirs(f".{path}", exist_ok=True)
            if path == self.shared:
                room = f"size={self.profile.memory_bytes},nr_inodes={self.profile.files + _SPARE_FILES}"
                _mount("shared", f".{path}", "tmpfs", _NOSUID | _NODEV, f"mode=755,{room}")
            else:
                _mount(f".{path}", f".{path}", flags=_BIND)

    def _furnish(self) -> tuple[Message, list[int]]:
        """In init, once the root is built and read-only. The warden's `_adopt` gets what this returns."""
        for path in self.writable:
            make_writable(path)
        return {}, []

    def _adopt(self, quota: int, message: Message, descriptors: list[int]) -> None:
        """In the warden, before any kernel starts."""

    def _build_root(self) -> None:
        _mount(None, "/", flags=_RECURSIVE | _PRIVATE)
        # Opened first: the unprivileged id may not reach them, as with a Python in root's home.
        sources = {path: os.open(path, os.O_PATH) for path in (*self._host_paths(), *DEVICES)}
        live = {target: os.open(path, os.O_PATH) for target, path in self._live.paths.items()}
        links, packages = _LINKS | leading_links(), package_folders()
        files = machine.fixed_files(self.profile)
        os.chdir(os.path.dirname(self.root))
        _mount("quota", "root", "tmpfs", _NOSUID | _NODEV, f"mode=755,uid={self.uid},gid={self.uid}")
        os.chdir("root")
        os.setresgid(self.uid, self.uid, self.uid)
        os.setresuid(self.uid, self.uid, self.uid)
        prctl(PR_SET_DUMPABLE, 1)  # a change of id clears it, which hides /proc/PID from the monitor
        os.umask(0o022)

        self._separate_writable()
        for target, descriptor in sources.items():
            _bind(descriptor, target)
        for link, destination in links.items():
            if not os.path.lexists(f".{link}"):
                os.makedirs(os.path.dirname(f".{link}"), exist_ok=True)
                os.symlink(destination, f".{link}")
        os.mkdir("dev/pts")  # a new devpts holds none of the host's terminals
        _mount("devpts", "dev/pts", "devpts", _NOSUID | _NOEXEC, f"ptmxmode=666,max={MOST_TERMINALS}")
        os.mkdir("proc")
        _mount("proc", "proc", "proc", _NOSUID | _NODEV | _NOEXEC)
        for target, descriptor in live.items():
            _bind(descriptor, target)
        for path, text in files.items():
            _place(path, text)

        self._set_quota()
        call("syscall", seccomp.number("pivot_root"), ".", ".", label="pivot_root")
        call("umount2", ".", _DETACH)
        os.chdir("/")
        _change_mount("/", _AT_RECURSIVE, add=_READ_ONLY | _NOSUID)
        _check_readable(packages)
        socket.sethostname(machine.HOST_NAME)
        with socket.socket() as any_socket:  # the private loopback, which reaches nothing outside
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))

    def _set_quota(self) -> None:
        used = os.statvfs(".")
        most_bytes, most_files = self.profile.disk_bytes, self.profile.files
        # A small quota gets less to spare. IPython's start takes one page and seven files of that.
        spare_bytes = min(_SPARE_BYTES, 4 * used.f_frsize + most_bytes // 16)
        spare_files = min(_SPARE_FILES, 12 + most_files // 32)
        size = (used.f_blocks - used.f_bfree) * used.f_frsize + most_bytes + spare_bytes
        inodes = used.f_files - used.f_ffree + most_files + spare_files
        _mount(None, ".", flags=_REMOUNT | _NOSUID | _NODEV, options=f"size={size},nr_inodes={inodes}")


def make_writable(mount: str) -> None:
    """That mount alone: those below it stay read-only."""
    _change_mount(mount, 0, remove=_READ_ONLY)


def cover(target: str, source: str) -> None:
    """Show `source` at `target`, read-only."""
    _mount(source, target, flags=_BIND | _RECURSIVE)
    _change_mount(target, _AT_RECURSIVE, add=_READ_ONLY)


def _check_readable(packages: list[str]) -> None:
    """Otherwise an import would fail as the model's fault, as where root installed under a strict umask."""
    for folder in packages:
        entries = os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else [""]
        for path in (os.path.join(folder, name) for name in entries if not name or name.isidentifier()):
            if not os.access(path, os.R_OK):
                raise OSError(f"the sandbox's user cannot read {path}: let every user read the environment")


def _fork_into_namespaces() -> int:
    """`unshare` would take a second fork to enter a pid namespace. Neither side of this one may have threads."""
    flags = _NEW_USERS_AND_PIDS | signal.SIGCHLD
    return call("syscall", seccomp.number("clone"), flags, 0, 0, 0, 0, label="making a user namespace")


def _map_ids(pid: int, inside: int) -> None:
    """Root's kernels run as nobody, because Linux exempts root's id from limits and trusts it in /proc."""
    write_file(f"/proc/{pid}/setgroups", "deny")
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        try:
            write_file(f"/proc/{pid}/{kind}_map", f"{inside} {_NOBODY if os.geteuid() == 0 else own} 1")
        except PermissionError:  # root of a container that has only this one id
            write_file(f"/proc/{pid}/{kind}_map", f"{inside} {own} 1")


def _mount(
    source: str | None, target: str, kind: str | None = None, flags: int = 0, options: str | None = None
) -> None:
    call("mount", source, target, kind, flags, options, label=f"mount {target}")


def _change_mount(path: str, flags: int, add: int = 0, remove: int = 0) -> None:
    change = struct.pack("4Q", add, remove, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, flags, change, len(change), label="mount_setattr")


def _bind(descriptor: int, target: str) -> None:
    source = f"/proc/self/fd/{descriptor}"
    if os.path.isdir(source):
        os.makedirs(f".{target}", exist_ok=True)
    elif not os.path.exists(f".{target}"):
        _place(target, "")
    _mount(source, f".{target}", flags=_BIND | _RECURSIVE)
    os.close(descriptor)


def _place(path: str, text: str) -> None:
    """A file of our own at `path`. One in /proc is written elsewhere and mounted over the real one."""
    real = f"./run{path}" if path.startswith("/proc/") else f".{path}"
    os.makedirs(os.path.dirname(real), exist_ok=True)
    with open(real, "w") as file:
        file.write(text)
    if path.startswith("/proc/"):
        _mount(real, f".{path}", flags=_BIND)
