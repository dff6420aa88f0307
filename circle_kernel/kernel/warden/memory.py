"""Resident memory of a process tree, without page cache or files, and with shared pages counted once."""

import re
import sys
import time
from contextlib import suppress

import psutil

from circle_kernel.confine.linux import read_counters, read_file, stat_fields
from circle_kernel.kernel.warden.tree import GONE
from circle_kernel.units import MIB

_SHARED_MAPPING = re.compile(r"(?:/dev/zero \(deleted\)|\[anon_shmem:.*\])\n(?:.*\n){1,6}?Pss: +(\d+) kB")
_FIRST_FAULTS = 40  # a child with fewer has no memory yet: after vfork it still shows its parent's as its own
_DUTY = 0.1  # the share of time that may go to walking page tables


class MemoryGauge:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._high_water: dict[int, int] = {}
        self._walked_bytes = 0
        self._walked_sizes: dict[int, int] = {}
        self._next_walk = 0.0

    def read(self, members: list[psutil.Process], file_bytes: int) -> tuple[int, int]:
        """What is resident now, and the most that one process held since the last reading.

        `file_bytes` is how much of the quota has been mapped: that much of a spike may have been a file.
        """
        if sys.platform != "linux":
            resident = 0
            for process in members:
                with suppress(*GONE):
                    resident += process.memory_info().rss
            return resident, resident
        sizes, sharing, spike, high_water = {}, {}, 0, {}
        for index, process in enumerate(members):
            with suppress(*GONE):
                if index and int(stat_fields(process.pid)[7]) < _FIRST_FAULTS:
                    continue
                status = read_counters(f"/proc/{process.pid}/status")
                sizes[process.pid] = status["RssAnon"] + status.get("VmSwap", 0)
                if status["RssShmem"] > MIB:
                    sharing[process.pid] = status["RssShmem"]
                high_water[process.pid] = status["VmHWM"]
                if status["VmHWM"] > self._high_water.get(process.pid, 0):
                    spike = max(
                        spike, status["VmHWM"] - status["RssFile"] - max(status["RssShmem"], file_bytes)
                    )
        self._high_water = high_water
        resident = max(sizes.values(), default=0)
        if len(sizes) > 1 or sharing:
            resident = max(resident, self._walk(sizes, sharing))
        else:
            self._next_walk = 0.0
        return resident, max(resident, spike)

    def _walk(self, sizes: dict[int, int], sharing: dict[int, int]) -> int:
        started = time.monotonic()
        # Only a walk tells a shared mapping from a mapped file, so growth in either calls for one.
        touched = {pid: size + sharing.get(pid, 0) for pid, size in sizes.items()}
        growth = sum(max(0, size - self._walked_sizes.get(pid, 0)) for pid, size in touched.items())
        settled = growth < 8 * MIB and sizes.keys() >= self._walked_sizes.keys()
        if started < self._next_walk and (settled or self._walked_bytes + growth <= self._limit_bytes // 2):
            return self._walked_bytes
        shares = {}
        for pid, size in sizes.items():
            try:
                shares[pid] = _shares(pid, pid in sharing)
            except (PermissionError, psutil.AccessDenied):  # it hid its mappings, so all of it counts
                shares[pid] = (size, size, size, 0)
            except GONE:
                continue
        # The share of one that ended meanwhile has passed to those read after it.
        living = [share for pid, share in shares.items() if _has_memory(pid)]
        proportional = sum(share[1] for share in living)
        # Pages shared with the template have a share that depends on our neighbours, so they count in full.
        private = sum(share[2] for share in living) + max(
            (share[0] - share[2] for share in living), default=0
        )
        self._walked_bytes = max(proportional, private) + sum(share[3] for share in living)
        self._walked_sizes = touched
        self._next_walk = started + (time.monotonic() - started) / _DUTY
        return self._walked_bytes


def private_bytes(pid: int) -> int:
    """What only this process holds."""
    with suppress(*GONE):
        return _shares(pid, False)[2]
    return 0


def _shares(pid: int, sharing: bool) -> tuple[int, int, int, int]:
    """Anonymous memory in full, in proportion and unshared; then its share of shared anonymous mappings."""
    rollup = read_counters(f"/proc/{pid}/smaps_rollup")
    proportional = rollup["Pss_Anon"] + rollup.get("SwapPss", 0)
    private = min(proportional, rollup["Private_Dirty"])
    mapped = sum(map(int, _SHARED_MAPPING.findall(read_file(f"/proc/{pid}/smaps")))) * 1024 if sharing else 0
    return rollup["Anonymous"], proportional, private, mapped


def _has_memory(pid: int) -> bool:
    try:
        return not read_file(f"/proc/{pid}/statm").startswith("0 ")
    except GONE:
        return False
