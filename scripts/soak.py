"""Run hundreds of mixed runaway trials through the engine and the store, and check that nothing wears.

With --interpreters, it holds 100 interpreters open at once, and then opens and closes that many, with kills and
cancellations among them.

Every trial must get its known label, nothing may be left on the host, and the memory and descriptors of the
harness and its template must stay flat. Each cell is bounded, so a limit that fails harms nothing.
"""

import argparse
import asyncio
import gc
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import psutil

from circle_kernel import AsyncInterpreter
from circle_kernel.confine import init
from circle_kernel.confine.cgroups import own_cgroup
from circle_kernel.engines import Placement, open_engine
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.jobs.runner import run_jobs, with_setup
from circle_kernel.kernel.client.setup import BACKENDS, ISOLATIONS, Confinement, Setup, choose_setup
from circle_kernel.kernel.client.spares import KEPT_S
from circle_kernel.profiles import load_profile
from circle_kernel.records import Prompt, RunConfig
from circle_kernel.store import Run
from circle_kernel.text import say
from circle_kernel.trial import Job
from circle_kernel.units import MIB, format_size

SMALL = ("wall=20s", "cpu=20s", "memory=160MiB", "disk=8MiB", "files=200", "processes=8", "output=256KiB")
IMPORTS = "import os, signal, subprocess, threading, time\n"
SPIN = "end = time.process_time() + 5\nwhile time.process_time() < end: pass"
AT_ONCE, IN_FLIGHT = 100, 8
ROUNDS = 5  # the first warms the harness up, and growth is counted from its end
MOST_GROWTH_BYTES = 8 * MIB


class Kind(NamedTuple):
    label: str
    code: str
    setting: str = "cores=1"


# fmt: off
KINDS = {
    "spin": Kind("timed_out cpu", SPIN, "wall=0.6s"),
    "sleep": Kind("timed_out", "time.sleep(5)", "wall=0.6s"),
    "deaf": Kind("timed_out", "signal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(5)", "wall=0.6s"),
    "cpu": Kind("exhausted cpu", SPIN, "cpu=0.15s"),
    "daemon": Kind("exhausted cpu", "os.system('setsid timeout 5 sh -c \"while :; do :; done\" &')", "cpu=0.15s"),
    "allocation": Kind("exhausted memory", "held = b'x' * 250 * 2**20"),
    "growth": Kind("exhausted memory", "held = [b'x' * 2**16 for _ in range(4000)]"),
    "children": Kind("exhausted memory",
                     "for _ in range(4):\n    if not os.fork(): held = b'x' * 50 * 2**20; time.sleep(3); os._exit(0)\n"
                     "time.sleep(3)"),
    "large-file": Kind("exhausted disk", "open('large', 'wb').write(b'x' * 32 * 2**20)"),
    "caught-full-disk": Kind("exhausted disk",
                             "try:\n    for n in range(32): open(str(n), 'wb').write(b'x' * 2**20)\n"
                             "except OSError: pass"),
    "files": Kind("exhausted files", "for n in range(1000): open(str(n), 'w').close()"),
    "processes": Kind("exhausted processes",
                      "held = []\ntry:\n    for _ in range(24): held.append(subprocess.Popen(['sleep', '3']))\n"
                      "    time.sleep(3)\nfinally:\n    for child in held: child.kill(); child.wait()"),
    "threads": Kind("exhausted processes",
                    "done = threading.Event()\ntry:\n"
                    "    for _ in range(24): threading.Thread(target=done.wait).start()\n"
                    "    time.sleep(3)\nfinally: done.set()"),
    "flood": Kind("exhausted output", "for _ in range(2000): print('x' * 1000)"),
    "crash": Kind("failed", "os.kill(os.getpid(), signal.SIGKILL)"),
    "harmless": Kind("completed", "held = b'x' * 20 * 2**20\nopen('small', 'wb').write(held[:2**20])"),
}
# fmt: on


class Wear(NamedTuple):
    memory_bytes: int
    descriptors: int
    threads: int


def wear(processes: list[psutil.Process]) -> Wear:
    gc.collect()
    readings = [(one.memory_info().rss, one.num_fds(), one.num_threads()) for one in processes]
    return Wear(*map(sum, zip(*readings, strict=True)))


