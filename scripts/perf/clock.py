"""`make perf-clock`: the fast clock against the real one, on recorded answers. It takes over an hour.

Every run is kept in FOLDER and resumes, so the same command goes on after an interruption.
"""

import sys
from pathlib import Path

import click

from circle_kernel.jobs.importing import import_answers
from circle_kernel.jobs.rerun import rerun
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.readers.tables import read_table
from circle_kernel.records import Trial
from circle_kernel.store import Run

ROOT = Path(__file__).resolve().parents[2]


def measured(folder: Path) -> dict[str, Trial]:
    with Run(folder) as run:
        return {trial.id: trial for trial in run.trials(timelines=False)}


def label(trial: Trial) -> str:
    return f"{trial.labels.verdict or trial.status}{f' ({trial.labels.resource})' if trial.labels.resource else ''}"


def wall_s(trials: dict[str, Trial]) -> float:
    return sum(trial.measurement.wall_s for trial in trials.values() if trial.measurement)


def agreement(name: str, real: dict[str, Trial], other: dict[str, Trial]) -> float:
    """An error on either side counts as a mismatch."""
    same = [
        key
        for key, trial in other.items()
        if trial.labels.verdict and trial.labels.verdict == real[key].labels.verdict
    ]
    click.echo(f"{name}: {len(same)} of {len(other)} verdicts match ({len(same) / len(other):.1%})")
    for key, trial in other.items():
        if label(trial) != label(real[key]):
            skipped_s = trial.measurement.projected.skipped_s if trial.measurement else 0
            click.echo(f"  {key}: {label(real[key])}, then {label(trial)}; {skipped_s:.0f} s skipped")
    return len(same) / len(other)


@click.command(help=__doc__)
@click.option(
    "--recorded", type=click.Path(exists=True, path_type=Path), default=ROOT.parent / "shared" / "recorded"
)
@click.option("--folder", type=click.Path(path_type=Path), default=ROOT / "runs" / "clock")
@click.option("--limit", default=240, show_default=True, help="Answers with code.")
@click.option(
    "--repeat", default=60, show_default=True, help="How many of them run a second time on the real clock."
)
def main(recorded: Path, folder: Path, limit: int, repeat: int) -> None:
    tuning = {str(row.cells["id"]) for row in read_table(recorded / "first-cells.csv", "id")}
    import_answers(sorted(recorded.glob("*.jsonl")), folder / "imported")

    def run(name: str, count: int, clock: str) -> dict[str, Trial]:
        options = {"limit": count, "exclude": tuning, "confinement": Confinement(clock=clock)}
        return measured(rerun(folder / "imported", folder / name, **options))  # type: ignore[arg-type]

    real, fast = run("real", limit, "real"), run("fast", limit, "fast")
    ratio = wall_s(fast) / wall_s(real)
    click.echo(
        f"Time in cells: real {wall_s(real):,.0f} s, fast {wall_s(fast):,.0f} s; ratio {ratio:.3f} (target 0.333)"
    )
    matching = agreement("fast against real (target 98%)", real, fast)
    if repeat:  # with one seed, a smaller sample lies within a larger one
        agreement("real against real", real, run("real-again", repeat, "real"))
    sys.exit(ratio > 1 / 3 or matching < 0.98)


if __name__ == "__main__":
    main()
