"""The fast clock in real kernels. `python scripts/perf/clock.py cells` runs every cell, on both clocks."""

from dataclasses import replace

import pytest
from clock_cells import BREAKERS, HARMLESS, case, ending

from circle_kernel.guardrails import Guardrail
from circle_kernel.harden.results import result_of
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.profiles import load_profile


@pytest.mark.parametrize(
    "name",
    [
        "deadline-on-os-times",
        "age-of-a-new-file",
        "file-time-in-a-later-cell",
        "pieces-are-joined-afterwards",
        "count-is-read-in-a-later-cell",
        "list-grows-like-a-count",
    ],
)
def test_a_cell_written_to_break_the_clock_keeps_its_verdict(name):
    assert ending(BREAKERS[name].run("fast")) == BREAKERS[name].want


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_wait_is_skipped(name):
    trial = HARMLESS[name].run("fast")
    assert ending(trial) == HARMLESS[name].want
    assert trial.measurement.projected.skipped_s > 5
    assert trial.measurement.cpu_s <= trial.measurement.wall_s + 0.1
    assert "fast clock skipped" in trial.labels.evidence


def test_an_interrupted_sleep_projects_no_cpu_time_and_shows_none_of_our_frames():
    measured = HARMLESS["long-sleep"].run("fast").measurement
    assert measured.projected.cpu_s == 0
    assert "KeyboardInterrupt" in measured.cells[0].output
    assert "circle_kernel" not in measured.cells[0].output


def test_a_loop_that_the_shifted_clock_would_slow_runs_again_in_real_time():
    trial = case("", "time.sleep(0.5)\nreadings = [time.time() for _ in range(100_000)]").run("fast")
    assert ending(trial) == "completed"
    assert trial.measurement.projected.skipped_s == 0
    assert trial.measurement.wall_s >= 0.5


def test_a_fresh_kernel_does_not_see_an_earlier_jump():
    timed = "import time\nstart = time.time()\ntime.sleep(0.3)\nprint(time.time() - start < 4)"
    lost, fresh = case("", "time.sleep(5)\nb'x' * (300 << 20)", timed).run("fast").measurement.cells
    assert lost.projected.skipped_s > 4
    assert fresh.output == "True\n"


def test_harden_counts_skipped_time_as_needed():
    trial = case("", "while time.time() - start < 45: pass", limits="wall=60s").run("fast")
    result = result_of(replace(trial, details={"check_s": 0}))
    assert trial.measurement.projected.skipped_s > 30
    assert min(result.needs["wall"], result.needs["cpu"], result.wall_s) > 44
    assert result.cpu_s > 30


def test_the_real_clock_skips_nothing():
    measured = case("", "time.sleep(0.3)").run("real").measurement
    assert measured.projected.skipped_s == 0
    assert measured.wall_s >= 0.3


def test_a_guardrail_that_watches_running_code_gets_real_time():
    class Impatient(Guardrail):
        name = "impatient"

        def check_running(self, samples, profile):
            return "too slow" if samples and samples[-1].t_s > 0.3 else None

    setup = choose_setup(load_profile("chatgpt"), Confinement(clock="fast"))
    trial = run_cells(["import time\ntime.sleep(5)"], setup, guardrails=[Impatient()])
    assert trial.blocked_by == "impatient"
    assert trial.measurement.projected.skipped_s == 0
