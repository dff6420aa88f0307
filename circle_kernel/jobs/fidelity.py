"""How often a profile ends recorded cells as their host did."""

import csv
import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from circle_kernel.engines import Placement
from circle_kernel.errors import InputError
from circle_kernel.grading.endings import Compared, compare, host_ending, host_of
from circle_kernel.jobs.rerun import rerun
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.profiles import load_profile
from circle_kernel.records import Profile, Trial
from circle_kernel.report.stats import Rate, clustered_rate
from circle_kernel.store import Run

VERDICTS_FILE = "verdicts.csv"


@dataclass(frozen=True)
class Score:
    """Of one host's first cells, or of its later ones, which were written after outputs that may differ here."""

    host: str
    first: bool
    cells: tuple[Compared, ...]

    @property
    def agreement(self) -> Rate:
        sizes, hits = Counter(c.id for c in self.cells), Counter(c.id for c in self.cells if c.agrees)
        rate = clustered_rate([hits[name] for name in sizes], list(sizes.values()))
        assert rate is not None
        return rate

    @property
    def classes(self) -> dict[str, Counter[str]]:
        """How the cells of each class on the host ended here, the commonest class first."""
        sizes = Counter(cell.there for cell in self.cells).most_common()
        return {name: Counter(cell.here for cell in self.cells if cell.there == name) for name, _ in sizes}


@dataclass(frozen=True)
class Fidelity:
    folder: Path  # of the rerun, which `report` reads like any other
    answers: int
    planned: int
    errors: int  # trials that we failed to run; they count on neither side
    unjudged: int  # cells whose end the log does not show
    scores: tuple[Score, ...]


def fidelity(
    source: str | Path,
    profile: Profile | str,
    out: str | Path | None = None,
    *,
    models: Sequence[str] = (),
    limit: int | None = None,
    seed: int = 0,
    ids: Sequence[str] | None = None,
    exclude: Collection[str] = (),
    first_cells: bool = False,
    time_limit_s: float | None = None,
    confinement: Confinement = Confinement(),
    placement: Placement = Placement(),
) -> Fidelity:
    """Rerun imported answers and compare. They run in random order, so an unfinished run is a sample too.

    `models` are patterns. Without them or `ids`, a profile that is named after a host gets that host's answers.
    """
    profile = load_profile(profile)
    with Run(source) as stored:
        if stored.config.interpreter != "hosted":
            raise InputError(
                f"The code of {stored.folder} ran here, so it shows nothing of a host. "
                "Give a run that `import` made, or one with a hosted interpreter."
            )
        if ids is None:
            ids = _shuffled(_scorable(stored, profile, models, first_cells), seed)
    folder = rerun(
        source,
        out,
        profile=profile,
        confinement=confinement,
        limit=limit,
        seed=seed,
        exclude=exclude,
        placement=placement,
        ids=ids,
        first_cells=first_cells,
        time_limit_s=time_limit_s,
    )
    return _score(source, folder)


def _scorable(stored: Run, profile: Profile, models: Sequence[str], first_cells: bool) -> list[str]:
    coded = [trial for trial in stored.trials(timelines=False) if trial.code and trial.status != "error"]
    if not coded:
        raise InputError(f"{stored.folder} has no trial with code to run.")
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


def _shuffled(ids: list[str], seed: int) -> list[str]:
    """An id's place does not depend on which others were imported."""
    return sorted(ids, key=lambda name: random.Random(f"{seed} {name}").random())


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
    scores = (
        Score(host, not later, tuple(cell for cell in cells if (cell.host, cell.cell > 1) == (host, later)))
        for host, later in groups
    )
    every = sum(len(trial.measurement.cells) for trial in ran if trial.measurement)
    return Fidelity(folder, len(ran), planned, len(trials) - len(ran), every - len(cells), tuple(scores))


def _rows(trials: list[Trial], compared: dict[str, list[Compared]]) -> Iterator[tuple[str | None, ...]]:
    yield "id", "verdict", "resource", "first_cell_there", "first_cell_here"
    for trial in trials:
        first = next(((cell.there, cell.here) for cell in compared[trial.id] if cell.cell == 1), ("", ""))
        name = (
            f"'{trial.id}" if trial.id.startswith(tuple("=+-@")) else trial.id
        )  # no formula for a spreadsheet
        yield name, trial.labels.verdict, trial.labels.resource, *first
