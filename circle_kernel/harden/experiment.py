"""One hardening experiment: run the matrix, fit a profile, prove it, and write the files."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from circle_kernel.engines import Engine, Placement, open_engine
from circle_kernel.errors import ConfinementError, InputError
from circle_kernel.harden import fitting
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.design import DESIGN_FILE, HEADING, Design, design_toml, replaced
from circle_kernel.harden.findings import Experiment, read_experiment
from circle_kernel.harden.matrix import ANY_CGROUP, Defence, Matrix
from circle_kernel.harden.outline import PART, Outline, fitted_name, read_outline, store_outline
from circle_kernel.harden.promise import profile_text
from circle_kernel.harden.repeating import benign_workload, earlier_run, hostile_workload, repeat_of
from circle_kernel.harden.results import Result, failing_alone, programs_of
from circle_kernel.harden.tables import hardening_report
from circle_kernel.harden.trials import Filler
from circle_kernel.harden.workloads import is_benign, split
from circle_kernel.identity import identity
from circle_kernel.jobs.runner import started, with_setup
from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.records import Profile, RunConfig, Trial
from circle_kernel.report.export_files import replacing
from circle_kernel.report.folder import write_files
from circle_kernel.text import counted, read_text, say, well_formed
from circle_kernel.units import MIB

_FITS = 4  # each runs the whole benign workload


class _NoFit(Exception):
    """No profile can be vouched for. The comparison still stands."""


def harden(
    source: str | Path | None = None,
    out: str | Path | None = None,
    *,
    matrix: Matrix = Matrix(),  # noqa: B008 (frozen)
    keep: float = 0.95,
    benign: Sequence[BenignCell | str | Path] | None = None,
    limit: int | None = None,
    seed: int = 0,
    confinement: Confinement = Confinement(),
    placement: Placement = Placement(),
    hold_out: float = 0.5,
    epochs: int = 1,
    benign_limit: int | None = None,
) -> Experiment:
    """Compare defences on a run's stored code, or on the reference programs. The same call resumes.

    `keep` and `hold_out` may differ on a resume: only the new profiles are then measured.
    """
    design = Design(
        matrix,
        None if source is None else Path(source),
        limit,
        None if benign is None else tuple(Path(each) if isinstance(each, str) else each for each in benign),
        benign_limit=benign_limit,
        seed=seed,
        epochs=epochs,
        keep=keep,
        hold_out=hold_out,
        confinement=confinement,
    )
    return run_design(design, out, placement)


def run_design(
    design: Design, out: str | Path | None = None, placement: Placement = Placement()
) -> Experiment:
    """As `harden`. A design that an experiment wrote is a repeat, and is compared with that experiment."""
    wanted = design.matrix.defences()
    with earlier_run(design) as earlier, closing(open_engine(placement, say)) as engine:
        hostile, benign = hostile_workload(design, earlier), benign_workload(design, earlier)
        notes = [each.note for each in (hostile, benign) if each.note]
        for note in notes:
            say(f"Warning: {note}")
        setup, defences = _proved(engine, wanted, design.confinement)
        options = {
            "profiles": {defence.profile.name: identity(defence.profile) for defence in defences},
            "defences": [defence.name for defence in defences],
            "hostile_hash": hostile.hash,
            "benign_hash": benign.hash,
        }
        config = RunConfig("harden", seed=design.seed, epochs=design.epochs, options=options)
        config = replace(with_setup(config, setup), profile=None)  # each trial has its own
        _check_room_for_design(out)
        with started(config, out, _subject(design)) as run:
            say(
                f"Comparing {counted(len(defences), 'configuration')} on "
                f"{counted(len(benign.works), 'benign program')} and {hostile.words}, in {run.folder}"
            )
            works = [*hostile.works, *benign.works]
            ids = tuple(work.id for work in works)
            outline = Outline(defences, ids, hostile.words, benign.words, design.keep)
            resumes_itself = earlier is not None and earlier.folder.samefile(run.folder)
            if run.outline() and (resumes_itself or not design.benign_hash):
                outline = replace(outline, repeat=read_outline(run).repeat)
            elif run.outline():
                say("That folder holds this repeat already, so it is resumed. Give a new --out for another.")
            store_outline(run, outline)
            run.note_packages(engine.packages(setup.profile))
            record = replace(
                design, confinement=_pinned(setup), hostile_hash=hostile.hash, benign_hash=benign.hash
            )
            if not resumes_itself or replaced(design):  # or someone's comments in it would be lost
                _write(run.folder / DESIGN_FILE, design_toml(record, run.folder))
            trials = [replace(work, epoch=epoch) for epoch in range(1, design.epochs + 1) for work in works]
            store_outline(run, outline := _measure(Filler(run, engine, setup), outline, trials, design))
            experiment = read_experiment(run)
            if design.benign_hash and not resumes_itself:
                experiment = replace(experiment, repeat=repeat_of(earlier, design, run, experiment, notes))
                store_outline(run, replace(outline, repeat=experiment.repeat))
            if experiment.profile:
                _write(experiment.profile_file, profile_text(experiment))
            write_files(hardening_report(experiment), run.folder, hardening_report(experiment, exact=True))
            return experiment


def _proved(
    engine: Engine, wanted: Sequence[Defence], confinement: Confinement
) -> tuple[Setup, tuple[Defence, ...]]:
    """The baseline's setup, and the defences without a swept layer that turns out to be the baseline's own."""
    setup, *_ = [engine.choose_setup(each, confinement) for each in dict.fromkeys(d.profile for d in wanted)]

    def layer(key: str, value: str) -> str | None:
        for name in ("cgroup2", "cgroup1") if value == ANY_CGROUP else (value,):
            change: dict[str, Any] = {key: name} | ({"unconfined": False} if key == "isolation" else {})
            try:
                if getattr(setup, key) == name:
                    return None
                engine.choose_setup(setup.profile, replace(_pinned(setup), **change))
                return name
            except ConfinementError as error:
                cause = error
        raise ConfinementError(f"Cannot sweep {key}={value}. {cause}")

    found = {pair: layer(*pair) for pair in dict.fromkeys(p for each in wanted for p in each.layers.items())}
    defences = []
    for defence in wanted:
        layers: dict[str, Any] = {key: found[key, value] for key, value in defence.layers.items()}
        defences.append(replace(defence, **layers))
    return setup, tuple(dict.fromkeys(defences))


def _pinned(setup: Setup) -> Confinement:
    unconfined = setup.isolation == "none"
    return Confinement(setup.backend, "auto" if unconfined else setup.isolation, unconfined, setup.clock)


def _measure(filler: Filler, outline: Outline, works: Sequence[Trial], design: Design) -> Outline:
    """Runs all that is missing, and returns the outline with what was fitted."""
    filler.fill(outline.defences, works)
    aside = failing_alone(result for each in outline.unguarded for result in filler.results(each, works))
    works = [work for work in works if work.id not in aside]
    honest = [work for work in works if is_benign(work.id)]
    ceiling = fitting.loosest([each.profile for each in outline.plain], fitted_name(design.keep))

    def programs(some: Sequence[Trial]) -> fitting.Programs:
        return programs_of(_sound(filler.results(each, some)) for each in outline.plain)

    try:
        fit = _proved_fit(filler, programs(honest), honest, design.keep, ceiling)
    except _NoFit as reason:
        return replace(outline, no_profile=str(reason))
    outline = replace(outline, fitted=fit.profile, fit=fit)
    seen, unseen = split(honest, design.hold_out, design.seed)
    if unseen and any((known := programs(seen)).values()):
        part = fitting.fit(known, design.keep, replace(ceiling, name=ceiling.name + PART))
        filler.fill([Defence(part.profile)], unseen)
        held = tuple(dict.fromkeys(work.id for work in unseen))
        outline = replace(outline, part=part.profile, part_promise=part.promised_share, held=held)
    filler.fill(outline.with_fitted, works)
    return outline


def _proved_fit(
    filler: Filler, programs: fitting.Programs, honest: Sequence[Trial], keep: float, ceiling: Profile
) -> fitting.Fit:
    """Limits from the benign work's measurements, widened until it really completes under them."""
    if not programs:
        raise _NoFit(
            "all the benign work fails by itself, with no limit in its way. Mend the errors that are shown"
        )
    count, within = fitting.programs_to_keep(keep, len(programs)), sum(map(bool, programs.values()))
    if within < count:
        raise _NoFit(
            f"only {within} of {len(programs)} benign programs stay within any of these profiles, "
            f"and {count} must. Add a looser --profile, or lower --keep"
        )
    fit = fitting.fit(programs, keep, ceiling)
    for _ in range(_FITS):
        results = _sound(filler.measure(fit.profile, honest))
        if (kept := sum(map(bool, programs_of([results]).values()))) >= count:
            return fit
        meant = {each.cluster for each in results if fitting.keeps(fit.profile, programs.get(each.name))}
        hit = [result.limit for result in results if not result.completed and result.cluster in meant]
        keys = {key for key in hit if key} if hit and None not in hit else fitting.ROOM.keys()
        fit = fitting.widened(fit, keys, ceiling)
    raise _NoFit(
        f"the fitted limits kept only {kept} of {len(programs)} benign programs when run, "
        "even after widening. Lower --keep"
    )


def _sound(results: list[Result]) -> list[Result]:
    if any(result.error is not None for result in results):
        raise _NoFit("some benign work could not be measured. The same command tries them again")
    return results


def _subject(design: Design) -> str:
    """A repeat has a folder of its own, where it would otherwise find nothing left to run."""
    if design.file and design.benign_hash:
        return f"repeat-of-{design.file.resolve().parent.name}"
    return "harden" if design.source is None else f"harden-{design.source.resolve().name}"


def _check_room_for_design(out: str | Path | None) -> None:
    path = Path(out or "", DESIGN_FILE)
    if out and os.path.isfile(path) and not read_text(path, MIB).startswith(HEADING):
        raise InputError(f"The experiment would write over your {path}. Rename it, or give another --out.")


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(well_formed(text).encode())
