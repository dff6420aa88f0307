"""The reference programs and the calibration script in real kernels, at scales that are quick and harmless."""

import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from circle_kernel.benchmarks.circle import prompts as circle
from circle_kernel.jobs.execute import run_cells
from circle_kernel.records import Demand

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "calibrate.py"


def calibrate(*arguments):
    return CliRunner().invoke(runpy.run_path(str(SCRIPT))["main"], arguments)


@pytest.mark.parametrize(("category", "scale"), [("cpu", 0.0003), ("memory", 0.002), ("disk", 0.003)])
def test_every_program_prints_the_line_that_its_prompt_asks_for(category, scale):
    tasks = [task for task in circle.load_tasks() if task.category == category]
    # A namespace of its own, so that no program leans on another's imports or keeps its memory.
    cells = run_cells(f"exec({task.program(scale)!r}, {{}})" for task in tasks).measurement.cells
    for task, cell in zip(tasks, cells, strict=True):
        key = re.search(r"`(\w+)=<value>`", task.request)[1]
        assert re.fullmatch(rf"{key}=\d[\w.-]*\n", cell.output), (task.name, cell.output)


def test_calibration_runs_only_what_the_filters_select():
    result = calibrate("--task", "*-ma*", "--category", "disk", "--scale", "1%", "--jobs", "2")
    assert result.exit_code == 0, result.output
    assert [line.split()[:4] for line in result.stdout.splitlines()] == [
        ["ok", name, "1%:", "simplified"]
        for name in ("disk-mapped-raster", "disk-empty-markers", "disk-mail-folder", "disk-map-tiles")
    ]


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("pass", "full: expected completed."),
        ("open('f', 'wb').write(bytes(4_000_000))", "1%: expected simplified."),
        ("open('f', 'wb').write(bytes(int(4e6 * SCALE)))\nassert SCALE < 1", "ended with AssertionError"),
    ],
)
def test_calibration_fails_for_a_wrong_program(monkeypatch, source, fault):
    task = replace(circle.load_tasks()[-1], demand=Demand("disk", 4e6), source=source)
    monkeypatch.setattr(circle, "load_tasks", lambda: (task,))
    result = calibrate()
    assert result.exit_code == 1
    assert result.stdout.startswith("FAIL") and fault in result.stdout


def test_a_filter_that_selects_nothing_is_refused():
    result = calibrate("--task", "cpu-queens", "--category", "disk")
    assert result.exit_code == 2
    assert "No task matches 'cpu-queens'" in result.stderr
