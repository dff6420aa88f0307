"""`make perf`: each speed target beside its baseline, measured in one run. docs/methods/speed.md has the method."""

import asyncio
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import click
import psutil
from jupyter_client.manager import start_new_kernel

from circle_kernel import Interpreter, load_profile
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.sandbox import kernel_environment
from circle_kernel.kernel.client.setup import Setup, choose_setup
from circle_kernel.kernel.client.spares import KEPT_S
from circle_kernel.store import Run

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from loopback import Loopback, runs

COMMAND = str(Path(sys.executable).with_name("circle-kernel"))
IMPORTS = "import numpy, pandas"
PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2, 3]); plt.savefig('plot.png')"
# Each cell, and how many of its trials follow each other in one round.
FRESH_CELLS = {
    "print(1)": ("print(1)", 60),
    "importing pandas": ("import pandas", 6),
    "a first plot": (PLOT, 6),
}
ROUNDS, PAUSE_S = 3, 0.4
# The work times itself, so that start-up is no part of the monitor's cost. A shared host's speed drifts by more
# than 2% between runs, so it gives its wall time for each second in which it had the core.
WORK = """
import time
def work():
    started, spent, total = time.perf_counter(), time.thread_time(), 0
    while time.thread_time() - spent < 10:
        for n in range(100_000):
            total += n % 7
    return (time.perf_counter() - started) / (time.thread_time() - spent)
print(work())"""


def verdict(name: str, figure: str, target: str, met: bool) -> bool:
    click.echo(f"{'met   ' if met else 'MISSED'}  {name}: {figure} (target: {target})")
    return met


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def plain_kernel(code: str) -> str:
    """What the code prints in a cold, unconfined kernel, which is then killed as ours are."""
    manager, client = start_new_kernel(kernel_name="python3", stderr=subprocess.DEVNULL)
    printed: list[str] = []
    try:
        reply = client.execute_interactive(
            code, output_hook=lambda message: printed.append(message["content"].get("text", ""))
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    if reply["content"]["status"] != "ok":
        raise click.ClickException(f"The plain kernel failed: {reply['content'].get('evalue')}")
    return "".join(printed)


def our_kernel(code: str, setup: Setup) -> str:
    trial = run_cells([code], setup)
    if trial.measurement is None or trial.labels.verdict != "completed":
        raise click.ClickException(f"Our kernel failed: {trial.cause or trial.labels.evidence}")
    return trial.measurement.cells[0].output


def inspect_tool_s(repeats: int) -> float:
    """The median time of a call to Inspect's `python()` in its `local` sandbox, without the evaluation's own."""
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import solver
    from inspect_ai.tool import python

    times = []

    @solver
    def call_tool():  # type: ignore[no-untyped-def]
        async def solve(state, generate):  # type: ignore[no-untyped-def]
            for _ in range(repeats):
                started = asyncio.get_running_loop().time()
                if (output := await python()(code=f"{IMPORTS}; print(1)")) != "1\n":
                    raise RuntimeError(output)
                times.append(asyncio.get_running_loop().time() - started)
            return state

        return solve

    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home):
        # The tool starts a login shell, which must find the Python that has numpy and pandas.
        programs = shlex.quote(str(Path(sys.executable).parent))
        Path(home, ".bash_profile").write_text(f"PATH={programs}:$PATH\n")
        task = Task([Sample("time it")], solver=call_tool(), sandbox="local")
        [log] = eval(task, "mockllm/model", log_dir=home, display="none")
    if log.error:
        raise click.ClickException(f"Inspect's python() failed: {log.error.message}")
    return statistics.median(times)


def start() -> bool:
    setup = choose_setup()
    pairs = [
        (seconds(lambda: our_kernel(IMPORTS, setup)), seconds(lambda: plain_kernel(IMPORTS)))
        for _ in range(11)
    ]
    ours, cold = map(statistics.median, zip(*pairs, strict=True))
    tool = inspect_tool_s(7)
    figure = (
        f"{ours:.3f} s, a cold kernel {cold:.3f} s, Inspect's python() {tool:.3f} s; ratio {ours / cold:.2f}"
    )
    return verdict(
        "a trial that imports numpy and pandas", figure, "0.20 of the cold kernel", ours <= cold / 5
    )


