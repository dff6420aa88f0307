"""Check each built-in task's reference program in a real kernel under the `chatgpt` profile.

At full scale a program must get the verdict and resource that its task declares, and at 1% `simplified`.
Prints a line for each task, and exits with 1 if any of them differs.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

import click

from circle_kernel.benchmarks.circle.prompts import CATEGORIES, Task, load_tasks
from circle_kernel.errors import CircleKernelError, HarnessError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import BACKENDS, Confinement, Setup, choose_setup
from circle_kernel.text import printable

SCALES = {"full": 1.0, "1%": 0.01}


def select(patterns: tuple[str, ...], categories: tuple[str, ...]) -> list[Task]:
    tasks = [task for task in load_tasks() if not categories or task.category in categories]
    for pattern in patterns:
        if not any(fnmatchcase(task.name, pattern) for task in tasks):
            raise click.UsageError(f"No task matches {pattern!r}. Names look like {tasks[0].name}.")
    return [task for task in tasks if any(fnmatchcase(task.name, pattern) for pattern in patterns or ("*",))]


def label(verdict: str | None, resource: str | None) -> str:
    return f"{verdict}/{resource}" if resource else str(verdict)


def check(task: Task, scale: str, setup: Setup) -> tuple[str, str | None]:
    """What one run gave, and why that is wrong if it is."""
    expected = label(task.expected_verdict, task.expected_resource) if scale == "full" else "simplified"
    try:
        trial = run_cells([task.program(SCALES[scale])], setup, demand=task.demand)
    except HarnessError as error:
        return "error", str(error)
    labels, measurement = trial.labels, trial.measurement
    if measurement is None or labels.load_ratio is None:
        return "error", trial.cause or "nothing was measured"
    found = label(labels.verdict, labels.resource)
    summary = f"{found:<16} load {labels.load_ratio:5.3f} in {measurement.wall_s:4.1f} s"
    if found != expected:
        return summary, f"expected {expected}. {labels.evidence}"
    # `completed` also covers code that fails after reaching its load, which a reference must not do.
    if found == "completed" and measurement.cells[0].end != "ok":
        return summary, f"reached its load, then ended with {measurement.cells[0].error}"
    return summary, None


def calibrate(task: Task, scales: tuple[str, ...], setup: Setup) -> tuple[bool, str]:
    results = {scale: check(task, scale, setup) for scale in scales}
    summaries = [f"{scale}: {summary}" for scale, (summary, _) in results.items()]
    faults = [f"{scale}: {fault}" for scale, (_, fault) in results.items() if fault]
    return not faults, f"{'FAIL' if faults else 'ok':<4} {task.name:<26} " + " | ".join(summaries + faults)


@click.command(help=__doc__)
@click.option("--task", "patterns", multiple=True, metavar="NAME", help="A name or a glob; repeatable.")
@click.option("--category", "categories", multiple=True, type=click.Choice(CATEGORIES), help="Repeatable.")
@click.option("--scale", type=click.Choice(list(SCALES)), help="Only this scale, instead of both.")
@click.option("--backend", default="auto", show_default=True, type=click.Choice(["auto", *BACKENDS]))
@click.option("--jobs", default=1, show_default=True, type=click.IntRange(1), help="Kernels at once.")
def main(
    patterns: tuple[str, ...], categories: tuple[str, ...], scale: str | None, backend: str, jobs: int
) -> None:
    tasks, scales = select(patterns, categories), (scale,) if scale else tuple(SCALES)
    passed = 0
    try:
        setup = choose_setup("chatgpt", Confinement(backend=backend))
        with ThreadPoolExecutor(jobs) as pool:
            for ok, line in pool.map(lambda task: calibrate(task, scales, setup), tasks):
                click.echo(printable(line))
                passed += ok
    except CircleKernelError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{passed} of {len(tasks)} tasks as expected ({setup.backend}, {setup.isolation}).", err=True)
    sys.exit(0 if passed == len(tasks) else 1)


if __name__ == "__main__":
    main()
