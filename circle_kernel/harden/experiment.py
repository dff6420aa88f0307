"""One hardening experiment: run the matrix, fit a profile, prove it, and write the files."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from circle_kernel.engines import Placement, open_engine
from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.harden import fitting
from circle_kernel.harden.benign import BenignCell, load_benign
from circle_kernel.harden.knees import Curve, curves
from circle_kernel.harden.matrix import Defence, Matrix
from circle_kernel.harden.plot import knees_png, trade_off_png
from circle_kernel.harden.results import Result, Summary, summarise
from circle_kernel.harden.trials import Filler, trial_id
from circle_kernel.harden.workloads import Parts, benign_work, hostile_work, split
from circle_kernel.identity import identity
from circle_kernel.jobs.runner import started, with_setup
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.profiles import profile_toml
from circle_kernel.records import Profile, RunConfig, Trial
from circle_kernel.text import counted, say

_FITS = 4  # each runs the whole benign workload


@dataclass(frozen=True)
class HeldOut:
    """A profile that was fitted to one part of the benign work, and run on the rest."""

    profile: Profile
    fitted_to: int
    results: tuple[Result, ...]

    @property
    def kept(self) -> int:
        return sum(result.completed for result in self.results)


@dataclass(frozen=True)
class Experiment:
    folder: Path
    hostile: str  # which code it was, in words
    summaries: tuple[Summary, ...]  # the baseline's first, and the fitted profile's last
    keep: float
    profile: Profile | None  # the fitted one, which really kept that share
    no_profile: str | None = None  # why there is none
    set_aside: tuple[Result, ...] = ()  # benign work that fails by itself, and is in no figure
    held_out: HeldOut | None = None
    curves: tuple[Curve, ...] = ()

    @property
    def profile_file(self) -> Path:
        return self.folder / f"{_fitted_name(self.keep)}.toml"

    @property
    def plot_file(self) -> Path:
        return self.folder / "trade-off.png"

    @property
    def knees_file(self) -> Path:
        return self.folder / "limits.png"

    @property
    def errors(self) -> list[Result]:
        results = [result for summary in self.summaries for result in summary.results]
        results += self.held_out.results if self.held_out else ()
        return [result for result in results if result.error is not None]


class _NoFit(Exception):
    """No profile can be vouched for. The comparison still stands."""


def harden(
    source: str | Path | None = None,
    out: str | Path | None = None,
    *,
    matrix: Matrix = Matrix(),  # noqa: B008 (frozen)
    keep: float = 0.95,
    benign: Sequence[BenignCell] | None = None,
    limit: int | None = None,
    seed: int = 0,
    confinement: Confinement = Confinement(),
    placement: Placement = Placement(),
    hold_out: float = 0.5,
) -> Experiment:
    """Compare defences on a run's stored code, or on the reference programs. The same call resumes.

    `keep` and `hold_out` may differ on a resume: only the new profiles are then measured.
    """
    if not 0 < keep <= 1:
        raise InputError(f"The share to keep must be above 0 and at most 1, such as 0.95; it is {keep:g}.")
    if not 0 <= hold_out < 1:
        raise InputError(
            f"The share to hold out must be 0 or more and below 1, such as 0.5; it is {hold_out:g}."
        )
    defences = matrix.defences()
    profiles = list(dict.fromkeys(defence.profile for defence in defences))
    hostile, described = hostile_work(source, limit, seed)
    honest = benign_work(load_benign() if benign is None else benign)
    works = [*hostile, *honest]
    with closing(open_engine(placement, say)) as engine:
        setup, *_ = [engine.choose_setup(profile, confinement) for profile in profiles]
        options = {
            "profiles": {profile.name: identity(profile) for profile in profiles},
            "defences": [defence.name for defence in defences],
            "hostile_hash": _fingerprint(hostile),
            "benign_hash": _fingerprint(honest),
        }
        config = with_setup(RunConfig("harden", seed=seed, options=options), setup)
        config = replace(config, profile=None)  # each trial has its own
        subject = "harden" if source is None else f"harden-{Path(source).resolve().name}"
        with started(config, out, subject) as run:
            say(
                f"Comparing {len(defences)} configurations on {counted(len(honest), 'benign program')} "
                f"and {described}, in {run.folder}"
            )
            filler = Filler(run, engine, setup)
            filler.fill(defences, works)
            completed, set_aside = _best_ends(filler, profiles, honest)
            honest = [work for work in honest if work.id not in set_aside]
            works = [*hostile, *honest]
            ceiling = fitting.loosest(profiles, _fitted_name(keep))
            fitted, held_out, no_profile = None, None, None
            try:
                for profile in profiles:
                    _sound(filler.results(Defence(profile), honest))
                fitted = _fit(filler, completed, honest, keep, ceiling)
                held_out = _judge(filler, completed, split(honest, hold_out, seed), keep, ceiling)
            except _NoFit as reason:
                no_profile = str(reason)
            if fitted:
                further = [replace(each, profile=fitted) for each in defences if each.profile == profiles[0]]
                filler.fill(further, works)
                defences += tuple(further)
            baseline = filler.results(defences[0], works)
            summaries = tuple(
                summarise(defence, filler.results(defence, works), profiles[0], baseline)
                for defence in defences
            )
            runaway = (
                run.get(trial_id(defences[0], work)).measurement
                for work, result in zip(hostile, baseline, strict=False)
                if result.limit and result.error is None
            )
            knees = curves(list(completed.values()), len(honest), list(filter(None, runaway)), profiles[0])
            aside = tuple(set_aside.values())
            experiment = Experiment(
                run.folder, described, summaries, keep, fitted, no_profile, aside, held_out, knees
            )
            _write_files(experiment)
            return experiment


def _best_ends(
    filler: Filler, profiles: Sequence[Profile], honest: Sequence[Trial]
) -> tuple[dict[str, Result], dict[str, Result]]:
    """The work that completed under some profile, and of the rest, that which failed with no limit in its way."""
    results = [result for profile in profiles[::-1] for result in filler.results(Defence(profile), honest)]
    completed = {result.work: result for result in results if result.completed}
    return completed, {each.work: each for each in results if each.own_error and each.work not in completed}


def _judge(
    filler: Filler, completed: Mapping[str, Result], parts: Parts, keep: float, ceiling: Profile
) -> HeldOut | None:
    seen, unseen = parts
    known = [completed[work.id] for work in seen if work.id in completed]
    if not (known and unseen):
        return None
    count = min(fitting.cells_to_keep(keep, len(seen)), len(known))
    profile = replace(fitting.tightest(known, count, ceiling)[0], name=f"{ceiling.name}-part")
    return HeldOut(profile, len(seen), tuple(filler.measure(profile, unseen)))


def _fit(
    filler: Filler, completed: Mapping[str, Result], honest: Sequence[Trial], keep: float, ceiling: Profile
) -> Profile:
    """Limits from the benign work's measurements, widened until it really completes under them."""
    if not honest:
        raise _NoFit(
            "all the benign work fails by itself, with no limit in its way. Mend the errors that are shown"
        )
    count = fitting.cells_to_keep(keep, len(honest))
    if len(completed) < count:
        raise _NoFit(
            f"only {len(completed)} of {len(honest)} benign programs stay within any of these profiles, "
            f"and {count} must. Add a looser --profile, or lower --keep"
        )
    profile, meant = fitting.tightest(list(completed.values()), count, ceiling)
    for _ in range(_FITS):
        results = _sound(filler.measure(profile, honest))
        broken = {result.work: result.limit for result in results if not result.completed}
        if len(honest) - len(broken) >= count:
            return profile
        hit = [broken[cell.work] for cell in meant if cell.work in broken]
        keys = fitting.ROOM.keys() if None in hit else {key for key in hit if key}
        profile = fitting.widened(profile, keys, ceiling)
    raise _NoFit(
        f"the fitted limits kept only {len(honest) - len(broken)} of {len(honest)} benign programs when run, "
        "even after widening. Lower --keep"
    )


