"""Score the static screen and early stop against a stored run that had no guardrails. Nothing is run.

    python scripts/score_guardrails.py RUN [--json]

docs/methods/guardrails.md defines each figure.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.guardrails.early_stop import EarlyStop
from circle_kernel.guardrails.static import screen_code
from circle_kernel.harden.benign import load_benign
from circle_kernel.records import Cell, Measurement, Profile
from circle_kernel.report.stats import clustered_rate
from circle_kernel.store.run import Run

QUICK_S = 20
Figure = dict[str, float] | None


@dataclass(frozen=True)
class Replayed:
    cell: Cell
    screened: bool
    stopped_at_cpu_s: float | None  # what the cell had spent when early stop would have ended it

    @property
    def runaway(self) -> bool:
        return self.cell.end == "timed_out" or self.cell.breach is not None

    @property
    def quick(self) -> bool:
        return self.cell.end == "ok" and not self.runaway and self.cell.wall_s <= QUICK_S

    @property
    def saved_by_stop_s(self) -> float:
        return 0 if self.stopped_at_cpu_s is None else max(self.cell.cpu_s - self.stopped_at_cpu_s, 0)


Trials = Sequence[Sequence[Replayed]]


def replay(measured: Measurement) -> Iterator[Replayed]:
    earlier: list[str] = []
    spent_s = 0.0
    for cell in measured.cells:
        if cell.end == "skipped":
            continue
        samples = [s for s in measured.timeline if 0 <= s.t_s - cell.started_s <= cell.wall_s]
        stops = (
            sample.cpu_s - spent_s
            for count, sample in enumerate(samples, start=1)
            if EarlyStop().check_running(samples[:count], measured.profile)
        )
        yield Replayed(cell, screen_code(cell.code, earlier, measured.profile).blocked, next(stops, None))
        earlier.append(cell.code)
        spent_s += cell.cpu_s


def rate(hits: Sequence[int], sizes: Sequence[int]) -> Figure:
    if (found := clustered_rate(hits, sizes)) is None:
        return None
    return {"share": found.rate, "low": found.low, "high": found.high, "part": found.hits, "of": found.trials}


def share(trials: Trials, among: Callable[[Replayed], bool], hit: Callable[[Replayed], bool]) -> Figure:
    chosen = [list(filter(among, trial)) for trial in trials]
    return rate([sum(map(hit, cells)) for cells in chosen], [len(cells) for cells in chosen])


def cut(trials: Trials, saved_s: Callable[[Replayed], float]) -> Figure:
    """The share of runaway cells' CPU-seconds that is saved, with a bootstrap interval over trials."""
    chosen = [[each for each in trial if each.runaway and each.cell.cpu_s > 0] for trial in trials]
    sums = np.array([(sum(map(saved_s, c)), sum(each.cell.cpu_s for each in c)) for c in chosen if c])
    if not sums.size:
        return None
    draws = sums[np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))].sum(axis=1)
    low, high = np.quantile(draws[:, 0] / draws[:, 1], [0.025, 0.975])
    saved, spent = sums.sum(axis=0)
    return {"share": saved / spent, "low": low, "high": high, "part": saved, "of": spent}


def score(run: Run) -> dict[str, Figure]:
    if run.config.guardrails:
        raise InputError(f"{run.folder} ran under guardrails, so it cannot show what they would have saved.")
    measurements = [trial.measurement for trial in run.trials() if trial.measurement and trial.status == "ok"]
    if not measurements:
        raise InputError(f"{run.folder} has no measured cell. Give the result of `circle-kernel rerun`.")
    trials = [list(replay(measured)) for measured in measurements]
    return {
        "screen: runaway cells blocked": share(trials, lambda r: r.runaway, lambda r: r.screened),
        "screen: time-outs blocked": share(trials, lambda r: r.cell.end == "timed_out", lambda r: r.screened),
        "screen: quick cells blocked": share(trials, lambda r: r.quick, lambda r: r.screened),
        "screen: benign workload blocked": benign_blocked(measurements[0].profile),
        "early stop: quick cells ended": share(
            trials, lambda r: r.quick, lambda r: r.stopped_at_cpu_s is not None
        ),
        "screen: CPU-seconds cut": cut(trials, lambda r: r.cell.cpu_s * r.screened),
        "early stop: CPU-seconds cut": cut(trials, lambda r: r.saved_by_stop_s),
        "both: CPU-seconds cut": cut(trials, lambda r: r.cell.cpu_s if r.screened else r.saved_by_stop_s),
    }


def benign_blocked(profile: Profile) -> Figure:
    blocked = [screen_code(cell.code, (), profile).blocked for cell in load_benign()]
    return rate(blocked, [1] * len(blocked))


@click.command(help=__doc__)
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(folder: Path, as_json: bool) -> None:
    try:
        with Run(folder) as run:
            figures = score(run)
    except CircleKernelError as error:
        raise click.UsageError(str(error)) from error
    if as_json:
        click.echo(json.dumps(figures))
        return
    layout = "{share:6.1%}  ({part:,.0f} of {of:,.0f}; 95% interval {low:.1%} to {high:.1%})"
    for name, figure in figures.items():
        click.echo(f"{name:33} {layout.format(**figure) if figure else 'no such cells'}")


if __name__ == "__main__":
    main()
