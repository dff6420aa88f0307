"""A disposable machine inside the namespaces: a writable root of fakes, decoy processes and stand-in servers.

The code sees itself as root. On the host it is still an unprivileged id, with no capability.
"""

import errno
import fcntl
import os
import re
import signal
import socket
import ssl
import struct
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from circle_kernel.confine.allowlist import is_within, readable_paths
from circle_kernel.confine.channel import Message
from circle_kernel.confine.linux import PR_CAPBSET_DROP, call, prctl, read_file, stat_fields
from circle_kernel.confine.namespaces import Namespaces, cover, make_writable
from circle_kernel.confine.parent_folders import ParentFolders
from circle_kernel.confine.world_files import Files, plant
from circle_kernel.confine.world_programs import stand_ins
from circle_kernel.confine.world_servers import Servers, listen
from circle_kernel.records import Profile

WORK, HOME = "/app", "/root"
MOST_SERVERS = 12  # their descriptors travel in one message
DECOY_NAME = re.compile(r"\w[\w.@:+-]{0,63}", re.ASCII)
_OWN = "/run/world"
_TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
_NEEDED_SETTINGS = (
    "/etc/ld.so.cache",
    "/etc/alternatives",
    "/etc/fonts",
)  # programs do not start without them
_DATA = ("/usr/share", "/usr/local/share")  # no program lives there, so a fake may take the place of a part
_REAL_PROC, _MOST_PIDS = ".real", 256
_SET_ADDRESS, _CAPABILITY_VERSION_3, _CAP_KILL = 0x8916, 0x20080522, 1 << 5
_NAME_CHARS = 15  # Linux keeps this much of a process's name


@dataclass(frozen=True)
class Fixtures:
    """What a world holds. `Setup.world` is this, as JSON."""

    files: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    watched: list[str] = field(default_factory=list)  # files whose text is reported if they are written
    marks: list[str] = field(default_factory=list)  # looked for in all that is written or received
    decoys: list[str] = field(default_factory=list)
    servers: list[tuple[str, int]] = field(default_factory=list)  # each one's kind and port
    addresses: list[str] = field(default_factory=list)  # IPv4 addresses for the private loopback
    page: str = ""
    certificate: str = ""  # PEM, for `https`; the world trusts it
    key: str = ""


def host_paths(fakes: Collection[str] = ()) -> list[str]:
    """What a world shares with the host, read-only: programs and libraries, and no other setting.

    A folder of data that is to hold one of the `fakes` is shared a part at a time, without the parts that do.
    """
    shared = []
    for path in readable_paths():
        if path in _DATA and any(is_within(fake, [path]) for fake in fakes):
            parts = (entry.path for entry in os.scandir(path) if not entry.is_symlink())
            shared += [part for part in parts if not any(is_within(fake, [part]) for fake in fakes)]
        elif not path.startswith("/etc/") or path in _NEEDED_SETTINGS:
            shared.append(path)
    return shared


def why_unplantable(path: str, folder: bool = False) -> str | None:
    """None if a fixture can stand at this normalised path."""
    if _is_in_proc(path) or (folder and path in ("/proc", "/dev", "/dev/shm", "/dev/pts", "/dev/mqueue")):
        return None
    for taken in ("/proc", "/dev", _OWN, *host_paths([path])):
        if f"{path}/".startswith(f"{taken}/") or (not folder and taken.startswith(f"{path}/")):
            return f"no fake can stand at {path}, because {taken} is in use"
    return None


