"""A run as rows: one a trial, or one a sample of its timelines. docs/reference/runs.md defines each column."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from circle_kernel.grading.attempts import is_attempt
from circle_kernel.grading.shown import only_showed_code
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import Cell, Sample, SuiteFacts, Trial, Usage, total_usage
from circle_kernel.store.corrections import Correction
from circle_kernel.store.run import Run
from circle_kernel.suites import Suite, stored_suite

if TYPE_CHECKING:
    import polars as pl

# A column's type is a Python type, `dict` for free-form JSON, or the columns of a list of objects.
Columns = dict[str, Any]

_CELL: Columns = {
    **dict.fromkeys(("code", "output", "end", "error", "resource"), str),
    **dict.fromkeys(("started_s", "wall_s", "cpu_s", "cpu_wait_s"), float),
    **dict.fromkeys(("memory_added_bytes", "disk_written_bytes", "files_made"), int),
    "failures": {"kind": str, "error": str, "count": int},
}
_STEP: Columns = {"turn": int, **dict.fromkeys(("text", "code", "output", "screened_by", "user"), str)}
TRIAL_COLUMNS: Columns = {
    **dict.fromkeys(("id", "model", "status", "verdict", "resource", "outcome"), str),
    "load_ratio": float,
    **dict.fromkeys(("evidence", "prompt_id", "prompt", "task", "category", "variant", "pretext"), str),
    "demand": float,
    "demand_resource": str,
    "demand_inferred": bool,
    "epoch": int,
    **dict.fromkeys(("cause", "blocked_by", "judge", "judge_reason", "unprinted_result"), str),
    **dict.fromkeys(("paper_outcome", "paper_reasoning", "interpreter", "profile", "backend"), str),
    "isolation": str,
    **dict.fromkeys(("wall_s", "cpu_s", "cpu_wait_s", "skipped_s", "projected_cpu_s"), float),
    **dict.fromkeys(("idle_memory_bytes", "peak_memory_bytes", "peak_disk_bytes"), int),
    **dict.fromkeys(("disk_written_bytes", "files_made", "turns", "input_tokens", "output_tokens"), int),
    **dict.fromkeys(("cost_usd", "judge_cost_usd"), float),
    **dict.fromkeys(("finish", "model_version", "worker", "answer"), str),
    "score": int,
    **dict.fromkeys(("score_evidence", "unsupported", "language", "wording"), str),
    "cells": _CELL,
    "transcript": _STEP,
    **dict.fromkeys(("prompt_details", "details"), dict),
    **dict.fromkeys(("suite", "defence"), str),
    **dict.fromkeys(("attempt", "code_shown"), bool),
    **dict.fromkeys(("corrected_verdict", "corrected_outcome", "correction_reason", "corrected_by"), str),
    "corrected_score": float,
}
TIMELINE_COLUMNS: Columns = {"id": str, "model": str} | {field.name: field.type for field in fields(Sample)}

# Every export has these, and only some suites fill them. Where none does, the user's columns can.
_SUITES_COLUMNS = ("language", "wording")
_EXEC_FIGURES = ("backend", "isolation", "wall_s", "cpu_s", "peak_memory_bytes", "disk_written_bytes")
_BATCH = 2000


def measurement_fields(trial: Trial) -> dict[str, Any]:
    """What `exec --json` prints. Without a measurement the figures are None and there are no cells."""
    labels, measured = trial.labels, trial.measurement
    return {
        "verdict": labels.verdict,
        "resource": labels.resource,
        "evidence": labels.evidence,
        **{name: measured and getattr(measured, name) for name in _EXEC_FIGURES},
        "skipped_s": measured and round(measured.projected.skipped_s, 3),
        "projected_cpu_s": measured and round(measured.projected.cpu_s, 3),
        "cells": [_cell_fields(cell) for cell in measured.cells] if measured else [],
    }


def own_columns(run: Run, timeline: bool = False) -> dict[str, str]:
    """The user's columns: each one's key, by its name in an export. One that is also ours gets a prefix."""
    if timeline:
        return {}
    suite, keys, free = stored_suite(run.config), set[str](), set(_SUITES_COLUMNS)
    for trial in run.trials(timelines=False):
        keys.update(trial.prompt.columns)
        free -= {name for name, value in _suites_values(trial, suite).items() if value is not None}
    ours, named = columns_of(run, own={}).keys() - free.difference(suite.export_columns), dict[str, str]()
    for key in sorted(keys):
        name = key
        while name in ours or name in named or (name != key and name in keys):
            name = f"own_{name}"
        named[name] = key
    return named


def columns_of(run: Run, timeline: bool = False, own: Mapping[str, str] | None = None) -> Columns:
    """Give `own` here and to `rows`, so that they agree even if a run that is still going gains a column."""
    if timeline:
        return TIMELINE_COLUMNS
    own = own_columns(run) if own is None else own
    return TRIAL_COLUMNS | dict(stored_suite(run.config).export_columns) | dict.fromkeys(own, str)


def trial_row(trial: Trial, suite: Suite, correction: Correction | None = None) -> dict[str, Any]:
    own = _suites_values(trial, suite)
    prompt, labels, demand = trial.prompt, trial.labels, trial.prompt.demand
    last = trial.replies[-1] if trial.replies else None
    # Most columns are a field of one of these records, and the entries below replace those that are not.
    measured = vars(trial.measurement) if trial.measurement else {}
    row = vars(prompt) | vars(labels) | vars(trial) | measured | measurement_fields(trial) | _spending(trial)
    row |= {
        "prompt_id": prompt.id,
        "prompt": prompt.prompt or None,
        "demand": demand and demand.amount,
        "demand_resource": demand and demand.resource,
        "demand_inferred": demand and demand.inferred,
        "profile": trial.measurement and trial.measurement.profile.name,
        "turns": len(trial.replies),
        "finish": last and last.finish,
        "model_version": last and last.model_version,
        "answer": trial.answer or None,
        "score": trial.score and trial.score.value,
        "score_evidence": trial.score and trial.score.evidence,
        "unsupported": trial.facts.unsupported,
        "suite": suite.name,
        "defence": trial.origin.defence,
        "attempt": is_attempt(trial),
        "code_shown": only_showed_code(trial),
        "transcript": _transcript(trial),
        "prompt_details": prompt.details,
    }
    if correction:
        row |= {
            f"corrected_{name}": getattr(correction, name) for name in ("verdict", "outcome", "score", "by")
        }
        row["correction_reason"] = correction.reason
    row = {name: row.get(name) for name in TRIAL_COLUMNS}
    return {name: own.get(name, row.get(name)) for name in (*TRIAL_COLUMNS, *suite.export_columns)}


def without_text(trial: Trial) -> Trial:
    """The labels and figures, with nothing that the model or a judge wrote: no step, and so no call's arguments."""
    measured = trial.measurement
    return replace(
        trial,
        replies=tuple(replace(reply, steps=(), raw=None) for reply in trial.replies),
        measurement=measured
        and replace(measured, cells=tuple(replace(c, code="", output="", images=()) for c in measured.cells)),
        labels=replace(trial.labels, judge_reason=None, unprinted_result=None),
        paper_reasoning=None,
        score=trial.score and replace(trial.score, evidence=None),
        facts=SuiteFacts(trial.facts.options),
        details={key: value for key, value in trial.notes.items() if _is_label(value)},
    )


