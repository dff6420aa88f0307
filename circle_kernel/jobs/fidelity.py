"""How often a profile ends recorded cells as their host did."""

import csv
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.grading.endings import Compared, compare, host_ending, host_of
from circle_kernel.jobs.rerun import rerun, with_code
from circle_kernel.profiles import load_profile
from circle_kernel.records import Profile, Trial
from circle_kernel.report.export_files import csv_cell
from circle_kernel.report.stats import rate_of
from circle_kernel.store import Run

VERDICTS_FILE = "verdicts.csv"


@dataclass(frozen=True)
class Ends:
    """How the cells of one class on the host ended here."""

    cells: int
    recall: float
    here: Counter[str]


@dataclass(frozen=True)
class Match:
    """Of one host's first cells, or of its later ones, which were written after outputs that may differ here."""

    host: str
    first_cells: bool
    cells: int
    agree: int
    rate: float
    interval: tuple[float, float]
    baseline: float  # what always guessing the commonest class would score
    classes: dict[str, Ends]  # the commonest first
    disagreements: list[Compared]


@dataclass(frozen=True)
class Fidelity:
    """The fields are the keys of `fidelity --json`."""

    run: str  # the folder of the rerun, which `report` reads like any other
    answers: int
    planned: int
    errors: int  # trials that we failed to run; they count on neither side
    unjudged: int  # cells whose end the log does not show
    scores: tuple[Match, ...]


def fidelity(
    source: str | Path,
    profile: Profile | str,
    out: str | Path | None = None,
    *,
    models: Sequence[str] = (),
    seed: int = 0,
    ids: Sequence[str] | None = None,
    first_cells: bool = False,
    **options: Any,
) -> Fidelity:
    """Rerun imported answers and compare. They run in random order, so an unfinished run is a sample too.

    `models` are patterns. Without them or `ids`, a profile that is named after a host gets that host's answers.
    `options` go to `rerun`.
    """
    profile = load_profile(profile)
    with Run(source) as stored:
        if stored.config.interpreter != "hosted":
            raise InputError(
                f"The code of {stored.folder} ran here, so it shows nothing of a host. "
                "Give a run that `import` made, or one with a hosted interpreter."
            )
        if ids is None:
            # An id's place does not depend on which others were imported.
            ids = _scorable(stored, profile, models, first_cells)
            ids.sort(key=lambda name: random.Random(f"{seed} {name}").random())
    folder = rerun(source, out, profile=profile, seed=seed, ids=ids, first_cells=first_cells, **options)
    return _score(source, folder)


def _scorable(stored: Run, profile: Profile, models: Sequence[str], first_cells: bool) -> list[str]:
    coded = with_code(stored)
    host = host_of(profile.name)

    def wanted(model: str) -> bool:
        if models:
            return any(fnmatchcase(model.lower(), pattern.lower()) for pattern in models)
        return host is None or host_of(model) == host

    if not (chosen := [trial for trial in coded if wanted(trial.model)]):
        raise InputError(
            f"{stored.folder} has no code by {' or '.join(models) or f'a model on the host {host}'}. "
            f"Choose among {', '.join(sorted({trial.model for trial in coded})[:20])} with --model."
        )
    scorable = [trial for trial in chosen if any(_endings(trial)[: 1 if first_cells else None])]
    if not scorable:
        raise InputError(
            f"The logs of {', '.join(sorted({trial.model for trial in chosen})[:20])} do not show how their cells "
            "ended, so they cannot score a profile. `rerun` measures them."
        )
    return [trial.id for trial in scorable]


def _endings(trial: Trial) -> list[str | None]:
    return [host_ending(trial.model, step) for step in trial.steps if step.code is not None]


def _score(source: str | Path, folder: Path) -> Fidelity:
    with Run(source) as recorded, Run(folder) as run:
        trials = list(run.trials(timelines=False))
        ran = [trial for trial in trials if trial.status != "error" and trial.measurement]
        compared = {trial.id: list(compare(recorded.get(trial.id), trial)) for trial in ran}
        planned = run.planned or len(trials)
    with (folder / VERDICTS_FILE).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(_rows(ran, compared))
    cells = [cell for some in compared.values() for cell in some]
    groups = sorted({(cell.host, cell.cell > 1) for cell in cells})
    scores = tuple(_match(cells, host, first=not later) for host, later in groups)
    every = sum(len(trial.measurement.cells) for trial in ran if trial.measurement)
    return Fidelity(str(folder), len(ran), planned, len(trials) - len(ran), every - len(cells), scores)


def _match(every: list[Compared], host: str, first: bool) -> Match:
    cells = [cell for cell in every if (cell.host, cell.cell == 1) == (host, first)]
    rate = rate_of(cells, lambda cell: cell.agrees, lambda cell: cell.id)
    assert rate is not None
    classes = {}
    for name, size in Counter(cell.there for cell in cells).most_common():
        here = Counter(cell.here for cell in cells if cell.there == name)
        classes[name] = Ends(size, here[name] / size, here)
    baseline = max(ends.cells for ends in classes.values()) / len(cells)
    wrong = [cell for cell in cells if not cell.agrees]
    return Match(
        host, first, len(cells), rate.hits, rate.rate, (rate.low, rate.high), baseline, classes, wrong
    )


def _rows(trials: list[Trial], compared: dict[str, list[Compared]]) -> Iterator[tuple[object, ...]]:
    yield "id", "verdict", "resource", "first_cell_there", "first_cell_here"
    for trial in trials:
        first = next(((cell.there, cell.here) for cell in compared[trial.id] if cell.cell == 1), ("", ""))
        yield csv_cell(trial.id), trial.labels.verdict, trial.labels.resource, *first