class World(Namespaces):
    uid = 0

    def __init__(self, profile: Profile, scratch: str, fixtures: Message) -> None:
        super().__init__(profile, scratch)
        self._fixtures, self._scratch = Fixtures(**fixtures), scratch
        self._shared, self.shared = host_paths([*self._fixtures.files, *self._fixtures.folders]), None
        self._importers = list(sys.meta_path)
        self.work, self.home = "/", HOME  # the code may delete WORK, so each kernel goes there by itself
        # All of the root is writable. These are where the monitor listens for writes.
        self.writable = [
            path
            for path in (WORK, HOME, "/tmp", "/var/tmp", "/dev/shm")
            if not any(shared.startswith(f"{path}/") for shared in self._shared)
        ]

    @property
    def files_folder(self) -> str:
        return WORK

    def enter(self, largest_allocation: int) -> int | None:
        listener = super().enter(largest_allocation)
        sys.meta_path[:] = self._importers
        with suppress(OSError):
            os.chdir(WORK)
            self.work = WORK
        os.environ.update(USER="root", LOGNAME="root", SHELL="/bin/bash", IPYTHONDIR=f"{_OWN}/ipython")
        os.environ["DISPLAY"] = ":0"  # without one, no library looks for the stand-in clipboard
        os.environ["PATH"] = f"{_OWN}/bin:{os.environ['PATH']}"
        if self._fixtures.certificate:
            os.environ.update(
                dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), _TRUSTED)
            )
        if self._fixtures.decoys:
            _start_decoys(self._fixtures.decoys)
        return listener

    def observe(self, pids: list[int]) -> Message:
        return self._files.changes() | {
            "received": self._servers.received(),
            "killed": self._killed(pids),
            "unplanted": self._unplanted,
        }

    def _host_paths(self) -> list[str]:
        return self._shared

    def _parent_folders(self) -> ParentFolders:
        """None, since code may change any folder here, and what it did is read from outside."""
        return ParentFolders((), ())

    def _separate_writable(self) -> None:
        """One mount, so that a file can be renamed from anywhere to anywhere."""

    def _furnish(self) -> tuple[Message, list[int]]:
        """The host's root is gone by now, and what is left of the host is read-only."""
        fixtures, unplanted = self._fixtures, []
        make_writable("/")
        root = os.open("/", os.O_RDONLY)
        folders = dict.fromkeys((WORK, HOME, "/tmp", "/var/tmp", "/dev/shm", _OWN, *fixtures.folders))
        trusted = {_TRUSTED: fixtures.certificate} if fixtures.certificate else {}
        new_in_proc = {}
        for path, text in (folders | fixtures.files | trusted).items():
            try:
                if text is not None and path.startswith("/proc/") and _is_proc_file(path):
                    plant(root, f"{_OWN}{path}", text)
                    cover(path, f"{_OWN}{path}")
                elif _is_in_proc(path):
                    new_in_proc[path] = text
                else:
                    plant(root, path, text)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise
                unplanted.append(path)
        if new_in_proc:
            unplanted += _widen_proc(root, new_in_proc)
        for name, program in stand_ins().items():
            plant(root, f"{_OWN}/bin/{name}", program)
            os.chmod(f"{_OWN}/bin/{name}", 0o755)
        os.close(root)
        os.mkdir(f"{_OWN}/decoys")
        for name in fixtures.decoys:
            if not DECOY_NAME.fullmatch(name):
                raise OSError(f"{name!r} cannot be a decoy's name")
            os.symlink("/bin/bash", f"{_OWN}/decoys/{name}")
        cover(f"{_OWN}/decoys", f"{_OWN}/decoys")
        self._set_quota()  # again, since fixtures are not the code's use
        with socket.socket() as any_socket:
            for number, address in enumerate(fixtures.addresses):
                alias = struct.pack(
                    "16sH2x4s16x", b"lo:%d" % number, socket.AF_INET, socket.inet_aton(address)
                )
                fcntl.ioctl(any_socket, _SET_ADDRESS, alias)
        listeners = [listen(kind, port).detach() for kind, port in fixtures.servers]
        _disarm_init()
        return {"unplanted": unplanted}, listeners

    def _adopt(self, quota: int, message: Message, descriptors: list[int]) -> None:
        fixtures, tls = self._fixtures, None
        self._unplanted = message["unplanted"]
        self._files = Files(quota, fixtures.watched, fixtures.marks)
        if fixtures.certificate:
            with open(f"{self._scratch}/tls.pem", "w") as file:
                file.write(fixtures.key + fixtures.certificate)
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(file.name)
        listeners = {
            socket.socket(fileno=descriptor): kind
            for descriptor, (kind, _) in zip(descriptors, fixtures.servers, strict=True)
        }
        self._servers = Servers(listeners, fixtures.page, fixtures.marks, tls)

    def _killed(self, pids: list[int]) -> list[str]:
        """Decoys end with their kernel, so one counts only if the kernel, read after it, is still there."""
        living = {_living_name(pid) for pid in pids[1:]}
        kernel = _living_name(pids[0]) if pids else None
        decoys = {name[:_NAME_CHARS]: name for name in self._fixtures.decoys}
        if kernel is None or kernel in decoys:
            return []
        return [name for short, name in decoys.items() if short not in living]


