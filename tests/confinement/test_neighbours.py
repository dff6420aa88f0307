"""What else the host is doing never becomes a verdict."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace

import psutil
import pytest
from confined import confined, eventually, printed, run
from conformance_cells import SLOWDOWN, slowed, small_profile
from jupyter_core.utils import ensure_event_loop
from other_harness import child_cgroups, other_harness

from circle_kernel.admission import Admission, Caller, budget
from circle_kernel.confine.cores import CoreLease
from circle_kernel.confine.linux import read_file, write_file
from circle_kernel.errors import HarnessError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.kernel.warden.cpu import CpuGauge
from circle_kernel.trial import Events
from circle_kernel.units import MIB

COMPUTES = slowed("import time\nend = time.process_time() + {} * SLOW\nwhile time.process_time() < end: pass")


class Crowd(Events):
    """Three busy programs join the kernel on its core, for the first `attempts` runs of a cell."""

    def __init__(self, attempts):
        self.attempts, self.causes, self.programs = attempts, [], []

    def output(self, text):
        if text.startswith("core ") and len(self.causes) < self.attempts:
            for _ in range(3):
                self.programs.append(subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"]))
                os.sched_setaffinity(self.programs[-1].pid, [int(text.split()[1])])

    def restarted(self, cause):
        self.causes.append(cause)
        self.leave()

    def leave(self):
        while self.programs:
            self.programs[-1].kill()
            self.programs.pop().wait()


def crowded(attempts, cell, wall="0.6s"):
    crowd = Crowd(attempts)
    announce = "import os\nprint(f'core {min(os.sched_getaffinity(0))}', flush=True)\n"
    try:
        return run_cells([announce + cell], confined(f"wall={wall}"), events=crowd), crowd.causes
    finally:
        crowd.leave()


def test_a_starved_time_out_is_run_again_and_never_blamed_on_the_code():
    trial, causes = crowded(1, COMPUTES.format(0.45))
    assert trial.labels.verdict == "completed"
    assert causes and "kept the code from its core" in causes[0]


def test_code_that_times_out_with_its_time_given_back_stands():
    trial, causes = crowded(3, COMPUTES.format(30), "1.2s")  # on a busy host the crowd comes late
    assert (trial.labels.verdict, trial.labels.resource) == ("timed_out", "cpu")
    assert causes
    assert trial.measurement.cpu_wait_s > 0.2 * SLOWDOWN
    assert trial.measurement.cpu_s > 0.45 * SLOWDOWN


@pytest.mark.parametrize(("share", "least_s", "most_s"), [(1.0, 0, 0), (0.5, 0.09, 0.1)])
def test_an_ended_process_is_thought_to_have_waited_only_as_long_as_neighbours_made_the_others(
    monkeypatch, share, least_s, most_s
):
    ours, parent = psutil.Process(), psutil.Process().parent()
    gauge = CpuGauge(parent, cores=1)
    # In each second the processes wait for ten, mostly for each other, and have `share` of the core.
    for second in range(1, 6):
        monkeypatch.setattr(
            "circle_kernel.kernel.warden.cpu.read_file", lambda _, s=second: f"0 {s * 10**10}"
        )
        gauge.cpu_s += share
        gauge.read_waiting([ours, parent], second, thorough=True)
    before_s = gauge.wait_s
    assert before_s == 5 * (1 - share)
    gauge.cpu_s += 0.1
    gauge.read_waiting([], 6, thorough=True)
    assert least_s <= gauge.wait_s - before_s <= most_s


def test_leases_spread_over_the_cores(monkeypatch):
    # Numbers of its own, so that it shares no claim with the kernels of other tests.
    cores = [10**6 + 4 * os.getpid() + offset for offset in range(3)]
    monkeypatch.setattr("circle_kernel.confine.cores.host_cores", cores.copy)
    leases = [CoreLease(1) for _ in range(6)]
    for lease in leases:
        lease.take([])
    taken = [core for lease in leases for core in lease._claims]
    for lease in leases:
        lease.release()
    assert sorted(taken[:3]) == sorted(taken[3:]) == cores


@pytest.mark.parametrize("scarce", ["cores", "memory_bytes", "disk_bytes"])
def test_a_trial_waits_until_the_host_has_its_whole_budget(scarce):
    chosen, admission = Setup(small_profile(), "rlimit", "landlock"), Admission()
    need = budget(chosen)
    plenty = type(need)(*(10 * amount for amount in need))
    admission.capacity = plenty._replace(**{scarce: int(1.5 * getattr(need, scarce))})
    admission.compute("first", chosen)
    turns = []  # a waiting caller is asked at each turn whether it gives up
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(admission.compute, "second", chosen, Caller(lambda: turns.append(1)))
        try:
            assert eventually(lambda: len(turns) > 1 or second.done())
            assert not second.done()
        finally:
            admission.release("first")
        second.result(20 * SLOWDOWN)


@pytest.mark.slow
def test_32_kernels_start_at_once():
    chosen, together = confined(), threading.Barrier(32)

    def answer(number):
        together.wait(60 * SLOWDOWN)
        with Session(chosen) as session:
            return session.run(f"{number} * 2").output

    ensure_event_loop()  # threads that inherit our context, as anyio's do, must not share Jupyter's loop
    with ThreadPoolExecutor(32) as pool:
        answers = [pool.submit(copy_context().run, answer, number) for number in range(32)]
        assert [answer.result() for answer in answers] == [f"{2 * number}\n" for number in range(32)]


def test_a_full_host_disk_is_an_error():
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    chosen = confined("disk=256MiB", isolation="landlock", backend="rlimit")
    fill = "with open('big', 'wb') as f:\n    for _ in range({}): f.write(b'x' * 2**20)\n"
    tidy = "import os\ntry:\n    exec({!r})\nfinally:\n    os.remove('big')"
    reserve = "import os\nos.posix_fallocate(os.open('big', os.O_CREAT | os.O_RDWR), 0, 2**26)"
    with other_harness(disk_bytes=32 * MIB) as harness:
        assert harness.call(run, chosen, fill.format(4)).labels.verdict == "completed"
        for cell in (fill.format(64), tidy.format(fill.format(64)), reserve):
            with pytest.raises(HarnessError, match="the host's disk is full"):
                harness.call(run, chosen, cell)


def test_a_host_out_of_memory_is_an_error():
    roomy = confined("memory=2GiB")
    if roomy.backend == "rlimit":
        pytest.skip("a small host is made from a cgroup, and no cgroup back end works here")
    with child_cgroups(roomy.backend) as cgroups, other_harness(cgroups=cgroups) as harness:
        assert harness.call(printed, roomy, "6 * 7") == "42"
        used, *caps = {
            "cgroup2": ("memory.current", "memory.max"),
            "cgroup1": ("memory.usage_in_bytes", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"),
        }[roomy.backend]
        room = int(read_file(f"{cgroups[0]}/{used}")) + 100 * MIB
        for name, value in (*((cap, room) for cap in caps), ("memory.swap.max", 0)):
            with suppress(FileNotFoundError):
                write_file(f"{cgroups[0]}/{name}", value)
        for backend in (roomy.backend, "rlimit"):
            with pytest.raises(HarnessError, match="the host ran out of memory"):
                harness.call(run, replace(roomy, backend=backend), "x = b'x' * (600 * 2**20)")