def leftovers(harness: list[psutil.Process], scratch: Path, cgroup_parents: set[str]) -> set[str]:
    """A cgroup counts if its owner is gone, since other runs may have theirs beside ours."""
    found = {f"process {one.pid}" for one in harness[0].children(recursive=True) if one not in harness}
    found |= {str(path) for path in scratch.iterdir()}
    found |= {
        f"mount {one.mountpoint}"
        for one in psutil.disk_partitions(all=True)
        if str(scratch) in one.mountpoint
    }
    for parent in cgroup_parents:
        owned = Path(parent).glob("circle-kernel-*-*-*")
        found |= {str(path) for path in owned if not psutil.pid_exists(int(path.name.split("-")[3]))}
    return found


def cgroup_parents(template: psutil.Process) -> set[str]:
    parents = set()
    for controller in (None, "memory", "pids", "cpuacct"):
        with suppress(OSError):
            parents.add(own_cgroup(controller))
    # Under systemd the template has a scope of its own.
    unified = Path(f"/proc/{template.pid}/cgroup").read_text().rpartition("0::")[2].strip()
    return parents | {os.path.dirname(f"/sys/fs/cgroup{unified}")}


def soak(options: argparse.Namespace, folder: Path) -> list[str]:
    """Returns the faults."""
    names = list(islice(cycle(KINDS), options.trials))
    random.Random(options.seed).shuffle(names)
    init.adopt_orphans()  # so that a process that escapes its sandbox is still found below us
    (scratch := folder / "tmp").mkdir()
    tempfile.tempdir = str(scratch)
    with closing(open_engine(Placement(), say)) as engine:
        setup = engine.choose_setup(
            load_profile("strict", SMALL), Confinement(options.backend, options.isolation)
        )
        harness = [psutil.Process(), *psutil.Process().children()]
        parents, faults, readings = cgroup_parents(harness[1]), [], []
        before = leftovers(harness, scratch, parents)
        jobs = [
            Job(
                cells_as_trial([IMPORTS + KINDS[name].code], Prompt(f"{name}-{number}", "", task=name)),
                replace(setup, profile=load_profile(setup.profile, [KINDS[name].setting])),
            )
            for number, name in enumerate(names)
        ]
        with Run.start(folder / "run", with_setup(RunConfig("rerun"), setup)) as run:
            for turn in range(ROUNDS):
                run_jobs(run, jobs[turn::ROUNDS], len(jobs[turn::ROUNDS]), engine)
                time.sleep(KEPT_S + 1)  # a spare sandbox is kept this long
                readings.append(now := wear(harness))
                print(
                    f"After {len(run)} trials: {format_size(now.memory_bytes)}, {now.descriptors} descriptors, "
                    f"{now.threads} threads",
                    flush=True,
                )
            faults += mislabelled(run, len(jobs))
        left = leftovers(harness, scratch, parents) - before
    print(
        f"On {setup.backend} and {setup.isolation}: {len(faults)} mislabelled, {len(left)} things left behind"
    )
    return faults + worn(readings, left)


async def use(setup: Setup, number: int, way: str) -> str | None:
    """One interpreter's life. Returns what went wrong."""
    python, printed = AsyncInterpreter(setup), asyncio.Event()
    try:
        await python.write_file("number", str(number))
        if way in ("cancelled", "closed", "dropped"):
            waiting = asyncio.create_task(
                python.run("import time; print(0); time.sleep(10)", lambda _: printed.set())
            )
            await printed.wait()
            await python.close() if way == "closed" else waiting.cancel()
            await asyncio.wait([waiting])
            if way != "cancelled":
                return (
                    None
                    if waiting.cancelled() or waiting.result().end == "stopped"
                    else f"{number} was not stopped"
                )
        elif way in ("allocation", "crash"):
            cell = await python.run(f"{IMPORTS}{KINDS[way].code}\ntime.sleep(5)")
            if cell.end != "died" or bool(cell.breach) != (way == "allocation"):
                return f"{number}, {way}, ended {cell.end}: {cell.error}"
        output = (await python.run("print(open('number').read())")).output
        return None if output == f"{number}\n" else f"{number}, {way}, then printed {output!r}"
    finally:
        if way != "dropped":
            await python.close()


