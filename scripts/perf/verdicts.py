"""`make perf-verdicts`: whether verdicts hold when repeated, and on a host that other programs keep busy."""

import os
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.setup import Confinement

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))

from jupyter_person import Person
from verdict_cells import CASES, LABELS, busy_host, run, run_case

RACY = ("mapped file fills the quota", "spike after a write", "shared memory given back", "pipes")
_SPIN = "while {}: pass"
# Each makes a load of about `{0}` seconds, in its own way.
_COMPUTING = {
    "CPU time": "t = time.process_time()\n" + _SPIN.format("time.process_time() - t < {0}"),
    "a deadline": "end = time.time() + {0}\n" + _SPIN.format("time.time() < end"),
    "a deadline in a thread": "def f():\n    t = time.monotonic()\n    "
    + _SPIN.format("time.monotonic() - t < {0}")
    + "\nthreading.Thread(target=f).start()",
    "a child's CPU time": "def f():\n    "
    + _SPIN.format("time.process_time() < {0}")
    + "\np = mp.Process(target=f); p.start(); p.join()",
    "an alarm": "def stop(*_): raise TimeoutError\nsignal.signal(signal.SIGALRM, stop); signal.setitimer(0, {0})\n"
    "try:\n    for _ in range(10**9): pass\nexcept TimeoutError: pass",
    "a shell's time-out": "os.system('timeout {0} sh -c \"while :; do :; done\"');",
    "CPU time with a safeguard": "t, end = time.process_time(), time.time() + 30\n"
    + _SPIN.format("time.process_time() - t < {0} and time.time() < end"),
}
_HOLDING = {
    "memory": ("100 MiB of memory", "x = b'x' * int({0} * 100 * 2**20); time.sleep(0.2)"),
    "disk": ("40 MiB of disk", "open('f', 'wb').write(bytes(int({0} * 40 * 2**20)));"),
    "files": ("1000 files", "for n in range(int({0} * 1000)): open(f'f{{n}}', 'w').close()"),
}


def near_their_demand() -> Iterator[tuple[str, str, str]]:
    for share in (0.5, 0.65, 0.9, 1.0):
        yield from ((f"{name}, {share}", "1 s", code.format(share)) for name, code in _COMPUTING.items())
        yield from ((f"{name}, {share}", ask, code.format(share)) for name, (ask, code) in _HOLDING.items())


def ending(demand: str | None, *cells: str) -> str:
    try:
        labels = run(cells, demand).labels
    except HarnessError:
        return "error"
    return " ".join(filter(None, (labels.verdict, labels.resource)))


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[NAME]...")
@click.option("--times", default=50, show_default=True)
def repeat(names: tuple[str, ...], times: int) -> None:
    """Run cells of tests/verdict_cells.py again and again: by default, those that race with the monitor."""
    right = True
    for name in names or RACY:
        want, *case = CASES[name]
        found = Counter(ending(*case) for _ in range(times))
        right &= found[want] == times
        click.echo(f"{name}: {dict(found)}")
    sys.exit(not right)


@main.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--times", default=20, show_default=True)
@click.option("--backend", default="auto", show_default=True)
def evidence(files: tuple[Path, ...], times: int, backend: str) -> None:
    """Run each case of these TOML files again and again: by default, of tests/labels/held_out_cells.toml."""
    wrong = cases = 0
    for file in files or [LABELS / "held_out_cells.toml"]:
        for name, case in tomllib.loads(file.read_text()).items():
            found = Counter(_verdict(case, Confinement(backend)) for _ in range(times))
            cases, wrong = cases + 1, wrong + (found[case["want"]] != times)
            click.echo(f"{name}: {dict(found)}")
    click.echo(f"{cases - wrong} of {cases} cases got their verdict in {times} of {times} runs.")
    sys.exit(wrong > 0)


def _verdict(case: dict[str, Any], confinement: Confinement) -> str | None:
    try:
        return run_case(case, confinement, as_written=True).labels.verdict
    except HarnessError:
        return "error"


@main.command()
def busy() -> None:
    """Run 40 cells near their demand, first as the host is, and then with two more programs on each core."""
    cells, tally = list(near_their_demand()), Counter[str]()
    for (name, *cell), quiet in zip(cells, [ending(*cell) for _, *cell in cells], strict=True):
        with busy_host():
            found = ending(*cell)
        tally["the same" if found == quiet else found if found == "error" else "another verdict"] += 1
        click.echo(f"{name}: {quiet}, then {found}")
    click.echo(dict(tally))
    sys.exit(tally["another verdict"] > 0)


@main.command()
@click.option("--times", default=100, show_default=True)
@click.option(
    "--wall-every", type=click.IntRange(1), default=10, help="Pass the wall limit in every Nth try."
)
def notices(times: int, wall_every: int) -> None:
    """On a busy host, check that Jupyter shows a limit's name under the cell that met it, across restarts."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(JUPYTER_DATA_DIR=folder, JUPYTER_PATH=folder)
        user, tally = Person("memory=384MiB", "wall=3s"), Counter[str]()
        try:
            for number in range(times):
                with busy_host():
                    if (number + 1) % wall_every == 0:
                        tally[f"wall: {'wall limit' in user.run('import time; time.sleep(9)')}"] += 1
                    harmless, shown = user.run("y = 3"), user.run("len(bytearray(600 * 1024 * 1024))")
                    tally[f"memory: {not harmless and 'limit of 384 MiB' in shown}"] += 1
                    user.restart()
        finally:
            user.leave()
    click.echo(dict(tally))
    sys.exit(any("False" in key for key in tally))


if __name__ == "__main__":
    main()
