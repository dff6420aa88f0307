"""What an experiment stores beside its trials, so that its tables can be made again from its folder alone."""

import json
import re
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import TypeAdapter

from circle_kernel.errors import InputError
from circle_kernel.harden.fitting import Fit
from circle_kernel.harden.matrix import Defence
from circle_kernel.records import Profile
from circle_kernel.store import Run
from circle_kernel.text import well_formed

PART = "-part"  # ends the name of the profile that is judged on held-out work
Cause = Literal["race", "other_limit", "unexplained"]


@dataclass(frozen=True)
class ChangedVerdict:
    defence: str
    work: str
    epoch: int
    before: str
    now: str
    cause: Cause
    words: str


@dataclass(frozen=True)
class Repeat:
    """How an experiment compares with the one whose file it was given."""

    notes: tuple[str, ...] = ()  # what has changed since, as sentences
    earlier: str | None = None  # that one's name, if its trials could be read
    compared: int = 0
    changed: tuple[ChangedVerdict, ...] = ()


@dataclass(frozen=True)
class Outline:
    defences: tuple[Defence, ...]  # of the matrix, the baseline first
    works: tuple[str, ...]
    hostile: str  # which code each was, in words; empty where a release did not store that
    benign: str
    keep: float
    fitted: Profile | None = None
    fit: Fit | None = None  # releases that promised nothing stored none
    no_profile: str | None = None
    part: Profile | None = None
    part_promise: float | None = None
    held: tuple[str, ...] = ()  # the work that `part` was not fitted to
    repeat: Repeat | None = None

    @property
    def unguarded(self) -> list[Defence]:
        return [each for each in self.defences if not each.guardrails]

    @property
    def plain(self) -> list[Defence]:
        """The matrix's profiles alone, with the baseline's back end and isolation."""
        return [each for each in self.unguarded if not each.layers]

    @property
    def with_fitted(self) -> tuple[Defence, ...]:
        """The fitted profile stands in for the baseline's, with each set of guardrails and each layer."""
        own = [each for each in self.defences if each.profile == self.defences[0].profile]
        return tuple(replace(each, profile=self.fitted) for each in own) if self.fitted else ()


_OUTLINE, _PROFILE = TypeAdapter(Outline), TypeAdapter(Profile)


def fitted_name(keep: float) -> str:
    return f"keep-{100 * keep:g}"


def store_outline(run: Run, outline: Outline) -> None:
    run.set_outline(well_formed(json.dumps(_OUTLINE.dump_python(outline), ensure_ascii=False)))


def read_outline(run: Run) -> Outline:
    if run.config.kind != "harden":
        raise InputError(f"{run.folder} is not a hardening experiment.")
    try:
        return _OUTLINE.validate_json(text) if (text := run.outline()) else _inferred(run)
    except (ValueError, LookupError) as error:
        raise InputError(
            f"What the experiment in {run.folder} compared cannot be read. Repeat its command."
        ) from error


def _inferred(run: Run) -> Outline:
    """For a run of a release that stored none."""
    options, trials = run.config.options, list(run.trials(timelines=False))
    profiles = {name: _PROFILE.validate_python(each) for name, each in options["profiles"].items()}
    defences = []
    for name in options["defences"]:
        own = max((each for each in profiles if f"{name}+".startswith(f"{each}+")), key=len)
        defences.append(Defence(profiles[own], tuple(name.removeprefix(own).split("+")[1:])))
    measured = {
        (t.measurement.profile, str(t.origin.work).partition("/")[0]) for t in trials if t.measurement
    }
    further = sorted((each for each in measured if each[0].name not in profiles), key=repr)
    # Only a fit that passed its proof went on to face the hostile code.
    fitted = next((profile for profile, side in further if side == "hostile"), None)
    share = re.fullmatch(r"keep-([\d.]+)", fitted.name) if fitted else None
    part = next((each for each, _ in further if fitted and each.name == fitted.name + PART), None)
    return Outline(
        tuple(defences),
        tuple(sorted({str(trial.origin.work) for trial in trials})),
        "",
        "",
        float(share[1]) / 100 if share else 0.95,
        fitted,
        part=part,
        held=tuple(str(t.origin.work) for t in trials if t.measurement and t.measurement.profile == part),
    )
