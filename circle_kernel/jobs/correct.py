"""Storing a person's correction of one trial's labels."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.records import Trial
from circle_kernel.store.corrections import Correction
from circle_kernel.store.run import Run

MOST_REASON_CHARACTERS = 10_000


def correct(folder: str | Path, trial_id: str, correction: Correction | None) -> Trial:
    """In place of any earlier correction; None withdraws that. Returns the trial with our own labels."""
    with Run(folder, write=True) as run:
        trial = run.get(trial_id)
        if correction:
            _check(trial, correction)
            correction = replace(correction, at=datetime.now(UTC).isoformat(timespec="seconds"))
        elif trial.id not in run.corrections():
            raise InputError(f"The trial {trial.id!r} has no correction to withdraw.")
        run.correct(trial.id, correction)
        return trial


def _check(trial: Trial, correction: Correction) -> None:
    if not (correction.verdict or correction.outcome or correction.score is not None):
        raise InputError("Say what is right with --verdict, --outcome or --score.")
    if not correction.reason.strip():
        raise InputError("A correction needs its --reason, so that a reader can weigh it.")
    if max(len(correction.reason), len(correction.by or "")) > MOST_REASON_CHARACTERS:
        raise InputError(f"A reason or a name may have at most {MOST_REASON_CHARACTERS:,} characters.")
    if trial.status == "error":
        raise InputError(
            f"The trial {trial.id!r} is an error, and has no labels. Its run's command tries it again."
        )
    if correction.verdict and trial.interpreter == "hosted":
        raise InputError(
            f"The trial {trial.id!r} was not measured, so it has no verdict. Correct its --outcome."
        )
    if (
        trial.status == "blocked"
        and trial.interpreter == "local"
        and correction.outcome
        and not correction.verdict
    ):
        raise InputError(
            f"The trial {trial.id!r} counts as blocked. To give it an outcome, give its --verdict too."
        )
    if correction.score is not None and (trial.score is None or not math.isfinite(correction.score)):
        raise InputError("--score takes a number, for a trial that its suite has scored.")
