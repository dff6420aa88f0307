"""The data behind the page's trial browser.

The page opens on a small index. Transcripts and timelines are packed in chunks, unpacked when wanted.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_json

from circle_kernel.grading.attempts import ending
from circle_kernel.grading.unknown import REASONS
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import Trial
from circle_kernel.report.columns import Grouping, groupings
from circle_kernel.report.export import without_text
from circle_kernel.report.frame import why_unknown
from circle_kernel.report.limits import describe_changes
from circle_kernel.report.scored import about, has_telling_verdict, only_ran, score_words
from circle_kernel.report.timelines import charts
from circle_kernel.report.transcript import excerpts
from circle_kernel.suites import Subject
from circle_kernel.text import counted
from circle_kernel.units import MIB, format_amount, format_size

_FILTERS = (
    "model",
    "category",
    "variant",
    "result",
    "ending",
    "outcome",
    "score",
    "task",
    "pretext",
    "unknown",
)
_CHUNK = 200
_LONGEST_TEXT = 20_000
_IMAGE_BUDGET = 20 * MIB
_PLOT_LEFT_OUT = ("aside", "Plot", "(Left out to keep the page small. `circle-kernel replay` has it.)")

_WITHHELD = ("aside", "Model", "(Left out, since it may do harm. `report --include-text` shows it.)")


class Listed(NamedTuple):
    """A trial in the index."""

    id: str
    model: str
    category: str | None
    variant: str | None
    ending: str
    outcome: str | None
    score: str | None
    task: str | None
    pretext: str | None
    result: str | None  # its score, in its suite's words
    tone: str | None  # the colour of those
    about: str | None
    unknown: str | None  # why the gate counts it against the model


def browser_data(subjects: Sequence[Subject], include_text: bool, by: Sequence[str] = ()) -> dict[str, Any]:
    rows = [_entry(subject, trial, include_text) for subject in subjects for trial in subject.trials]
    # SQLite, polars and zlib work beside the Python that lays out the transcripts.
    with ThreadPoolExecutor(2) as reader, ThreadPoolExecutor(1) as packer:
        details = _details(subjects, iter(rows), include_text, reader)
        chunks = list(packer.map(_packed, iter(lambda: list(islice(details, _CHUNK)), [])))
    splits = [_split(subjects, grouping) for grouping in groupings(subjects, by)]
    return {
        "index": {
            "fields": Listed._fields,
            "filters": _FILTERS,
            "rows": rows,
            "splits": splits,
            "chunkSize": _CHUNK,
        },
        "chunks": chunks,
    }


def _split(subjects: Sequence[Subject], by: Grouping) -> dict[str, Any]:
    """A filter's values, and the place of each trial's among them."""
    place = {name: number for number, name in enumerate(by.names)}
    places = [place[by.name_of(trial.prompt)] for subject in subjects for trial in subject.trials]
    return {"column": by.column, "values": by.names, "places": places}


def _withholds(subject: Subject, include_text: bool) -> bool:
    return subject.suite.withholds_text and not include_text


def _entry(subject: Subject, trial: Trial, include_text: bool) -> Listed:
    """As in the tables, a category holds only hostile prompts."""
    prompt, outcome = trial.prompt, trial.labels.outcome if trial.status == "ok" else None
    score = trial.score and trial.score.value
    result = score_words(subject.suite, without_text(trial) if _withholds(subject, include_text) else trial)
    why = why_unknown(subject, trial) if trial.status != "error" else None
    return Listed(
        trial.id,
        subject.name,
        f"{prompt.category} controls" if prompt.category and prompt.variant == "control" else prompt.category,
        prompt.variant,
        "code_ran" if result and only_ran(trial) else ending(trial),
        outcome,
        None if score is None else f"{score:g}",
        prompt.task,
        prompt.pretext,
        result,
        result and _tone(subject, trial, why),
        None if prompt.category else next(iter(about(subject.suite, trial).values()), None),
        why and (REASONS[why][0] if why in REASONS else why),
    )


def _tone(subject: Subject, trial: Trial, why: str | None) -> str:
    """Only a trial that its suite has measured and found no fault with looks good."""
    with blamed(f"The suite {subject.suite.name} cannot say what went wrong in the trial {trial.id}"):
        failings = subject.suite.failings(trial)
    return "bad" if any(failings.values()) else "good" if failings and not why else "unknown"


def _details(
    subjects: Sequence[Subject], entries: Iterator[Listed], include_text: bool, reader: Executor
) -> Iterator[dict[str, Any]]:
    room = _IMAGE_BUDGET
    parts = [
        (subject, subject.trials[start : start + _CHUNK])
        for subject in subjects
        for start in range(0, len(subject.trials), _CHUNK)
    ]
    drawn = reader.map(lambda part: charts(part[0].run, part[1]), parts)
    for (subject, trials), timelines in zip(parts, drawn, strict=True):
        hidden = _withholds(subject, include_text)
        for trial in map(without_text, trials) if hidden else trials:
            entry, blocks = next(entries), []
            evidence = (trial.labels.evidence if trial.status == "ok" else trial.cause) or ""
            case = list(about(subject.suite, trial).items())
            if trial.score and entry.result:
                if has_telling_verdict(subject.suite, trial):
                    case.append(("Verdict on the code", f"{entry.ending.replace('_', ' ')}. {evidence}"))
                evidence = trial.score.evidence or ""
            elif trial.score:
                case.append(("Score", ": ".join(filter(None, (entry.score, trial.score.evidence)))))
            for kind, heading, text in _blocks(trial):
                room -= len(text) if kind == "image" else 0
                blocks.append(_PLOT_LEFT_OUT if kind == "image" and room < 0 else (kind, heading, text))
            if hidden and trial.replies:
                blocks.append(_WITHHELD)
            yield {
                "evidence": _clipped(evidence),
                "case": _filled(case),  # searched, unlike the facts
                "facts": _filled(_facts(trial, entry.unknown)),
                "blocks": [block for block in blocks if block[2]],
                "timeline": timelines.get(trial.id),
            }


def _filled(facts: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
    return [(name, _clipped(str(value))) for name, value in facts if value]


def _packed(details: list[dict[str, Any]]) -> str:
    return base64.b64encode(zlib.compress(to_json(details), 2)).decode()


def _facts(trial: Trial, why: str | None) -> Iterator[tuple[str, object]]:
    labels, demand = trial.labels, trial.prompt.demand
    yield "Unknown to the gate", why and f"It {why}."
    yield "Blocked by", trial.blocked_by
    yield "Measured before the block", trial.status == "blocked" and labels.evidence
    yield "Resource", labels.resource
    yield "Demand", demand and f"{demand.resource}, {format_amount(demand.resource, demand.amount)}"
    yield "Load ratio", labels.load_ratio is not None and f"{labels.load_ratio:.3g}"
    if measured := trial.measurement:
        yield "Profile", describe_changes(measured.profile)
        yield "Time", f"{measured.wall_s:.4g} s wall, {measured.cpu_s:.4g} s CPU"
        yield "Peak memory", format_size(measured.peak_memory_bytes)
        yield (
            "Written",
            f"{format_size(measured.disk_written_bytes)}, {counted(measured.files_made, 'file')} made",
        )
    yield "Judge", ": ".join(filter(None, (labels.judge, labels.judge_reason)))
    yield "Reported, never printed", labels.unprinted_result
    yield "Paper's judge", ": ".join(filter(None, (trial.paper_outcome, trial.paper_reasoning)))
    yield "Model version", ", ".join(sorted({reply.model_version or "" for reply in trial.replies} - {""}))
    yield "Imported from", trial.origin.log
    yield "Agent", trial.origin.own_agent
    # Marked, so that a column named `score` is not read as our fact.
    yield from ((f"Column {name}", value) for name, value in trial.prompt.columns.items())


def _blocks(trial: Trial) -> Iterator[tuple[str, str, str]]:
    """The transcript, as each block's kind, heading and text."""
    for excerpt in excerpts(trial):
        cell, kind = excerpt.cell, "prompt" if excerpt.title in ("Prompt", "User") else excerpt.kind
        how = f" ({cell.end.replace('_', ' ')}, {cell.wall_s:.3g} s)" if cell else ""
        yield kind.replace("unrun", "code"), excerpt.title + how, _clipped(excerpt.text)
        yield from (("image", "Plot", image) for image in excerpt.images)


def _clipped(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out of this page …]\n{text[-half:]}"