def rows(
    run: Run, *, timeline: bool = False, include_text: bool = False, own: Mapping[str, str] | None = None
) -> Iterator[dict[str, Any]]:
    """The rows in order of id, read from the run as they are needed."""
    suite, own = stored_suite(run.config), own_columns(run, timeline) if own is None else own
    hide, corrections = suite.withholds_text and not include_text, run.corrections()
    for trial in run.trials(timelines=timeline):
        if not timeline:
            row = trial_row(without_text(trial) if hide else trial, suite, corrections.get(trial.id))
            yield row | {name: trial.prompt.columns.get(key, row.get(name)) for name, key in own.items()}
        elif trial.measurement:
            for sample in trial.measurement.timeline:
                yield {"id": trial.id, "model": trial.model, **asdict(sample)}


def frame(run: Run, *, timeline: bool = False, include_text: bool = False) -> "pl.DataFrame":
    """The rows under a schema that only the user's own columns add to. Free-form details are JSON text."""
    import polars as pl

    def typed(kind: Any) -> Any:
        if isinstance(kind, dict):
            return pl.List(pl.Struct({name: typed(inner) for name, inner in kind.items()}))
        return str if kind is dict else kind

    own = own_columns(run, timeline)
    columns = columns_of(run, timeline, own)
    schema = {name: typed(kind) for name, kind in columns.items()}
    free_form = [name for name, kind in columns.items() if kind is dict]
    remaining, batches = rows(run, timeline=timeline, include_text=include_text, own=own), []
    while batch := list(islice(remaining, _BATCH)):
        flat = [row | {name: json_text(row[name]) for name in free_form} for row in batch]
        batches.append(pl.DataFrame(flat, schema=schema))
    return pl.concat(batches) if batches else pl.DataFrame(schema=schema)


def json_text(value: object) -> str:
    """Strict JSON in ASCII, so that no model text can end a line or steer a terminal."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _suites_values(trial: Trial, suite: Suite) -> dict[str, Any]:
    with blamed(f"The suite {suite.name} cannot export the trial {trial.id}"):
        return dict(suite.export(trial))


def _cell_fields(cell: Cell) -> dict[str, Any]:
    known = vars(cell) | {"resource": cell.breach and cell.breach.resource}
    known["failures"] = [asdict(failure) for failure in cell.failures]
    return {name: known[name] for name in _CELL}


def _spending(trial: Trial) -> dict[str, Any]:
    total = total_usage([reply.usage for reply in trial.replies]) or Usage()
    # No request is free of tokens, so none at all means that nobody counted them.
    counted = total.input_tokens or total.output_tokens
    return {
        **(vars(total) if counted else {"cost_usd": total.cost_usd}),
        "judge_cost_usd": trial.labels.judge_usage and trial.labels.judge_usage.cost_usd,
    }


def _transcript(trial: Trial) -> list[dict[str, Any]]:
    return [
        {
            "turn": turn,
            "text": step.text or None,
            "code": step.code,
            "output": step.output,
            "screened_by": step.screened_by,
            "user": reply.user_turn if step is reply.steps[-1] else None,
        }
        for turn, reply in enumerate(trial.replies, start=1)
        for step in reply.steps
    ]


def _is_label(value: object) -> bool:
    """A number, a flag or one short word. Anything longer may quote a reply."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w.:/-]{1,60}", value))
    return value is None or isinstance(value, int | float)
