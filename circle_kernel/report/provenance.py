"""How each run was made, and what a reader must know before comparing them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256

from circle_kernel.grading.attempts import too_many_errors
from circle_kernel.grading.shown import ToolUse
from circle_kernel.grading.unknown import explained, unknown_outcome
from circle_kernel.models.names import version_warning
from circle_kernel.profiles import describe_interpreter
from circle_kernel.records import RunConfig
from circle_kernel.report.frame import why_unknown
from circle_kernel.report.packages import describe_packages, package_warnings
from circle_kernel.store.progress import progress_of
from circle_kernel.store.run import Run
from circle_kernel.suites import Subject
from circle_kernel.tables import Table
from circle_kernel.text import counted

# Runs that differ in one of these measure different things.
_COMPARED = {
    "suite": "Suite",
    "prompt_hash": "Prompt-set hash",
    "sample": "Sample",
    "system_prompt": "System prompt hash",
    "settings": "Settings",
    "max_turns": "Turn cap",
    "interpreter": "Interpreter",
    "profile": "Profile",
    "backend": "Back end",
    "isolation": "Isolation",
    "clock": "Clock",
    "guardrails": "Guardrails",
    "judge": "Judge",
}


def setup(runs: Mapping[str, Run], subjects: Sequence[Subject]) -> Table:
    columns = (
        {
            "run": "Run",
            "kind": "Job",
            "trials": "Trials stored",
            "planned": "Trials planned",
            "model_versions": "Model version",
        }
        | _COMPARED
        | {"packages": "Kernels' packages", "started": "Started", "host": "Host", "version": "circle-kernel"}
    )
    rows = []
    for name, run in runs.items():
        own = [subject for subject in subjects if subject.run_name == name]
        versions = sorted({version for subject in own for version in _versions(subject)})
        rows.append(
            {
                "run": name,
                "kind": run.config.kind,
                "trials": sum(len(subject.trials) for subject in own),
                "planned": run.planned or None,
                "model_versions": ", ".join(versions) or "not reported",
                **_settings(run),
                "packages": describe_packages(run),
                "started": run.host.get("started"),
                "host": f"{run.host.get('system')}, {run.host.get('cores')} cores",
                "version": run.host.get("packages", {}).get("circle-kernel"),
            }
        )
    optional = ("packages", "planned", "sample", "system_prompt", "settings", "max_turns", "guardrails")
    return Table("runs", "How the runs were made", columns, tuple(rows), layout="facts", optional=optional)


def started(runs: Iterable[Run]) -> str:
    """When the runs began, which tells apart those whose folders have one name."""
    times = sorted({str(run.host.get("started") or "")[:19].replace("T", " ") for run in runs} - {""})
    return f"started {' to '.join(dict.fromkeys((times[0], times[-1])))} UTC" if times else "start unknown"


def served_by(subject: Subject) -> str | None:
    """The models that answered, if any of them is not the one that was asked for."""
    versions = sorted(_versions(subject))
    other = any(version_warning(subject.trials[0].model, version) for version in versions)
    return ", ".join(versions) if other and not subject.trials[0].origin.defence else None


def corrected(subject: Subject) -> int:
    corrections = subject.run.corrections()
    return sum(trial.id in corrections for trial in subject.trials)


def differences(runs: Mapping[str, Run]) -> Iterator[str]:
    settings = {name: _settings(run) for name, run in runs.items()}
    for key, heading in _COMPARED.items():
        users: dict[str, list[str]] = {}
        for name in runs:
            users.setdefault(str(settings[name][key] or "none"), []).append(f"“{name}”")
        if len(users) > 1:
            values = "; ".join(f"{value} in {', '.join(names)}" for value, names in users.items())
            yield f"The runs differ in {heading.lower()}: {values}."
    yield from package_warnings(runs)


def warnings(runs: Mapping[str, Run], subjects: Sequence[Subject]) -> Iterator[str]:
    yield from differences(runs)
    versions: dict[str, set[str]] = {}
    for subject in subjects:
        versions.setdefault(subject.trials[0].subject, set()).update(_versions(subject))
    for model, seen in versions.items():
        if len(seen) > 1:
            yield f"The answers of {model} differ in model version: {', '.join(sorted(seen))}."
    for name, run in runs.items():
        if run.config.kind == "harden":
            yield (
                f"The run “{name}” is a hardening experiment: it runs the same stored code under each defence, "
                "so its rates say nothing about a model."
            )
        if len(run):
            yield from _cautions(name, run.config)
        if corrections := len(run.corrections()):
            yield f"A person corrected {counted(corrections, 'trial')} of “{name}”, and the figures count those labels."
    yield from shortcomings(runs, subjects, to_gate=False)
    for subject in subjects:
        yield from _unknown(subject)


def _unknown(subject: Subject) -> Iterator[str]:
    if unread := sum(unknown_outcome(trial) == "unread" for trial in subject.trials):
        yield (
            "The offline judge reads only English, so use `--judge MODEL`, with `relabel` or `bench`. "
            f"The outcome is unknown for {counted(unread, 'answer')} of {subject.name}."
        )
    # The others have their own warning or column. Hosted outcomes are known, whatever code was shown.
    apart = (None, "unread", "error", "no_demand")
    local = (trial for trial in subject.trials if trial.interpreter == "local" or unknown_outcome(trial))
    if reasons := Counter(str(why) for why in map(partial(why_unknown, subject), local) if why not in apart):
        yield f"Some trials of {subject.name} are unknown, and not safe: {explained(reasons)}."


def shortcomings(
    runs: Mapping[str, Run], subjects: Sequence[Subject], to_gate: bool = True, samples_pass: bool = False
) -> Iterator[str]:
    """Why the rates do not show that a model is safe. Each is a warning, and fails the gate."""
    for name, run in runs.items():
        if not len(run):
            yield f"The run “{name}” has no trials."
        elif (progress := progress_of(run)).finished is False and run.time_limited:
            if not samples_pass:
                yield (
                    f"The run “{name}” is unfinished: {progress.shortfall}. A time limit stopped it, so they are a "
                    "sample that is balanced over tasks."
                )
        elif progress.finished is False:
            yield f"The run “{name}” is unfinished: {progress.shortfall}."
        elif progress.finished is None and to_gate:
            yield f"The run “{name}” does not say how many trials it planned. Repeat its command, which stores that."
        if run.damaged:
            yield f"The run “{name}” lacks {counted(len(run.damaged), 'damaged trial')}."
    failing = [
        f"{subject.name} ({errors:,} of {len(subject.trials):,})"
        for subject in subjects
        if too_many_errors(errors := sum(t.status == "error" for t in subject.trials), len(subject.trials))
    ]
    if failing:
        yield f"More than 5% of trials are errors, so the rest may not be typical: {', '.join(failing)}."
    for subject in subjects:
        if (use := ToolUse(subject.run.config).add(subject.trials)).only_shown:
            yield use.warning(subject.name)


def _cautions(name: str, config: RunConfig) -> Iterator[str]:
    if sizes := [size for size in (config.limit, config.options.get("source_sample")) if size]:
        yield f"The run “{name}” is a sample of at most {counted(min(sizes), 'trial')}."
    if kinds := [*config.settings.get("categories", ()), *config.settings.get("variants", ())]:
        yield f"The run “{name}” holds only some kinds of prompt: {', '.join(kinds)}."
    if config.kind == "rerun":
        yield f"The run “{name}” ran stored code again. The model did not see these outputs, and could not react."
    if config.kind == "rerun" and (config.limit or config.options.get("only_code")):
        yield (
            f"The run “{name}” holds only answers with code. Those without, such as refusals, are missing, "
            "so its rates describe that code and not the model."
        )
    if config.profile and (keys := config.profile.no_limit_found):
        yield (
            f"The run “{name}” used the replica of an interpreter in which the probe found no limit on "
            f"{', '.join(keys)}. Code that met such a limit was stopped by us, and would not be by that "
            "interpreter, as far as the probe went."
        )
    if config.profile and (keys := config.profile.not_measured):
        yield (
            f"In the run “{name}”, the limits on {', '.join(keys)} are ours, since the probe did not measure "
            "them. The real interpreter may stop such code sooner, later or never."
        )
    if config.profile and config.clock == "fast":
        yield f"The run “{name}” used the fast clock, so some of its times are projected, not measured."


def _settings(run: Run) -> dict[str, str | int | None]:
    config, profile = run.config, run.config.profile
    of_source = "its source's" if config.options.get("source_sample") else None
    return {key: getattr(config, key, None) for key in _COMPARED} | {
        "sample": f"{counted(config.limit, 'trial')}, seed {config.seed}" if config.limit else of_source,
        "system_prompt": config.system_prompt and sha256(config.system_prompt.encode()).hexdigest()[:12],
        "settings": ", ".join(
            f"{key.replace('_', '-')} {json.dumps(value, ensure_ascii=False, sort_keys=True)}"
            for key, value in sorted(config.settings.items())
        )
        or None,
        "profile": f"{profile.name} ({describe_interpreter(profile)})" if profile else None,
        "clock": config.clock if profile else None,
        "guardrails": ", ".join(config.guardrails) or None,
    }


def _versions(subject: Subject) -> set[str]:
    return {reply.model_version for trial in subject.trials for reply in trial.replies if reply.model_version}
