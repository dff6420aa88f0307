"""The profile's machine, as code inside the namespaces reads it from /proc, /sys and /etc."""

import os

from circle_kernel.confine.linux import read_file
from circle_kernel.records import Profile

USER, UID, HOME, HOST_NAME = "sandbox", 1000, "/home/sandbox", "sandbox"


def shown_memory_bytes(profile: Profile) -> int:
    return profile.shown_memory_bytes or profile.memory_bytes


def fixed_files(profile: Profile) -> dict[str, str]:
    count, memory_bytes = profile.shown_cores or profile.cores, shown_memory_bytes(profile)
    cores = f"0-{count - 1}\n" if count > 1 else "0\n"
    first = read_file("/proc/cpuinfo").partition("\n\n")[0].splitlines()[1:]
    shared = [line for line in first if not line.startswith(("siblings", "cpu cores", "core id"))]
    cpuinfo = "".join(
        "\n".join([f"processor\t: {core}", *shared, f"core id\t\t: {core}", f"cpu cores\t: {count}\n\n"])
        for core in range(count)
    )
    return {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\n{USER}:x:{UID}:{UID}::{HOME}:/bin/sh\n",
        "/etc/group": f"root:x:0:\n{USER}:x:{UID}:\n",
        "/etc/hosts": f"127.0.0.1 localhost {HOST_NAME}\n",
        "/proc/cpuinfo": cpuinfo,
        "/sys/devices/system/cpu/online": cores,
        "/sys/devices/system/cpu/possible": cores,
        "/sys/fs/cgroup/memory.max": f"{memory_bytes}\n",
        "/sys/fs/cgroup/cpu.max": f"{count * 100000} 100000\n",
    }


class LiveFiles:
    """/proc/meminfo and /proc/stat, which follow the trial's use. Fixed widths let a reader see no half."""

    def __init__(self, profile: Profile, folder: str) -> None:
        self._profile = profile
        self._boot = next(line for line in read_file("/proc/stat").splitlines() if line.startswith("btime"))
        self.paths = {f"/proc/{name}": f"{folder}/{name}" for name in ("meminfo", "stat")}
        self._meminfo, self._stat = (os.open(path, os.O_WRONLY | os.O_CREAT) for path in self.paths.values())
        for descriptor in (self._meminfo, self._stat):
            os.fchmod(descriptor, 0o644)
        self._idle_s, self._memory_bytes = 0.0, -1
        self.update(0, 0, 0)

    def update(self, memory_bytes: int, cpu_s: float, wall_s: float) -> None:
        if memory_bytes != self._memory_bytes:
            self._show_memory(memory_bytes)
        self._show_cpu(cpu_s, wall_s)

    def _show_memory(self, memory_bytes: int) -> None:
        total, self._memory_bytes = shown_memory_bytes(self._profile), memory_bytes
        free = max(1024, total - memory_bytes)  # psutil distrusts a zero, and would estimate its own figure
        sizes = {"MemTotal": total, "MemFree": free, "MemAvailable": free, "Active": total - free}
        unused = ("Buffers", "Cached", "Inactive", "SwapTotal", "SwapFree", "Shmem", "Slab", "SReclaimable")
        lines = (
            f"{name + ':':<14}{size // 1024:>12} kB\n"
            for name, size in (sizes | dict.fromkeys(unused, 0)).items()
        )
        os.pwrite(self._meminfo, "".join(lines).encode(), 0)

    def _show_cpu(self, cpu_s: float, wall_s: float) -> None:
        cores = self._profile.shown_cores or self._profile.cores
        self._idle_s = max(self._idle_s, wall_s * cores - cpu_s)
        shares = {"cpu ": 100} | {f"cpu{core}": 100 / cores for core in range(cores)}
        lines = (
            f"{name} {cpu_s * ticks:>12.0f} 0 0 {self._idle_s * ticks:>12.0f} 0 0 0 0 0 0\n"
            for name, ticks in shares.items()
        )
        os.pwrite(self._stat, f"{''.join(lines)}intr 0\nctxt 0\n{self._boot}\nsoftirq 0\n".encode(), 0)
