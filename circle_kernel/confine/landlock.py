"""Isolation by Landlock and seccomp, for hosts that forbid user namespaces."""

import errno
import os
import socket
import struct

from circle_kernel.confine import folders, seccomp, terminals
from circle_kernel.confine.allowlist import DEVICES, readable_paths
from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.linux import call, drop_capabilities
from circle_kernel.confine.seccomp import NOTIFY, Question, Rule, Test, refuse
from circle_kernel.records import Profile

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICE, _TRUNCATE, _IOCTL_DEVICE = 1 << 6 | 1 << 11, 1 << 14, 1 << 15
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
# The version of Landlock that brought each thing.
_TRUNCATE_ABI, _SCOPE_ABI, _UNIX_SOCKET_ABI = 3, 6, 9
_UNINTERRUPTED_ABI = 2  # it came with the same Linux
_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 5: 16, _UNIX_SOCKET_ABI: 17}
_ALSO_READABLE = ("/proc", "/sys/devices/system/cpu", "/etc/passwd", "/etc/group", "/etc/localtime")
_METADATA = (
    "chown fchown lchown fchownat utime utimes futimesat utimensat "
    "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat file_setattr"
)
_ON_OTHERS = "ioprio_set shmat shmctl msgsnd msgrcv msgctl semop semtimedop semctl mq_unlink"
_SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # the ioctls behind chattr
# F_SETOWN, F_SETOWN_EX, FIOSETOWN and SIOCSPGRP, which have Linux send SIGIO to any process.
_SET_OWNER = (("fcntl", 8), ("fcntl", 15), ("ioctl", 0x8901), ("ioctl", 0x8902))


class Landlock(Isolation):
    name = "landlock"

    def __init__(self, profile: Profile, scratch: str) -> None:
        super().__init__(profile, scratch)
        self.shared = f"{scratch}/shared"
        os.mkdir(self.shared)
        self._terminals = terminals.Terminals()

    def enter(self, largest_allocation: int) -> int | None:
        abi = landlock_abi()
        drop_capabilities()
        self._restrict_paths(abi)
        # A call that a signal restarted would find its folder made.
        makes_folders = abi >= _UNINTERRUPTED_ABI
        rules = [*seccomp.common_rules(largest_allocation), *folders.RULES * makes_folders, *_rules(abi)]
        return seccomp.install(rules, uninterrupted=makes_folders)

    def is_asked(self, question: Question) -> bool:
        return question.name in (*folders.ACTED_ON, "utimensat") or self._terminals.is_asked(question)

    def decide(self, question: Question) -> int | None:
        """In the warden, which does for the code what Landlock cannot confine to the sandbox."""
        if question.name in folders.ACTED_ON:
            return folders.act(question, self.root)
        if question.name == "utimensat":
            return folders.find_touched(question)
        return self._terminals.decide(question)

    def _restrict_paths(self, abi: int) -> None:
        handled = (1 << max(count for since, count in _RIGHTS_BY_ABI.items() if since <= abi)) - 1
        scopes = 3 if abi >= _SCOPE_ABI else 0  # signals and abstract sockets stay inside
        attributes = struct.pack("3Q", handled, 0, scopes)
        ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0, label="Landlock")
        rights = dict.fromkeys((*readable_paths(), *_ALSO_READABLE), _EXECUTE | _READ_FILE | _READ_DIR)
        rights |= dict.fromkeys(DEVICES, _READ_FILE | _WRITE_FILE | _TRUNCATE)
        rights["/dev/tty"] |= _IOCTL_DEVICE
        rights |= dict.fromkeys((self.root, str(self.shared)), ~_MAKE_DEVICE)
        for path in filter(os.path.exists, rights):
            allowed = rights[path] & handled & (-1 if os.path.isdir(path) else _ON_FILES)
            descriptor = os.open(path, os.O_PATH)
            call(
                "syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0, label="Landlock"
            )
            os.close(descriptor)
        call("syscall", _RESTRICT_SELF, ruleset, 0, label="Landlock")
        os.close(ruleset)


def landlock_abi() -> int:
    return call("syscall", _CREATE_RULESET, None, 0, 1, label="Landlock")


def _rules(abi: int) -> list[Rule]:
    """What Landlock does not cover, at this version."""
    denied = refuse(errno.EPERM)
    rules = [
        Rule("socket", refuse(errno.ENETUNREACH), Test(0, "!=", socket.AF_UNIX)),
        *terminals.RULES,
        *(Rule(name, NOTIFY) for name in folders.MODE_ARGUMENT),
        Rule("utimensat", NOTIFY, Test(1, "!=", 0), Test(2, "==", 0)),  # by path, to the present
        # Landlock cannot confine these to a folder. They report success, so that cp and tar still work.
        *(Rule(name, refuse(0)) for name in _METADATA.split()),
        *(Rule("ioctl", denied, Test(1, "==", request)) for request in _SET_FILE_FLAGS),
        # Without a pid namespace these could act on any process of the same user.
        *(
            Rule(name, refuse(0), Test(0, "!=", 0))  # ZeroMQ aborts if this fails for its own threads
            for name in ("sched_setscheduler", "sched_setparam", "sched_setattr")
        ),
        Rule("prlimit64", denied, Test(0, "!=", 0)),
        Rule("setpriority", denied, Test(0, "!=", os.PRIO_PROCESS)),
        Rule("setpriority", denied, Test(1, "!=", 0)),
        *(Rule(name, denied) for name in _ON_OTHERS.split()),
    ]
    if abi < _TRUNCATE_ABI:
        rules.append(Rule("truncate", denied))
        for name, flags in (("open", 1), ("openat", 2)):  # O_RDONLY with O_TRUNC empties a file too
            rules.append(
                Rule(name, denied, Test(flags, "has", os.O_TRUNC), Test(flags, "lacks", os.O_ACCMODE))
            )
        rules.append(Rule("openat2", refuse(errno.ENOSYS)))
    if abi < _SCOPE_ABI:
        rules += [Rule(name, NOTIFY) for name in seccomp.SIGNAL_CALLS]
        rules += [Rule("pidfd_send_signal", refuse(errno.ENOSYS)), Rule("tkill", denied)]
        rules += [Rule(name, denied, Test(1, "==", request)) for name, request in _SET_OWNER]
    if abi < _UNIX_SOCKET_ABI:
        rules.append(Rule("connect", NOTIFY))
        # Datagram sockets send to any path without connecting. The bit covers SOCK_RAW, which is the same.
        rules += [Rule(name, denied, Test(1, "has", socket.SOCK_DGRAM)) for name in ("socket", "socketpair")]
    return rules
