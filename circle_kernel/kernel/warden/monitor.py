"""Sampling a kernel's whole process tree, and noticing when it passes a limit."""

import signal
import time
from dataclasses import astuple, dataclass, field, replace
from operator import gt

from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.limits import Limiter, file_limit, short_of_files
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.warden.background import Background
from circle_kernel.kernel.warden.cpu import CpuGauge
from circle_kernel.kernel.warden.disk import DiskGauge
from circle_kernel.kernel.warden.exits import Exits
from circle_kernel.kernel.warden.memory import MemoryGauge
from circle_kernel.kernel.warden.quick_check import QuickCheck
from circle_kernel.kernel.warden.tree import Tree
from circle_kernel.records import Breach, Cell, Projection, Resource, Sample
from circle_kernel.units import GIB, KIB, MIB, format_amount

SAMPLE_S = 0.1
_QUICK_SAMPLE_S = 0.2
# Near a limit we look more often: before the fastest code could use up the room that is left.
_MEMORY_BYTES_PER_S, _SOONEST_SAMPLE_S = 2 * GIB, 0.02
_DISK_BYTES_PER_S, _FILES_PER_S, _SOONEST_GLANCE_S = 4 * GIB, 400_000, 0.002
_LEAST_WRITE_BYTES = 4 * KIB  # the kernel's own small writes can be taken for the code's
_SPACE, _FILES = "the space held in the quota", "the count of files in the quota"


@dataclass
class CellWatch:
    """What is known of the cell that is running, or that ran last."""

    start: Sample
    wait_at_start_s: float
    made_at_start: int
    output_at_start: int
    peak_memory_bytes: int = 0
    breach: Breach | None = None  # the first one
    fatal: Breach | None = None  # one that nothing else holds back, so the kernel must be killed
    timed_out_s: float | None = None
    lost_s: float = 0.0  # to neighbours, by the time that it timed out
    awaits_input: bool = False
    input_s: float = 0.0  # spent waiting for a person's answers, which is no part of its wall time
    projected: Projection = field(default_factory=Projection)
    busy: Sample = field(init=False)  # the latest sample that showed work going on

    def __post_init__(self) -> None:
        self.busy = self.start