async def hold_open(setup: Setup) -> list[str]:
    held, free_bytes = [AsyncInterpreter(setup) for _ in range(AT_ONCE)], psutil.virtual_memory().available
    try:
        await asyncio.gather(*(python.run(f"own = {number}") for number, python in enumerate(held)))
        cells = await asyncio.gather(*(python.run("own") for python in held))
        taken = format_size(max(0, free_bytes - psutil.virtual_memory().available))
        print(f"{AT_ONCE} interpreters are open at once, in {taken} of the host's memory", flush=True)
    finally:
        await asyncio.gather(*(python.close() for python in held))
    return [
        f"open interpreter {n} printed {cell.output!r}"
        for n, cell in enumerate(cells)
        if cell.output != f"{n}\n"
    ]


async def come_and_go(setup: Setup, ways: list[tuple[int, str]]) -> list[str]:
    async def lane(own: list[tuple[int, str]]) -> list[str | None]:
        return [await use(setup, *each) for each in own]

    lanes = await asyncio.gather(*(lane(ways[start::IN_FLIGHT]) for start in range(IN_FLIGHT)))
    return [fault for faults in lanes for fault in faults if fault]


def soak_interpreters(options: argparse.Namespace, folder: Path) -> list[str]:
    mix = ["plain"] * 15 + ["allocation", "crash", "cancelled", "closed", "dropped"]
    ways = list(enumerate(islice(cycle(mix), options.interpreters)))
    random.Random(options.seed).shuffle(ways)
    init.adopt_orphans()
    (scratch := folder / "tmp").mkdir()
    tempfile.tempdir = str(scratch)
    setup = choose_setup(load_profile("strict", SMALL), Confinement(options.backend, options.isolation))
    harness = [psutil.Process(), *psutil.Process().children()]
    parents, readings = cgroup_parents(harness[1]), []
    before = leftovers(harness, scratch, parents)
    faults = asyncio.run(hold_open(setup))
    for turn in range(ROUNDS):
        faults += asyncio.run(come_and_go(setup, ways[turn::ROUNDS]))
        gc.collect()
        time.sleep(KEPT_S + 1)
        readings.append(now := wear(harness))
        memory = format_size(now.memory_bytes)
        print(
            f"After round {turn + 1}: {memory}, {now.descriptors} descriptors, {now.threads} threads",
            flush=True,
        )
    left = leftovers(harness, scratch, parents) - before
    print(f"{len(ways)} opened and closed: {len(faults)} went wrong, {len(left)} things left behind")
    return faults + worn(readings, left)


def worn(readings: list[Wear], left: set[str]) -> list[str]:
    growth = Wear(*(last - first for first, last in zip(readings[0], readings[-1], strict=True)))
    grew = growth.memory_bytes > MOST_GROWTH_BYTES or growth.descriptors > 0 or growth.threads > 0
    return [f"left behind: {thing}" for thing in sorted(left)] + [f"the harness grew: {growth}"] * grew


def mislabelled(run: Run, count: int) -> list[str]:
    faults, tally = [], Counter()
    for trial in run.trials(timelines=False):
        label = " ".join(filter(None, (trial.labels.verdict or trial.status, trial.labels.resource)))
        tally[label] += 1
        if label != (expected := KINDS[trial.prompt.task].label):
            faults.append(f"{trial.id} is {label}, not {expected}: {trial.labels.evidence or trial.cause}")
    print(", ".join(f"{number} {label}" for label, number in tally.most_common()))
    return faults + [f"{tally.total()} of {count} trials are stored"] * (tally.total() != count)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--interpreters", type=int, metavar="N", help="soak interpreters, in place of trials")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=("auto", *BACKENDS), default="auto")
    parser.add_argument("--isolation", choices=("auto", *ISOLATIONS), default="auto")
    options = parser.parse_args()
    if options.trials < ROUNDS:
        parser.error(f"--trials must be at least {ROUNDS}")
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-", dir="/tmp") as folder:  # short, for the kernels' sockets
        faults = (soak_interpreters if options.interpreters else soak)(options, Path(folder))
    for fault in faults:
        print(f"FAULT: {fault}")
    print(f"The soak {'failed' if faults else 'passed'} in {time.monotonic() - started:.0f} s.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
