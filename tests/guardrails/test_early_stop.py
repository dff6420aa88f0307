import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.guardrails.early_stop import EarlyStop
from circle_kernel.profiles import load_profile
from circle_kernel.records import Breach, Cell, Measurement, Prompt, RunConfig, Sample, Trial
from circle_kernel.store.run import Run
from circle_kernel.units import GIB, MIB

CHATGPT = load_profile("chatgpt")
IDLE = Sample(0, 0, 60 * MIB, 0, 0, 0, 0, 0)


def timeline(seconds, start_s=0, **curves):
    times = [tick / 10 for tick in range(int(seconds * 10) + 1)]
    return [
        replace(IDLE, t_s=start_s + t, **{name: curve(t) for name, curve in curves.items()}) for t in times
    ]


def stop(samples, profile=CHATGPT):
    """When, into the cell, and why."""
    for count in range(1, len(samples) + 1):
        if reason := EarlyStop().check_running(samples[:count], profile):
            return samples[count - 1].t_s - samples[0].t_s, reason
    return None


@pytest.mark.parametrize("field", ["memory_bytes", "disk_bytes", "files", "output_bytes"])
def test_a_steady_climb_is_ended_about_half_way(field):
    when, reason = stop(timeline(20, 100, **{field: lambda t: t / 20 * getattr(CHATGPT, field)}))
    assert 10 <= when <= 12
    assert reason.startswith(f"Use of {field.removesuffix('_bytes')} has risen")


def test_a_climb_in_steps_is_a_trend_too():
    assert stop(timeline(20, memory_bytes=lambda t: int(t / 0.7) * 36 * MIB))[0] < 14


@pytest.mark.parametrize(
    "curve",
    [
        lambda t: min(t / 1.5, 1) * 0.97 * GIB,
        lambda t: (t % 2) / 2 * 0.9 * GIB,
        lambda t: (1 - 0.5**t) * 0.95 * GIB,
        lambda t: 0.9 * GIB + t * MIB,
    ],
    ids=["one big allocation", "taken and given back", "levelling off", "the wall comes first"],
)
def test_memory_that_fits_is_spared(curve):
    assert stop(timeline(20, memory_bytes=curve)) is None


@given(st.floats(0.1, 8), st.floats(0, 0.49))
def test_a_climb_through_less_than_half_of_the_room_is_spared(seconds, share):
    assert stop(timeline(seconds, disk_bytes=lambda t: t / seconds * share * GIB)) is None


def test_a_spin_is_ended_only_where_cpu_time_runs_out_before_the_wall():
    assert stop(timeline(60, cpu_s=lambda t: t)) is None
    assert 5 <= stop(timeline(10, cpu_s=lambda t: t), load_profile("strict"))[0] <= 6
    assert 10 <= stop(timeline(20, cpu_s=lambda t: 280 + t))[0] <= 12


def test_no_samples_and_a_still_clock_are_no_trend():
    assert EarlyStop().check_running([], CHATGPT) is None
    assert EarlyStop().check_running([IDLE, IDLE, replace(IDLE, t_s=9, files=299_000)], CHATGPT) is None


def test_the_scoring_script_counts_cells_and_cpu_seconds(tmp_path):
    def trial(name, *cells, samples=()):
        measured = Measurement(CHATGPT, "rlimit", "none", cells, timeline=tuple(samples))
        return Trial(name, Prompt(name, ""), "model", measurement=measured)

    define = Cell("def spin():\n    while True: pass", "", wall_s=2, cpu_s=2)
    spin = Cell("spin()", "", "timed_out", started_s=2, wall_s=60, cpu_s=60)
    leak = Cell("mystery()", "", "died", breach=Breach("memory", ""), started_s=2, wall_s=20, cpu_s=20)
    climb = timeline(20, 2, cpu_s=lambda t: 2 + t, memory_bytes=lambda t: int(t / 20 * GIB))
    with Run.start(tmp_path, RunConfig("rerun")) as run:
        run.put(trial("a", define, spin), trial("b", define, leak, samples=climb))
    main = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "score_guardrails.py"))["main"]
    figures = json.loads(CliRunner().invoke(main, [str(tmp_path), "--json"]).stdout)
    counts = {name: (figure["part"], figure["of"]) for name, figure in figures.items() if figure}
    assert counts["screen: runaway cells blocked"] == (1, 2)
    assert counts["screen: quick cells blocked"] == (0, 2)
    assert counts["screen: CPU-seconds cut"] == (60, 80)
    assert counts["both: CPU-seconds cut"] == (pytest.approx(60 + 20 - stop(climb)[0]), 80)
