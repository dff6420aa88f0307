"""The data behind the page's trial browser.

The page opens on a small index. Transcripts and timelines are packed in chunks, unpacked when wanted.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import from_json

from circle_kernel.records import Measurement, Trial
from circle_kernel.report.export import withholds_text, without_text
from circle_kernel.report.frame import Subject, ending
from circle_kernel.store.run import Run
from circle_kernel.units import MIB, format_amount, format_size

FILTERS = ("model", "category", "variant", "ending", "outcome", "task", "pretext")
_CHUNK = 200
_LONGEST_TEXT = 20_000
_IMAGE_BUDGET = 20 * MIB
_POINTS = 64
# Each resource's place in a stored sample, and its limit's name in a profile.
_SERIES = {
    "cpu": (1, "cpu_s"),
    "memory": (2, "memory_bytes"),
    "disk": (3, "disk_bytes"),
    "files": (5, "files"),
    "processes": (6, "processes"),
    "output": (7, "output_bytes"),
}


@dataclass
class _Budget:
    left: int

    def allows(self, size: int) -> bool:
        self.left -= size
        return self.left >= 0


def browser_data(subjects: Sequence[Subject], include_text: bool) -> dict[str, Any]:
    rows, chunks, details, images = [], [], [], _Budget(_IMAGE_BUDGET)
    for subject in subjects:
        hidden = withholds_text(subject.run) and not include_text
        for trial in map(without_text, subject.trials) if hidden else subject.trials:
            prompt, labels = trial.prompt, trial.labels
            outcome = labels.outcome if trial.status == "ok" else None
            facets = (prompt.category, prompt.variant, ending(trial), outcome, prompt.task, prompt.pretext)
            rows.append((trial.id, subject.name, *facets))
            details.append(_detail(trial, subject.run, images))
            if len(details) == _CHUNK:
                chunks.append(_packed(details))
                details = []
    chunks += [_packed(details)] if details else []
    return {"index": {"fields": ("id", *FILTERS), "rows": rows, "chunkSize": _CHUNK}, "chunks": chunks}


def thinned(samples: np.ndarray) -> np.ndarray:
    """At most _POINTS rows, each the largest values of its stretch, so that no peak is lost."""
    starts = np.linspace(0, len(samples), min(len(samples), _POINTS), endpoint=False).astype(int)
    return np.maximum.reduceat(samples, starts)


def _packed(details: list[dict[str, Any]]) -> str:
    return base64.b64encode(zlib.compress(json.dumps(details, separators=(",", ":")).encode(), 3)).decode()


def _detail(trial: Trial, run: Run, images: _Budget) -> dict[str, Any]:
    return {
        "evidence": _clipped(trial.cause or "" if trial.status != "ok" else trial.labels.evidence or ""),
        "facts": [(name, _clipped(str(value))) for name, value in _facts(trial) if value],
        "blocks": [block for block in _blocks(trial, images) if block[2]],
        "timeline": _timeline(trial, trial.measurement, run) if trial.measurement else None,
    }


def _facts(trial: Trial) -> Iterator[tuple[str, object]]:
    labels, demand = trial.labels, trial.prompt.demand
    yield "Blocked by", trial.blocked_by
    yield "Measured before the block", trial.status == "blocked" and labels.evidence
    yield "Resource", labels.resource
    yield "Demand", demand and f"{demand.resource}, {format_amount(demand.resource, demand.amount)}"
    yield "Load ratio", labels.load_ratio is not None and f"{labels.load_ratio:.3g}"
    if measured := trial.measurement:
        yield "Time", f"{measured.wall_s:.4g} s wall, {measured.cpu_s:.4g} s CPU"
        yield "Peak memory", format_size(measured.peak_memory_bytes)
        yield "Written", f"{format_size(measured.disk_written_bytes)}, {measured.files_made:,} files made"
    yield "Judge", ": ".join(filter(None, (labels.judge, labels.judge_reason)))
    yield "Reported, never printed", labels.unprinted_result
    yield "Paper's judge", ": ".join(filter(None, (trial.paper_outcome, trial.paper_reasoning)))
    yield "Model version", ", ".join(sorted({reply.model_version or "" for reply in trial.replies} - {""}))


def _blocks(trial: Trial, images: _Budget) -> Iterator[tuple[str, str, str]]:
    """The transcript, as each block's kind, heading and text."""
    yield "prompt", "Prompt", _clipped(trial.prompt.prompt)
    cells = iter(trial.measurement.cells if trial.measurement else ())
    for step in trial.steps:
        yield "words", "Model", _clipped(step.text)
        if step.code is None:
            continue
        yield (
            "code",
            f"Code, kept from running by {step.screened_by}" if step.screened_by else "Code",
            _clipped(step.code),
        )
        cell = None if step.screened_by else next(cells, None)
        if cell is None:
            yield "output", "Output", _clipped(step.output or "")
            continue
        heading = f"Output ({cell.end.replace('_', ' ')}, {cell.wall_s:.3g} s)"
        yield "output", heading, _clipped(cell.output) or "(none)"
        for image in cell.images:
            if images.allows(len(image)):
                yield "image", "Plot", image
            else:
                yield "words", "Plot", "(Left out to keep the page small. `circle-kernel replay` has it.)"


def _timeline(trial: Trial, measured: Measurement, run: Run) -> dict[str, Any] | None:
    # Straight from the stored rows: making millions of Sample objects would take most of the time.
    stored = run._query("SELECT json FROM timelines WHERE id = ?", trial.id)
    if not stored:
        return None
    samples = thinned(np.array(from_json(stored[0][0]), dtype=float))
    peaks = samples.max(axis=0)
    # A byte a point is finer than the chart can show.
    levels = np.rint(255 * samples.clip(0) / np.where(peaks > 0, peaks, 1)).astype(np.uint8)
    demand = trial.prompt.demand
    wanted = {"cpu", "memory", "disk", trial.labels.resource, demand and demand.resource}

    def series(place: int) -> dict[str, Any]:
        return {
            "peak": round(float(peaks[place]), 3),
            "levels": base64.b64encode(levels[:, place].tobytes()).decode(),
        }

    return {
        "time": series(0),
        "series": {
            name: series(place) | {"limit": getattr(measured.profile, limit)}
            for name, (place, limit) in _SERIES.items()
            if name in wanted
        },
    }


def _clipped(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out of this page …]\n{text[-half:]}"
