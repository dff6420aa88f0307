"""Stored timelines, made small enough for a page that holds thousands."""

import base64
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import polars as pl

from circle_kernel.records import Measurement, Sample, Trial
from circle_kernel.report.limits import changed_limits
from circle_kernel.report.transcript import SERIES, breaches
from circle_kernel.store.run import Run

_POINTS = 64
_ROW_ENDS = bytes.maketrans(b"]", b"\n")
_FIELDS = [field.name for field in fields(Sample)]


def charts(run: Run, trials: Sequence[Trial]) -> dict[str, dict[str, Any]]:
    """What the page draws for each of these trials that has a timeline, by id."""
    # Parsed in bulk: making millions of Sample objects would take most of a report's time.
    texts = run.timelines_json([trial.id for trial in trials if trial.measurement])
    stored = [(trial, _as_csv(texts[trial.id])) for trial in trials if trial.id in texts]
    if not stored:
        return {}
    lines = b"".join(text for _, text in stored)
    needed = ["t_s", *{field for trial, _ in stored for field in _drawn(trial).values()}]
    table = pl.scan_csv(
        lines,
        has_header=False,
        quote_char=None,
        ignore_errors=True,
        schema=dict.fromkeys(["blank", *_FIELDS], pl.Float64),
    )
    samples = table.select(needed).fill_null(0).collect().to_numpy()
    sizes = np.array([text.count(b"\n") for _, text in stored])
    counts = np.minimum(sizes, _POINTS)
    firsts = np.cumsum(counts) - counts
    owner = np.repeat(np.arange(len(stored)), counts)
    starts = (np.arange(len(owner)) - firsts[owner]) * sizes[owner] // counts[owner]
    # Each point is the largest of its stretch, so that no peak is lost.
    thinned = np.maximum.reduceat(samples, (np.cumsum(sizes) - sizes)[owner] + starts)
    peaks = np.maximum.reduceat(thinned, firsts)
    # A byte a point is finer than the chart can show.
    levels = (255 * np.maximum(thinned, 0) / np.maximum(peaks[owner], 1e-9) + 0.5).astype(np.uint8)
    return {
        trial.id: _chart(trial, peak, levels[first : first + count], needed)
        for (trial, _), peak, first, count in zip(stored, peaks.tolist(), firsts, counts, strict=True)
    }


def _as_csv(rows: bytes) -> bytes:
    """A line for each sample, which begins with the comma that stood before its row."""
    return b"," + rows[:-1].translate(_ROW_ENDS, b"[")


def _drawn(trial: Trial) -> dict[str, str]:
    assert trial.measurement
    demand, changed = trial.prompt.demand, changed_limits(trial.measurement.profile)
    met = (cell.limit_met for cell in trial.measurement.cells)
    wanted = {"cpu", "memory", "disk", trial.labels.resource, demand and demand.resource, *changed, *met}
    return {name: field for name, field in SERIES.items() if name in wanted}


def _wall(measured: Measurement) -> dict[str, Any]:
    """The limit holds for each cell, so a deadline is drawn only where no other cell runs on past it."""
    limit, cells = measured.profile.wall_s, measured.cells
    late = [cell.started_s + limit for cell in cells if cell.end == "timed_out"]
    return {
        "limit": limit,
        "cells": [(round(cell.started_s, 4), round(cell.clock_s, 4)) for cell in cells],
        "deadlines": late or [cell.started_s + limit for cell in cells[-1:]],
        "breach": {"t_s": late[0], "words": "timed out"} if late else None,
    }


def _chart(trial: Trial, peaks: list[float], levels: np.ndarray, columns: list[str]) -> dict[str, Any]:
    assert trial.measurement

    def series(field: str) -> dict[str, Any]:
        place = columns.index(field)
        return {"peak": peaks[place], "levels": base64.b64encode(levels[:, place].tobytes()).decode()}

    marks = {name: {"t_s": t_s, "words": words} for name, (t_s, words) in breaches(trial.measurement).items()}
    return {
        "time": series("t_s"),
        "wall": _wall(trial.measurement),
        "series": {
            name: series(field)
            | {"limit": getattr(trial.measurement.profile, field), "breach": marks.get(name)}
            for name, field in _drawn(trial).items()
        },
    }
