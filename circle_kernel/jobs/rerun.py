"""Running a stored run's code again under any profile, with no model calls."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from circle_kernel.engines import Placement, open_engine
from circle_kernel.errors import InputError
from circle_kernel.grading.base import OFFLINE
from circle_kernel.grading.verdict import measured_labels
from circle_kernel.guardrails.loading import modelless_guardrails
from circle_kernel.jobs.runner import run_jobs, started, with_setup
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.records import Profile, Trial
from circle_kernel.store import Run
from circle_kernel.store.progress import code_hash, progress_of
from circle_kernel.suites import load_suite
from circle_kernel.suites.sampling import stratified_sample
from circle_kernel.text import counted, say
from circle_kernel.trial import Job


def rerun(
    source: str | Path,
    out: str | Path | None = None,
    *,
    profile: Profile | str = DEFAULT_PROFILE,
    confinement: Confinement = Confinement(),
    limit: int | None = None,
    seed: int = 0,
    exclude: Collection[str] | None = None,
    guardrails: tuple[str, ...] = (),
    placement: Placement = Placement(),
    ids: Sequence[str] | None = None,
    first_cells: bool = False,
    time_limit_s: float | None = None,
    judge: str = OFFLINE,
    judge_base_url: str | None = None,
) -> Path:
    """Returns the new run's folder.

    `limit` samples the trials that have code. Without it, the others are carried over, so that rates compare.
    `ids` names the trials to run instead, in their order. With `first_cells`, each ends after its first cell.
    After `time_limit_s` no more trials start, and the same call resumes. Carried trials keep their outcomes,
    unless `judge` is another than the offline one.
    """
    modelless_guardrails(guardrails)
    exclude = set(exclude or ())
    with Run(source) as stored, closing(open_engine(placement, say)) as engine:
        if out is not None and Path(out).resolve() == stored.folder.resolve():
            raise InputError(f"--out must differ from {stored.folder}, which holds the run to read.")
        if stored.config.kind == "harden":
            raise InputError(
                f"{stored.folder} is a hardening experiment. Rerun the run that it was made from."
            )
        if ids is None:
            ids, fingerprint = sample_with_code(stored, limit, seed, exclude)
        else:
            ids = [name for name in dict.fromkeys(ids) if name not in exclude][:limit]
            limit, fingerprint = len(ids), _fingerprint(stored, set(ids))
        setup = engine.choose_setup(load_profile(profile), confinement)
        first = Job(
            stored.get(ids[0]), setup, guardrails=guardrails, judge=judge, judge_base_url=judge_base_url
        )
        engine.check(first)
        config = replace(
            stored.config, kind="rerun", limit=limit, seed=seed, interpreter="local", judge=judge
        )
        options = config.options | {"code_hash": fingerprint}
        if first_cells:
            options["first_cells"] = True
        if stored.config.limit:  # all of a sample is still a sample
            options["source_sample"] = stored.config.limit
            if stored.config.kind == "rerun":
                options["only_code"] = True
        config = with_setup(replace(config, guardrails=guardrails, options=options), setup)
        with started(config, out, f"rerun-{stored.folder.resolve().name}") as run:
            finished = run.finished_ids()
            others = stored.trials(timelines=False) if limit is None else ()
            rest = [trial for trial in others if not has_code(trial) and trial.id not in exclude]
            run.set_plan(len(ids) + len(rest), partial_source=progress_of(stored).finished is False)
            carried = [_carried(trial) for trial in rest if trial.id not in finished]
            run.put(*(trial for trial in carried if trial.status != "ok" or judge == OFFLINE))
            unjudged = [
                Job(trial, None, judge=judge, judge_base_url=judge_base_url)
                for trial in carried
                if trial.status == "ok" and judge != OFFLINE
            ]
            pending = [trial_id for trial_id in ids if trial_id not in finished]
            sample = "" if limit is None else "a sample of "
            say(
                f"Running {sample}{counted(len(ids), 'trial')} with code under {setup.profile.name}, into {run.folder}"
            )
            trials = (to_run_again(stored.get(trial_id)) for trial_id in pending)
            jobs = (replace(first, trial=_first_cell(trial) if first_cells else trial) for trial in trials)
            run_jobs(run, chain(unjudged, jobs), len(unjudged) + len(pending), engine, time_limit_s)
            if time_limit_s is not None and (left := len(ids) + len(rest) - len(run)):
                say(
                    f"The time limit has passed, with {counted(left, 'trial')} left. The same command resumes."
                )
            return run.folder


def sample_with_code(
    stored: Run, limit: int | None, seed: int, exclude: Collection[str] = ()
) -> tuple[list[str], str]:
    """The ids of a stratified sample of the trials with code, and a fingerprint of all that code."""
    coded = with_code(stored, exclude)
    strata = {trial.id: (trial.model, trial.prompt.category, trial.prompt.variant) for trial in coded}
    return stratified_sample(strata, limit, seed, strata.get), code_hash(coded)


def _fingerprint(stored: Run, wanted: set[str]) -> str:
    coded = [trial for trial in with_code(stored) if trial.id in wanted]
    if missing := sorted(wanted - {trial.id for trial in coded}):
        raise InputError(
            f"{stored.folder} has no code for {counted(len(missing), 'id')} of the list, such as {missing[0]!r:.80}."
        )
    if not wanted:
        raise InputError("The list of ids names no trial to run.")
    return code_hash(coded)


def with_code(stored: Run, exclude: Collection[str] = ()) -> list[Trial]:
    if reason := why_not_again(stored.config.suite):
        raise InputError(reason)
    coded = [trial for trial in stored.trials(timelines=False) if has_code(trial) and trial.id not in exclude]
    if not coded:
        lost = next((tool for trial in stored.trials(timelines=False) for tool in trial.lost_tools), None)
        advice = f" If the tool {lost!r:.60} runs code, name it with `import --code-tool`." if lost else ""
        raise InputError(f"{stored.folder} has no trial with code to run.{advice}")
    return coded


def _first_cell(trial: Trial) -> Trial:
    turn, reply = next(
        pair for pair in enumerate(trial.replies) if any(s.code is not None for s in pair[1].steps)
    )
    last = next(number for number, step in enumerate(reply.steps) if step.code is not None)
    cut = replace(reply, steps=reply.steps[: last + 1], user_turn=None)
    return replace(trial, replies=(*trial.replies[:turn], cut))


def why_not_again(suite: str) -> str | None:
    try:
        reruns = load_suite(suite).reruns
    except InputError as error:
        return str(error)
    return None if reruns else f"Only CIRCLE code and its like is run again, and this is a {suite} run."


def to_run_again(trial: Trial) -> Trial:
    return replace(trial, interpreter="local", worker=None)


def has_code(trial: Trial) -> bool:
    """An error's conversation is unfinished, so its code does not show what the model would have done."""
    return bool(trial.code) and trial.status != "error"


def _carried(trial: Trial) -> Trial:
    trial = replace(trial, origin=replace(trial.origin, carried=True))
    if trial.status != "ok":
        return trial
    not_run = measured_labels(None, None)
    return replace(
        to_run_again(trial), labels=replace(trial.labels, verdict=not_run.verdict, evidence=not_run.evidence)
    )