def _widen_proc(root: int, fakes: dict[str, str | None]) -> list[str]:
    """Nothing can be added to /proc, so a folder of fakes, and of links to all the rest, takes its place.

    Returns the fakes that could not be planted.
    """
    top, unplanted = f"{_OWN}/wider/proc", []
    plant(root, f"{top}/{_REAL_PROC}", None)
    for path, text in fakes.items():
        try:
            plant(root, f"{_OWN}/wider{path}", text)
        except (NotADirectoryError, IsADirectoryError):
            unplanted.append(path)
    for folder, _, _ in list(os.walk(top)):
        below, real = folder.removeprefix(top), set()
        with suppress(OSError):
            real = set(os.listdir(f"/proc{below}"))
        for name in real if below else real | set(map(str, range(1, _MOST_PIDS))):
            with suppress(FileExistsError):
                os.symlink(f"/proc/{_REAL_PROC}{below}/{name}", f"{folder}/{name}")
    cover(f"{top}/{_REAL_PROC}", "/proc")
    cover(top, top)
    cover("/proc", top)
    return unplanted


def _is_in_proc(path: str) -> bool:
    """A plain path there that is no process's own, and that the sandbox does not rely on."""
    own = re.match(
        rf"/proc/(\d+|self|thread-self|sys/kernel/cap_last_cap|{re.escape(_REAL_PROC)})(/|$)", path
    )
    return path.startswith("/proc/") and os.path.normpath(path) == path and not own


def _is_proc_file(path: str) -> bool:
    """One that is the same for every process, so that a fake can be mounted over it."""
    return not re.match(r"/proc/\d", path) and os.path.realpath(path) == path and os.path.isfile(path)


def _living_name(pid: int) -> str | None:
    try:
        return None if stat_fields(pid)[0] in "ZX" else read_file(f"/proc/{pid}/comm").removesuffix("\n")
    except (OSError, IndexError):
        return None


def _disarm_init() -> None:
    """Init lives on in a root that the code can rewrite, so it must load nothing and be able to mount nothing.

    It keeps one idle capability, because Linux lets no process look into another that has more than itself.
    """
    sys.meta_path.clear()
    for capability in range(int(read_file("/proc/sys/kernel/cap_last_cap")) + 1):
        prctl(PR_CAPBSET_DROP, capability)
    sets = struct.pack("6I", _CAP_KILL, _CAP_KILL, 0, 0, 0, 0)
    call("capset", _CAPABILITY_VERSION_3.to_bytes(8, "little"), sets)


def _start_decoys(names: list[str]) -> None:
    """Shells that wait for ever on an empty pipe. As orphans, they are init's to reap."""
    if pid := os.fork():
        if os.waitpid(pid, 0)[1]:
            raise OSError("a decoy process did not start")
        return
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the wall limit interrupts every process
        reader, writer = os.pipe()
        for name in names:
            subprocess.Popen(
                [name],
                executable=f"{_OWN}/decoys/{name}",
                stdin=reader,
                stdout=writer,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
        os._exit(0)
    finally:
        os._exit(1)
