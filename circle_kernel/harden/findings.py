"""An experiment's results, read from its stored run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from circle_kernel.harden.fitting import Fit, Programs
from circle_kernel.harden.knees import Curve, curves
from circle_kernel.harden.matrix import Defence
from circle_kernel.harden.outline import Repeat, fitted_name, read_outline
from circle_kernel.harden.results import Result, Summary, failing_alone, programs_of, result_of, summarise
from circle_kernel.harden.workloads import is_benign, trial_id
from circle_kernel.records import Profile, RunConfig
from circle_kernel.store import Run
from circle_kernel.text import counted

NOT_RUN = "it has not been run yet"  # stands in `error`


@dataclass(frozen=True)
class HeldOut:
    """A profile that was fitted to one part of the benign work, and run on the rest."""

    profile: Profile
    fitted_to: int
    results: tuple[Result, ...]
    promised_share: float | None = None

    @property
    def kept(self) -> int:
        return sum(result.completed for result in self.results)


@dataclass(frozen=True)
class Experiment:
    folder: Path
    hostile: str  # which code it was, in words
    summaries: tuple[Summary, ...]  # the baseline's first, and the fitted profile's last
    keep: float
    profile: Profile | None  # the fitted one, which really kept that share of this work
    no_profile: str | None = None  # why there is none
    set_aside: tuple[Result, ...] = ()  # benign work that fails by itself, and is in no figure
    held_out: HeldOut | None = None
    curves: tuple[Curve, ...] = ()
    fit: Fit | None = None
    repeat: Repeat | None = None
    benign: str = ""  # which work it was, in words
    programs: Programs = field(default_factory=dict)
    config: RunConfig = field(default_factory=lambda: RunConfig("harden"))
    stored: int = 0  # trials in its run, those that are in no figure too

    @property
    def promised_share(self) -> float | None:
        """The share of new programs of the same kind that the fitted profile is expected to keep, at least."""
        return self.fit.promised_share if self.fit else None

    @property
    def profile_file(self) -> Path:
        return self.folder / f"{fitted_name(self.keep)}.toml"

    @property
    def plot_file(self) -> Path:
        return self.folder / "trade-off.png"

    @property
    def knees_file(self) -> Path:
        return self.folder / "limits.png"

    @property
    def errors(self) -> list[Result]:
        return [result for _, result in self.results() if result.error is not None]

    @property
    def failures(self) -> tuple[str, ...]:
        """Why `harden` exits with 1."""
        found = []
        if errors := self.errors:
            found.append(
                f"{counted(len(errors), 'trial')} failed. Figures leave errors out, and the same command tries "
                f"them again. The first, {errors[0].work}: {errors[0].error}"
            )
        if self.no_profile:
            found.append(f"No profile was written: {self.no_profile}.")
        return tuple(found)

    def results(self) -> Iterator[tuple[Defence, Result]]:
        """Every trial that is in a figure."""
        for summary in self.summaries:
            yield from ((summary.defence, result) for result in summary.results)
        if self.held_out:
            yield from ((Defence(self.held_out.profile), result) for result in self.held_out.results)


def read_experiment(run: Run) -> Experiment:
    """What a stored experiment shows so far. Nothing is run."""
    outline, stored = read_outline(run), {trial.id: result_of(trial) for trial in run.trials()}
    clusters = {result.work: result.cluster for result in stored.values()}

    def results(defence: Defence, works: Sequence[str]) -> list[Result]:
        return [
            stored.get(trial_id(defence, work, epoch))
            or Result(work, clusters.get(work, work), is_benign(work), NOT_RUN, epoch=epoch)
            for epoch, work in product(range(1, run.config.epochs + 1), works)
        ]

    aside = failing_alone(result for each in outline.unguarded for result in results(each, outline.works))
    works, first = [work for work in outline.works if work not in aside], outline.defences[0]
    baseline = results(first, works)
    summaries = tuple(
        summarise(defence, results(defence, works), first.profile, baseline)
        for defence in (*outline.defences, *outline.with_fitted)
    )
    runaway = (
        run.get(trial_id(first, result.work, result.epoch)).measurement
        for result in baseline
        if not result.benign and result.limit and result.error is None
    )
    programs, held_out = programs_of(results(each, works) for each in outline.plain), None
    if outline.part:
        unseen = results(Defence(outline.part), outline.held)
        fitted_to = len(programs) - len({result.cluster for result in unseen})
        held_out = HeldOut(outline.part, fitted_to, tuple(unseen), outline.part_promise)
    return Experiment(
        run.folder,
        outline.hostile,
        summaries,
        outline.keep,
        outline.fitted,
        outline.no_profile,
        tuple(aside.values()),
        held_out,
        curves(programs, list(filter(None, runaway)), first.profile),
        outline.fit,
        outline.repeat,
        outline.benign,
        programs,
        run.config,
        len(stored),
    )