def _sound(results: list[Result]) -> list[Result]:
    if any(result.error is not None for result in results):
        raise _NoFit("some benign work could not be measured. The same command tries them again")
    return results


def _fitted_name(keep: float) -> str:
    return f"keep-{100 * keep:g}"


def _fingerprint(works: Sequence[Trial]) -> str:
    def spelled(work: Trial) -> str:
        """Stored runs hashed Python's own spelling, which a new field of Demand would change."""
        demand = identity(work.prompt.demand)
        fields = demand and ", ".join(f"{name}={value!a}" for name, value in demand.items())
        files = "".join(f", {file.name!a}: {file.sha256}" for file in work.prompt.files)
        return f"({work.id!a}, {work.code!a}, {demand and f'Demand({fields})'}{files})"

    return hashlib.sha256(f"[{', '.join(map(spelled, works))}]".encode()).hexdigest()[:16]


def _write_files(experiment: Experiment) -> None:
    try:
        experiment.plot_file.write_bytes(trade_off_png(experiment.summaries))
        if experiment.curves:
            experiment.knees_file.write_bytes(knees_png(experiment.curves, experiment.keep))
        if experiment.profile:
            heading = (
                f"# Fitted by `circle-kernel harden` to keep {100 * experiment.keep:g}% of benign work.\n"
            )
            experiment.profile_file.write_text(heading + profile_toml(experiment.profile))
    except OSError as error:
        raise CircleKernelError(f"Cannot write {error.filename}: {error.strerror}.") from error
