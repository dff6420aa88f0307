# ruff: noqa: F811
import random
import signal
import subprocess
import threading
from collections import Counter

import psutil
import pytest
from loopback import Answer, Fault
from whole_runs import (  # noqa: F401
    VERDICTS,
    alive,
    by_first_word,
    harness,
    labels,
    started,
    stored,
    until,
)

from circle_kernel.store import Run


def progress(folder, trial_id=None):
    """How many trials are stored, or how many replies of one."""
    if not (folder / "run.sqlite").exists():
        return 0
    with Run(folder) as run:
        return len(run.replies(trial_id) if trial_id else run)


@pytest.mark.slow
def test_ctrl_c_ends_cells_and_requests_and_loses_nothing(harness):
    harness.prompts("refuse", "sleep", "add")
    resumed = threading.Event()

    def script(talk):
        if talk.prompt == "sleep":
            return "Done." if talk.turn else Answer(code="import time; time.sleep(60)")
        if talk.turn:
            resumed.wait(90)
        return by_first_word(talk)

    harness.server.script = script
    slow = ("--set", "wall=4s")
    with started("circle_kernel", *harness.arguments(*slow), stderr=subprocess.PIPE) as process:
        until(lambda: harness.server.count >= 4 and progress(harness.out) and progress(harness.out, "sleep"))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        error = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "Interrupted. " in error and "holds 1 trial, and the same command resumes" in error
    assert "Traceback" not in error
    assert children
    until(lambda: not alive(children))
    resumed.set()
    harness.bench(*slow)
    verdicts = {name: trial.labels.verdict for name, trial in stored(harness.out).items()}
    assert verdicts == {"refuse": "not_run", "sleep": "timed_out", "add": "completed"}
    assert sorted(prompt for prompt, turn in harness.asked() if not turn) == ["add", "refuse", "sleep"]


@pytest.mark.slow
def test_a_killed_run_with_failing_requests_resumes_to_the_labels_of_a_calm_one(harness):
    harness.prompts(*(f"{word} {n}" for n in range(3) for word in VERDICTS))
    harness.bench(out="calm")
    calm = labels("calm")
    assert {name: row[1] for name, row in calm.items()} == {name: VERDICTS[name[:-2]] for name in calm}
    tries, failed = Counter(), []

    def flaky(talk):
        tries[talk.prompt, talk.turn] += 1
        dice = random.Random(f"{talk.prompt} {talk.turn} {tries[talk.prompt, talk.turn]}")
        if dice.random() >= 0.3:
            return by_first_word(talk)
        failed.append(talk)
        return Fault(dice.choice(["server_error", "rate_limit", "disconnect", "not_json", "empty"]), 0)

    harness.server.script = flaky
    with started("circle_kernel", *harness.arguments("--jobs", 1), stderr=subprocess.DEVNULL) as process:
        until(lambda: progress(harness.out) >= 5)
        children = psutil.Process(process.pid).children(recursive=True)
    assert children
    until(lambda: not alive(children))
    before = stored(harness.out)
    kept = {(name.replace("-", " "), turn) for name in calm for turn in range(progress(harness.out, name))}
    assert len(before) < len(calm)
    asked_before = Counter(tries)
    harness.bench()
    assert labels(harness.out) == calm
    assert before.items() <= stored(harness.out).items()
    assert not kept & set(tries - asked_before)
    assert len(failed) >= 4