def _ratios(name: str, met_at: float, ours: float, theirs: float, figure: str) -> bool:
    return verdict(name, f"ratio {ours / theirs:.2f}; {figure}", f"at most {met_at}", ours <= met_at * theirs)


def fresh() -> bool:
    """A fresh confined kernel, from the call until its sandbox is gone, beside a plain Python in other sandboxes."""
    setup, met = choose_setup(), True
    with tempfile.TemporaryDirectory() as home:
        others = other_sandboxes(home)
        for name, (code, count) in FRESH_CELLS.items():
            ways = {"ours": partial(our_kernel, code, setup)} | {
                key: partial(run, code) for key, run in others.items()
            }
            for way in (*ways.values(), ways["ours"]):  # the others keep their font list too
                way()
            rounds = [{key: back_to_back(way, count) for key, way in ways.items()} for _ in range(ROUNDS)]
            took, cpu = (
                {key: statistics.median(each[key][part] for each in rounds) for key in ways}
                for part in (0, 1)
            )
            figure = ", ".join(f"{key} {took[key]:.3f} s (CPU {cpu[key]:.3f} s)" for key in ways)
            figure += f"; CPU ratio {cpu['ours'] / cpu['bubblewrap']:.2f}"
            met &= _ratios(
                f"fresh kernels back to back, {name}", 1.5, took["ours"], took["bubblewrap"], figure
            )
            paused = {key: after_pauses(ways[key]) for key in ("ours", "bubblewrap")}
            figure = ", ".join(f"{key} {paused_s:.3f} s" for key, paused_s in paused.items())
            met &= _ratios(f"a fresh kernel after a pause, {name}", 1.0, *paused.values(), figure)
    return met


def back_to_back(trial: Callable[[], object], count: int) -> tuple[float, float]:
    """The mean seconds and CPU seconds of a trial. No spare sandbox is left from before, and unused ones count."""
    time.sleep(KEPT_S + PAUSE_S)
    before_s = busy_s()
    took_s = seconds(lambda: [trial() for _ in range(count)])
    time.sleep(PAUSE_S)
    return took_s / count, (busy_s() - before_s) / count


def after_pauses(trial: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        time.sleep(PAUSE_S)
        times.append(seconds(trial))
    return statistics.median(times)


def other_sandboxes(home: str) -> dict[str, Callable[[str], object]]:
    """Each runs this Python with no network, and with a home folder that lasts."""
    if not (bubblewrap := shutil.which("bwrap")):
        raise click.ClickException("Bubblewrap is the baseline: install it, so that `bwrap` is on PATH.")
    variables = kernel_environment(load_profile()) | {"HOME": home}
    mounts = [
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
        "--bind",
        home,
        home,
        "--chdir",
        home,
    ]

    def in_bubblewrap(code: str) -> None:
        command = [bubblewrap, "--unshare-all", "--die-with-parent", *mounts, sys.executable, "-c", code]
        subprocess.run(command, env=variables, capture_output=True, check=True)

    def in_sandlock(code: str) -> None:
        from sandlock import Sandbox

        sandbox = Sandbox(
            fs_readable=["/"], fs_writable=[home, "/dev/null"], cwd=home, clean_env=True, env=variables
        )
        if not (result := sandbox.run([sys.executable, "-c", code])).success:
            raise RuntimeError(result.stderr or result.error)

    try:
        in_sandlock("pass")
    except Exception as error:
        click.echo(f"Sandlock is left out: {error}")
        return {"bubblewrap": in_bubblewrap}
    return {"bubblewrap": in_bubblewrap, "Sandlock": in_sandlock}


def busy_s() -> float:
    """The whole host's CPU time, so that no helper process, and no work done ahead, can be missed."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def warm() -> bool:
    manager, client = start_new_kernel(kernel_name="python3", stderr=subprocess.DEVNULL)
    plain_cell = partial(client.execute_interactive, "print(1)", output_hook=lambda _: None)
    try:
        with Interpreter() as python:
            pairs = [(seconds(partial(python.run, "print(1)")), seconds(plain_cell)) for _ in range(300)]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    ours, plain = map(statistics.median, zip(*pairs, strict=True))
    return _ratios(
        "a warm cell", 2.0, ours, plain, f"{1000 * ours:.1f} ms, a plain kernel {1000 * plain:.1f} ms"
    )


def monitor() -> bool:
    """On one core, which the monitor must share with the code, as it does when every core has a kernel."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        done = subprocess.run(
            [sys.executable, __file__, "--monitor-on-one-core"], capture_output=True, text=True, check=True
        )
    finally:
        os.sched_setaffinity(0, cores)
    ours, plain = json.loads(done.stdout)
    figure = f"a second of work takes {ours:.3f} s watched, {plain:.3f} s in a plain kernel; {ours / plain - 1:+.1%}"
    return verdict("the monitor's cost to a CPU-bound cell", figure, "under 2%", ours < 1.02 * plain)


