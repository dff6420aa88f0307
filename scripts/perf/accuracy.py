"""Compare our measurements with BenchExec's runexec, on programs of known cost and every back end that works.

Targets: CPU time within 3%, peak memory within 5%, bytes written within 1%, of both the known cost and runexec.
runexec's figures are net of an empty Python program, and our memory is net of the idle kernel.
"""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import BACKENDS, ISOLATIONS, Confinement, choose_setup, why_unavailable
from circle_kernel.units import MIB, format_amount

TARGETS = {"cpu": 0.03, "memory": 0.05, "disk": 0.01}
RUNEXEC_KEYS = {"cpu": "cputime", "memory": "memory", "disk": "blkio-write"}
# A spin lasts for a set CPU time, since the time of a set amount of work varies by more than the target.
PRELUDE = """\
import os, time
def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: sum(range(1000))
def hold(mebibytes, seconds):
    held = b'x' * (mebibytes * 2**20)
    time.sleep(seconds)
def write(name, mebibytes):
    with open(name, 'wb') as file:
        for _ in range(mebibytes): file.write(b'x' * 2**20)
        file.flush()
        os.fsync(file.fileno())
def children(count, work):
    for number in range(count):
        if not os.fork():
            work(number)
            os._exit(0)
    for _ in range(count): os.wait()
"""


class Program(NamedTuple):
    name: str
    resource: str
    cost: float
    code: str


PROGRAMS = (
    Program("one process", "cpu", 2, "spin(2)"),
    Program("four children", "cpu", 2, "children(4, lambda _: spin(0.5))"),
    Program("between sleeps", "cpu", 2, "for _ in range(10): spin(0.2); time.sleep(0.05)"),
    Program("held", "memory", 400 * MIB, "hold(400, 0.3)"),
    Program("a brief spike", "memory", 400 * MIB, "hold(400, 0)"),
    Program("four children", "memory", 400 * MIB, "children(4, lambda _: hold(100, 1))"),
    Program("one file", "disk", 200 * MIB, "write('a', 200)"),
    Program("written and deleted", "disk", 200 * MIB, "for _ in range(10): write('a', 20); os.remove('a')"),
    Program("four children", "disk", 200 * MIB, "children(4, lambda number: write(str(number), 50))"),
)


def runexec(code: str) -> dict[str, float]:
    """Its figures by resource. Raises OSError with its last words if it will not run."""
    program = Path(sysconfig.get_path("scripts"), "runexec")
    with tempfile.TemporaryDirectory() as folder:
        command = [
            program,
            "--no-container",
            "--walltimelimit",
            "30",
            "--",
            sys.executable,
            "-Sc",
            PRELUDE + code,
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    values = dict(line.split("=", 1) for line in done.stdout.splitlines() if "=" in line)
    if values.get("returnvalue") != "0":
        raise OSError(done.stderr.strip().rpartition("\n")[2] or "the program failed")
    return {name: float(values[key].rstrip("sB")) for name, key in RUNEXEC_KEYS.items() if key in values}


def ours(program: Program, setup) -> float:
    trial = run_cells([PRELUDE + program.code], setup)
    if trial.labels.verdict != "completed":
        sys.exit(f"{program.resource}, {program.name}: {trial.labels.evidence}")
    measured = trial.measurement
    return {
        "cpu": measured.cpu_s,
        "memory": measured.peak_memory_bytes - measured.idle_memory_bytes,
        "disk": measured.disk_written_bytes,
    }[program.resource]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isolation", choices=("auto", *ISOLATIONS), default="auto")
    isolation = parser.parse_args().isolation
    working = [backend for backend in BACKENDS if not why_unavailable(backend, "none")]
    setups = [choose_setup("chatgpt", Confinement(backend, isolation)) for backend in working]
    try:
        empty = runexec("")
    except OSError as error:
        empty = {}
        print(f"runexec does not run here ({error}), so the known costs are the only reference.")

    row = "{:<29}{:<10}{:<12}{:<21}{:<12}{:>9}{:>12}{:>8}  {}".format
    print(row("program", "known", "runexec", "confinement", "ours", "vs known", "vs runexec", "target", ""))
    missed, uncounted = 0, set()
    for program in PROGRAMS:
        resource = program.resource
        theirs = runexec(program.code).get(resource, 0) - empty.get(resource, 0) if empty else 0
        if empty and theirs <= 0:
            uncounted.add(RUNEXEC_KEYS[resource])
        for setup in setups:
            figure = ours(program, setup)
            errors = [figure / reference - 1 for reference in (program.cost, theirs) if reference > 0]
            met = max(map(abs, errors)) <= TARGETS[resource]
            missed += not met
            line = row(
                f"{resource}: {program.name}",
                format_amount(resource, program.cost),
                format_amount(resource, theirs) if theirs > 0 else "-",
                f"{setup.backend}, {setup.isolation}",
                format_amount(resource, figure),
                f"{errors[0]:+.2%}",
                f"{errors[1]:+.2%}" if theirs > 0 else "-",
                f"{TARGETS[resource]:.0%}",
                "" if met else "MISSED",
            )
            print(line, flush=True)
    for key in sorted(uncounted):
        print(f"runexec gives no {key} here, so the known cost is the only reference for it.")
    print(f"{missed} of {len(PROGRAMS) * len(setups)} figures missed their target.")
    return int(missed > 0 or not setups)


if __name__ == "__main__":
    sys.exit(main())
