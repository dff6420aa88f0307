"""Linux's system call numbers, as (x86-64, 64-bit Arm). None where an architecture lacks the call."""

# fmt: off
NUMBERS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63), "open": (2, None), "mmap": (9, 222), "ioctl": (16, 29), "mremap": (25, 216), "shmget": (29, 194),
    "shmat": (30, 196), "shmctl": (31, 195), "socket": (41, 198), "connect": (42, 203),
    "socketpair": (53, 199), "clone": (56, 220), "kill": (62, 129), "semget": (64, 190), "semop": (65, 193),
    "semctl": (66, 191), "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "fcntl": (72, 25), "truncate": (76, 45), "chmod": (90, None), "fchmod": (91, 52), "chown": (92, None),
    "fchown": (93, 55), "lchown": (94, None), "ptrace": (101, 117), "syslog": (103, 116),
    "rt_sigqueueinfo": (129, 138), "utime": (132, None), "setpriority": (141, 140),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "pivot_root": (155, 41),
    "mount": (165, 40), "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "tkill": (200, 130),
    "sched_setaffinity": (203, 122), "semtimedop": (220, 192), "tgkill": (234, 131), "utimes": (235, None),
    "mq_open": (240, 180), "mq_unlink": (241, 181), "add_key": (248, 217), "request_key": (249, 218),
    "keyctl": (250, 219), "ioprio_set": (251, 30), "openat": (257, 56), "fchownat": (260, 54),
    "futimesat": (261, None), "fchmodat": (268, 53), "unshare": (272, 97), "utimensat": (280, 88),
    "fallocate": (285, 47), "rt_tgsigqueueinfo": (297, 240), "perf_event_open": (298, 241),
    "prlimit64": (302, 261), "setns": (308, 268), "sched_setattr": (314, 274), "seccomp": (317, 277),
    "memfd_create": (319, 279), "bpf": (321, 280), "userfaultfd": (323, 282),
    "pidfd_send_signal": (424, 424), "io_uring_setup": (425, 425), "clone3": (435, 435),
    "openat2": (437, 437), "memfd_secret": (447, 447), "fchmodat2": (452, 452), "setxattrat": (463, 463),
    "removexattrat": (466, 466), "file_setattr": (469, 469), "ftruncate": (77, 46), "exit_group": (231, 94),
    "mkdir": (83, None), "mkdirat": (258, 34), "nanosleep": (35, 101), "clock_nanosleep": (230, 115),
    "pause": (34, None), "futex": (202, 98), "select": (23, None), "pselect6": (270, 72), "poll": (7, None),
    "ppoll": (271, 73), "epoll_wait": (232, None), "epoll_pwait": (281, 22), "rt_sigtimedwait": (128, 137),
    "restart_syscall": (219, 128),
}
# fmt: on

# For each machine: its column above, and the AUDIT_ARCH value that seccomp reports.
ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