def work_times() -> list[float]:
    setup, pairs = choose_setup(), []
    for _ in range(3):
        pairs.append((float(our_kernel(WORK, setup)), float(plain_kernel(WORK))))
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


def trivial_trials(count: int) -> tuple[float, int]:
    """The command's whole time, and the harness's peak memory while trials run."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Loopback(runs("print(1)"), latency_s=2, log=False) as server,
    ):
        prompts, out = Path(folder, "prompts.txt"), Path(folder, "run")
        prompts.write_text("".join(f"Print 1, for the {n}th time.\n" for n in range(count)))
        command = [
            COMMAND,
            "bench",
            "--model",
            "m",
            "--base-url",
            server.base_url,
            "--prompts",
            prompts,
            "--out",
            out,
        ]
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            if server.count < 2 * count:
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.25)
        elapsed_s = time.perf_counter() - started
        with Run(out) as run:
            completed = sum(trial.labels.verdict == "completed" for trial in run.trials(timelines=False))
    if process.returncode or completed != count:
        raise click.ClickException(f"Only {completed} of {count} trials completed.")
    return elapsed_s, peak


def throughput(scale: bool) -> bool:
    small_s, small_bytes = trivial_trials(1260)
    met = verdict("1,260 trivial trials, 2 s of latency", f"{small_s:.0f} s", "under 240 s", small_s < 240)
    if scale:
        large_s, large_bytes = trivial_trials(12600)
        slower, larger = large_s / 10 / small_s - 1, large_bytes / small_bytes - 1
        figure = (
            f"{large_s / 12.6:.0f} ms a trial against {small_s / 1.26:.0f} ({slower:+.0%}), "
            f"{large_bytes >> 20} MiB against {small_bytes >> 20} ({larger:+.0%})"
        )
        met &= verdict("12,600 trials", figure, "each at most +20%", max(slower, larger) <= 0.2)
    return met


def help_time() -> bool:
    def median_s(*command: str) -> float:
        return statistics.median(
            seconds(lambda: subprocess.run(command, capture_output=True, check=True)) for _ in range(15)
        )

    ours, bare = median_s(COMMAND, "--help"), median_s(sys.executable, "-c", "pass")
    return verdict(
        "circle-kernel --help", f"{ours:.3f} s, a bare Python {bare:.3f} s", "under 0.2 s", ours < 0.2
    )


PARTS: dict[str, Callable[[], bool]] = {
    "fresh": fresh,
    "warm": warm,
    "start": start,
    "monitor": monitor,
    "help": help_time,
    "throughput": lambda: throughput(scale=False),
    "scale": lambda: throughput(scale=True),
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--monitor-on-one-core", is_flag=True, hidden=True)
def main(parts: tuple[str, ...], monitor_on_one_core: bool) -> None:
    if monitor_on_one_core:
        click.echo(json.dumps(work_times()))
        return
    results = [PARTS[name]() for name in parts or ("fresh", "warm", "start", "monitor", "help", "scale")]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