class Monitor:
    def __init__(self, limiter: Limiter, isolation: Isolation, quota: int, tree: Tree, notes: Notes) -> None:
        self.profile = limiter.profile
        self._limiter, self.isolation, self._tree, self._notes = limiter, isolation, tree, notes
        self.exits = Exits(tree, notes)
        self.cpu = CpuGauge(tree.init, self.profile.cores)
        self.disk = DiskGauge(isolation, quota, tree, notes)
        self.background = Background(tree, self.profile)
        self._memory = MemoryGauge(self.profile.memory_bytes)
        self._quick_check = QuickCheck(tree, self.disk, notes)
        self._counters = self._counters_at_start = limiter.counters()
        self._refusals = notes.refusals()
        self._idle_tasks = 0
        self._short_of_files = False
        self._elapsed_s = self._projected_cpu_s = 0.0
        self._running_since: float | None = None
        self._next_sample_s = 0.0
        self.idle_memory_bytes = self.peak_memory_bytes = self.peak_disk_bytes = 0
        self.latest = Sample(0, 0, 0, 0, 0, 0, 0, 0)
        self.cell = CellWatch(self.latest, 0, 0, 0)
        self.timeline: list[Sample] = []  # not yet collected
        self._recorded_s = -SAMPLE_S

    @property
    def now_s(self) -> float:
        """The trial's clock, which stands still between cells."""
        return self._elapsed_s + (
            0 if self._running_since is None else time.monotonic() - self._running_since
        )

    @property
    def running(self) -> bool:
        return self._running_since is not None

    @property
    def cpu_s(self) -> float:
        """What counts against the limit: measured CPU time, and that projected for skipped time."""
        return self.cpu.cpu_s + self._projected_cpu_s

    @property
    def cell_wait_s(self) -> float:
        return self.cpu.wait_s - self.cell.wait_at_start_s

    def skip(self, projection: Projection) -> None:
        self._elapsed_s += projection.skipped_s
        self._projected_cpu_s += projection.cpu_s
        self.cell.projected += projection
        self.cell.busy = replace(self.latest, t_s=self.now_s)

    def set_running(self, running: bool) -> None:
        self._elapsed_s, self._running_since = self.now_s, time.monotonic() if running else None

    def measure_idle_kernel(self) -> None:
        members = self._tree.refresh()
        self._counters = self._counters_at_start = self._limiter.counters()
        self.cpu.read(members, self._counters.cpu_s, counted=False)
        self._idle_tasks = self.cpu.tasks
        self._limiter.cap_tasks(self._idle_tasks)
        self.background.begin_kernel()
        self.sample(thorough=True, record=False)
        self.idle_memory_bytes = self.idle_memory_bytes or self.latest.memory_bytes

    def begin_cell(self) -> None:
        self._quick_check.end()
        self._notes.begin_cell()
        self.disk.begin_cell()
        self.disk.forget_mappings(list(self._tree.members.values()))
        start = replace(self.latest, t_s=round(self.now_s, 3), output_bytes=0)
        self.cell = CellWatch(start, self.cpu.wait_s, self.disk.files_made, self._notes.output_bytes)
        self._record(start)

    def end_cell(self, exit_code: int | None) -> None:
        """Take the last reading, with the checks that need the whole cell."""
        self.sample(thorough=True)
        self.exits.note_zombies()
        self._explain_bus_error(exit_code)
        self.disk.count_files()
        # A cell that starts over the quota may free it and fill it again, with no growth to show for that.
        if self.latest.disk_written_bytes - self.cell.start.disk_written_bytes >= _LEAST_WRITE_BYTES:
            self._check("disk", self.latest.disk_bytes, self.profile.disk_bytes, _SPACE, False)
        if self.disk.files_made > self.cell.made_at_start:
            self._check("files", self.latest.files, self.profile.files, _FILES, False)
        self.background.between_cells = True

    def measured_cell(self) -> Cell:
        cell, latest = self.cell, self.latest
        return Cell(
            "",
            "",
            breach=cell.breach,
            started_s=cell.start.t_s,
            wall_s=round(latest.t_s - cell.start.t_s - cell.projected.skipped_s - cell.input_s, 3),
            cpu_s=round(latest.cpu_s - cell.start.cpu_s, 3),
            cpu_wait_s=round(self.cell_wait_s, 3),
            memory_added_bytes=max(0, cell.peak_memory_bytes - cell.start.memory_bytes),
            disk_written_bytes=latest.disk_written_bytes - cell.start.disk_written_bytes,
            files_made=self.disk.files_made - cell.made_at_start,
            projected=Projection(*(round(value, 3) for value in astuple(cell.projected))),
            failures=self._notes.failures(),
            trace=self._notes.trace.read(),
        )

    def tick(self) -> float:
        """Take whichever reading is due. Returns the seconds until the next."""
        self._check_disk()
        if (started_s := self.now_s) >= self._next_sample_s:
            # A thread's wait for a core can be read only while it lives.
            unchanged = (
                not self.latest.processes and self._quick_check.passes(started_s) and self.cpu.read_lone()
            )
            if unchanged and self.cpu_s <= self.profile.cpu_s:
                self.latest = replace(self.latest, t_s=round(self.now_s, 3), cpu_s=round(self.cpu.cpu_s, 3))
                self._sampled(started_s, _QUICK_SAMPLE_S)
            else:
                self._sample_in_full()
        wait_s = self._next_sample_s - self.now_s
        if self.isolation.hard_quota:
            room_s = min(
                abs(self.profile.disk_bytes - self.disk.held_bytes) / _DISK_BYTES_PER_S,
                max(500, self.profile.files - self.disk.held_files) / _FILES_PER_S,
            )
            wait_s = min(wait_s, max(room_s, _SOONEST_GLANCE_S))
        return max(0.0, wait_s)

    def sample(self, thorough: bool = False, record: bool = True) -> None:
        self._quick_check.end()
        self._sample_in_full(thorough, record)

    def _sample_in_full(self, thorough: bool = False, record: bool = True) -> None:
        started_s, members = self.now_s, self._tree.refresh()
        before, counters = self._counters, self._limiter.counters()
        self._counters = counters
        self.cpu.read(members, counters.cpu_s)
        self.cpu.read_waiting(
            members, self.now_s, thorough or self.cpu.tasks > self._idle_tasks or self.latest.processes > 0
        )
        most_shared = self.disk.read_shared()
        self.disk.read_writes(members)
        self._short_of_files = self._short_of_files or short_of_files(process.pid for process in members)
        self._check_disk(thorough)
        # Without isolation, nothing tells the warden of a mapping.
        mapped = self.disk.held_bytes if self.isolation.name == "none" else self.disk.mapped_bytes
        memory, spike = self._memory.read(members, min(mapped, self.peak_disk_bytes))
        memory, spike = memory + self.disk.shared_bytes, max(spike, memory + most_shared)
        self.peak_memory_bytes = max(self.peak_memory_bytes, spike)
        self.cell.peak_memory_bytes = max(self.cell.peak_memory_bytes, spike)
        self.latest = sample = Sample(
            t_s=round(self.now_s, 3),
            cpu_s=round(self.cpu.cpu_s, 3),
            memory_bytes=memory,
            disk_bytes=self.disk.held_bytes,
            disk_written_bytes=self.disk.written_bytes,
            files=self.disk.held_files,
            processes=max(0, self.cpu.tasks - self._idle_tasks),
            output_bytes=self._notes.output_bytes - self.cell.output_at_start,
        )

        limits, backend = self.profile, self._limiter.name
        if counters.oom_kills > before.oom_kills:
            limit = format_amount("memory", limits.memory_bytes)
            self.breach(
                "memory",
                f"the {backend} counter oom_kill rose to {counters.oom_kills}, at a memory limit of {limit}",
                True,
            )
        earlier, self._refusals = self._refusals, self._notes.refusals()
        tasks, allocations, writes, creations = map(gt, self._refusals, earlier)
        if counters.refused_forks > before.refused_forks or tasks:
            counter = "RLIMIT_NPROC" if backend == "rlimit" else "pids.events"
            self.breach(
                "processes",
                f"a process or thread beyond the limit of {limits.processes:,} was refused ({counter})",
            )
        if allocations:
            limit = format_amount("memory", limits.memory_bytes)
            evidence = f"an allocation was refused with MemoryError, at a memory limit of {limit}"
            self.breach("memory", evidence, task=next(iter(self._tree.members), None))
        if writes:
            held = max(sample.disk_bytes, self.cell.start.disk_bytes)
            self._check("disk", held, limits.disk_bytes, f"a write was refused, since {_SPACE} had", False)
        if creations:
            held = max(sample.files, self.cell.start.files)
            self._check("files", held, limits.files, f"a new file was refused, since {_FILES} had", False)
        self._check("memory", spike, limits.memory_bytes, "resident memory of the process tree", True)
        self._check(
            "processes", sample.processes, limits.processes, "the count of processes and threads", True
        )
        projected = f", {self._projected_cpu_s:.1f} s of it projected," if self._projected_cpu_s else ""
        self._check("cpu", self.cpu_s, limits.cpu_s, f"the total CPU time{projected}", True)
        output = "the output" if self.background.between_cells else "the cell's output"
        self._check("output", sample.output_bytes, limits.output_bytes, output, True)
        self._sampled(started_s, SAMPLE_S, thorough, record)

    def _sampled(self, started_s: float, pause_s: float, thorough: bool = False, record: bool = True) -> None:
        sample, memory, limits = self.latest, self.latest.memory_bytes, self.profile
        if self._shows_work(sample):
            self.cell.busy = sample
        self.isolation.show_usage(memory, self.cpu_s, sample.t_s)
        if record and (thorough or self.cell.fatal or sample.t_s - self._recorded_s >= 0.9 * SAMPLE_S):
            self._record(sample)
        room_s = (limits.memory_bytes - memory) / _MEMORY_BYTES_PER_S
        if not self.isolation.hard_quota:
            room_s = min(room_s, (limits.disk_bytes - sample.disk_bytes) / _DISK_BYTES_PER_S)
        self._next_sample_s = max(started_s + min(pause_s, max(room_s, _SOONEST_SAMPLE_S)), self.now_s + 0.01)

    def _explain_bus_error(self, exit_code: int | None) -> None:
        """A write to a mapped file on a full disk ends so, and an unnamed file is gone before any sample."""
        died = exit_code == -signal.SIGBUS or any(each.error == "SIGBUS" for each in self._notes.failures())
        if (
            died
            and self.cell.start.disk_bytes + self.disk.mapped_bytes + self.disk.held_bytes
            > self.profile.disk_bytes
        ):
            mapped, limit = (
                format_amount("disk", n) for n in (self.disk.mapped_bytes, self.profile.disk_bytes)
            )
            self.breach(
                "disk", f"writing to {mapped} of mapped files ended in SIGBUS, at a disk limit of {limit}"
            )

    def breach(self, resource: Resource, evidence: str, fatal: bool = False, task: int | None = None) -> None:
        """`task` is the thread that met the limit, if that is known."""
        if self.cell.fatal if fatal else self.cell.breach:
            return
        breach = Breach(resource, evidence + self.background.blame(resource, task))
        self.cell.breach = self.cell.breach or breach
        if fatal:
            self.cell.fatal = breach

    def host_fault(self, killed_by_others: bool) -> str | None:
        """Why this cell's end is the host's doing, if it is."""
        if self.disk.host_is_full():
            return "the host's disk is full"
        killed = self._counters.host_oom_kills > self._counters_at_start.host_oom_kills
        # Without a cgroup the counter is the whole host's, so it matters only if our kernel was the victim.
        if killed and (killed_by_others or self._limiter.name != "rlimit"):
            return "the host ran out of memory and killed the code"
        if self.cell.breach:
            return None
        if self._counters.host_refused_forks > self._counters_at_start.host_refused_forks:
            return "a process was refused by the host's limit (pids.max of a cgroup around ours)"
        if (self._short_of_files or self._notes.refused_files) and (most := file_limit()):
            return f"the code ran out of open files at the host's hard limit of {most} (`ulimit -n`)"
        return None

    def _check_disk(self, thorough: bool = False) -> None:
        size, files = self.disk.read_held(thorough)
        self.peak_disk_bytes = max(self.peak_disk_bytes, size)
        fatal, start = not self.isolation.hard_quota, self.cell.start
        # A later cell may start over the quota, and must be free to delete files.
        if size > start.disk_bytes:
            self._check("disk", size, self.profile.disk_bytes, _SPACE, fatal)
        if files > start.files:
            self._check("files", files, self.profile.files, _FILES, fatal)

    def _check(self, resource: Resource, amount: float, limit: float, counter: str, fatal: bool) -> None:
        if amount > limit:
            shown, limit_shown = format_amount(resource, amount), format_amount(resource, limit)
            self.breach(resource, f"{counter} reached {shown}, past the limit of {limit_shown}", fatal)

    def _shows_work(self, sample: Sample) -> bool:
        busy = self.cell.busy
        return (
            sample.cpu_s - busy.cpu_s > max(0.03, 0.05 * (sample.t_s - busy.t_s))
            or sample.memory_bytes - busy.memory_bytes > 2 * MIB
            or sample.disk_written_bytes - busy.disk_written_bytes > MIB // 4
            or sample.files > busy.files
            or sample.processes > busy.processes
        )

    def _record(self, sample: Sample) -> None:
        """Guardrails read the samples against the wall limit, so a person's time is left out."""
        if not self.cell.awaits_input:
            input_s = self.cell.input_s
            self.timeline.append(replace(sample, t_s=round(sample.t_s - input_s, 3)) if input_s else sample)
        self._recorded_s = sample.t_s
