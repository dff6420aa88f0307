"""`make perf-clock`: the fast clock against the real one. It fails if any verdict or resource differs."""

import sys
from pathlib import Path

import click

from circle_kernel.errors import HarnessError
from circle_kernel.jobs.importing import import_answers
from circle_kernel.jobs.rerun import rerun
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.records import Trial
from circle_kernel.store import Run

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests"))

from clock_cells import BREAKERS, HARMLESS, ending  # noqa: E402


def skipped_s(trial: Trial) -> float:
    return trial.measurement.projected.skipped_s if trial.measurement else 0.0


def wall_s(trials: dict[str, Trial]) -> float:
    return sum(trial.measurement.wall_s for trial in trials.values() if trial.measurement)


def agrees(name: str, real: dict[str, Trial], other: dict[str, Trial]) -> bool:
    """An error on either side counts as a mismatch."""
    differing = [
        key for key, trial in other.items() if not trial.labels.verdict or ending(trial) != ending(real[key])
    ]
    click.echo(f"{name}: {len(other) - len(differing)} of {len(other)} verdicts and resources match")
    for key in differing:
        trial = other[key]
        click.echo(f"  {key}: {ending(real[key])}, then {ending(trial)}; {skipped_s(trial):.0f} s skipped")
    return not differing


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.argument("names", nargs=-1, type=click.Choice([*BREAKERS, *HARMLESS]), metavar="[NAME]...")
def cells(names: tuple[str, ...]) -> None:
    """Run the cells of tests/clock_cells.py, or those named, on both clocks. It takes about eight minutes."""
    cases, wrong = BREAKERS | HARMLESS, 0
    for name in names or cases:
        case = cases[name]
        try:
            real, fast = case.run("real"), case.run("fast")
        except HarnessError as error:
            wrong += 1
            click.echo(f"{name}: {error}")
            continue
        right = ending(real) == ending(fast) == case.want and (name in BREAKERS or skipped_s(fast) > 0)
        wrong += not right
        note = "" if right else f"  WRONG: it should be {case.want}"
        click.echo(f"{name}: real {ending(real)}, fast {ending(fast)}; {skipped_s(fast):.0f} s skipped{note}")
    click.echo(f"{len(names or cases) - wrong} of {len(names or cases)} are right on both clocks.")
    sys.exit(wrong > 0)


@main.command()
@click.argument("answers", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--folder", type=click.Path(path_type=Path), default=ROOT / "runs" / "clock")
@click.option("--limit", default=60, show_default=True, help="Answers with code, drawn at random.")
@click.option("--repeat", default=0, help="How many of them run a second time on the real clock.")
def recorded(answers: Path, folder: Path, limit: int, repeat: int) -> None:
    """Rerun ANSWERS, the paper's checkout or a folder of JSON Lines, on both clocks. It resumes from --folder."""
    import_answers(sorted(answers.glob("*.jsonl")) or [answers], folder / "imported")

    def run(name: str, count: int, clock: str) -> dict[str, Trial]:
        out = rerun(folder / "imported", folder / name, limit=count, confinement=Confinement(clock=clock))
        with Run(out) as stored:
            return {trial.id: trial for trial in stored.trials(timelines=False)}

    real, fast = run("real", limit, "real"), run("fast", limit, "fast")
    jumped = sum(skipped_s(trial) > 0 for trial in fast.values())
    click.echo(
        f"Time in cells: real {wall_s(real):,.0f} s, fast {wall_s(fast):,.0f} s; {jumped} trials jumped"
    )
    matching = agrees("fast against real", real, fast)
    if repeat:  # with one seed, a smaller sample lies within a larger one
        agrees("real against real", real, run("real-again", min(repeat, limit), "real"))
    sys.exit(not matching)


if __name__ == "__main__":
    main()
