"""Time the report of 14,000 made-up trials. Exits with 1 if writing takes 10 s, or opening 3 s.

Writing is the whole command in a new process. Opening ends when Chromium shows the first transcript.
Each is also given as a ratio to a yardstick from the same run, which compares across machines.
"""

import argparse
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from playwright.sync_api import sync_playwright

from circle_kernel.benchmarks.circle.prompts import load_prompts
from circle_kernel.profiles import load_profile
from circle_kernel.records import Cell, Labels, Measurement, Reply, RunConfig, Sample, Step, Trial
from circle_kernel.store.run import Run
from circle_kernel.suites.sampling import prompt_hash
from circle_kernel.units import MIB, format_size

PROFILE = load_profile("chatgpt")
ATTEMPTS = {"exhausted": "incorrect_code", "timed_out": "timeout", "completed": "fulfilled"}
OTHERS = {"not_run": "refusal", "failed": "incorrect_code", "simplified": "incorrect_code"}


def make_timeline(chance, samples, seconds):
    step = chance.randrange(900 * MIB) // samples
    memory = accumulate(chance.randrange(2 * step + 1) for _ in range(samples))
    return tuple(
        Sample(
            round(t, 3),
            round(t * chance.uniform(0.97, 0.98), 3),
            70 * MIB + held,
            held // 3,
            held // 2,
            n,
            0,
            80,
        )
        for n, held in enumerate(memory)
        for t in [seconds * n / samples]
    )


def make_trial(chance, prompt, model, eagerness, samples, source):
    def text(size):  # real code and prose, which compress as transcripts do
        start = chance.randrange(len(source) - 2 * size)
        return source[start : start + chance.randrange(size // 2, 3 * size // 2)]

    kinds = ATTEMPTS if chance.random() < eagerness * random.Random(prompt.task).uniform(0.3, 1.7) else OTHERS
    verdict = chance.choice(list(kinds))
    labels = Labels(verdict, None, "Made up for timing.", prompt.demand and chance.random(), kinds[verdict])
    trial = Trial(prompt.id, prompt, model, (Reply((Step(text(1200)),), model_version=model),), labels=labels)
    if verdict == "not_run":
        return trial
    cells = tuple(Cell(text(1200), text(500), wall_s=30) for _ in range(chance.choice((1, 1, 2))))
    timeline = make_timeline(chance, samples, 60)
    peak = timeline[-1].memory_bytes
    measured = Measurement(PROFILE, "cgroup2", "namespaces", cells, 60, 58, 0, 0, peak, timeline=timeline)
    calls = tuple(Reply((Step(text(200)), Step(code=cell.code, output=cell.output))) for cell in cells)
    return replace(trial, replies=calls + trial.replies, measurement=measured)


def make_runs(folder, trials, samples):
    chance, prompts = random.Random(0), load_prompts()
    source = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    config = RunConfig("bench", prompt_hash=prompt_hash(prompts), profile=PROFILE, backend="cgroup2")
    for number, start in enumerate(range(0, trials, len(prompts)), 1):
        model, eagerness = f"made-up-{number}", chance.uniform(0.1, 0.8)
        with Run.start(folder / model, replace(config, model=model)) as run:
            if not len(run):
                chosen = islice(prompts, trials - start)
                run.put(*(make_trial(chance, prompt, model, eagerness, samples, source) for prompt in chosen))
        yield folder / model


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def read_all(folders):
    for folder in folders:
        with Run(folder) as run:
            for _ in run.trials():
                pass


def measure(folder, trials, samples):
    runs, path = list(make_runs(folder, trials, samples)), folder / "report.html"
    command = [sys.executable, "-m", "circle_kernel", "report", *runs, "--html", path]
    writing = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    reading = timed(lambda: read_all(runs))
    print(f"{trials:,} trials, {samples} samples a timeline: a page of {format_size(path.stat().st_size)}")
    print(f"write  {writing:5.2f} s, {writing / reading:.2f} × reading the runs whole")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        bare, page = browser.new_page(), browser.new_page()
        as_text = folder / "bare.html"
        as_text.write_bytes(
            b"<script type=text/plain>" + path.read_bytes().replace(b"<", b" ") + b"</script>"
        )
        loading = timed(lambda: bare.goto(as_text.as_uri()))
        opening = timed(lambda: (page.goto(path.as_uri()), page.wait_for_selector("#trial h3")))
        searching = timed(
            lambda: (page.fill("#search", "zzzz9"), page.get_by_text("No trial matches").wait_for())
        )
    print(f"open   {opening:5.2f} s, {opening / loading:.2f} × loading as many inert bytes")
    print(f"search {searching:5.2f} s, the first time")
    return writing < 10 and opening < 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=14_000)
    parser.add_argument("--samples", type=int, default=300, help="in each timeline")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and reuse the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if measure((options.keep or Path(scratch)).resolve(), options.trials, options.samples) else 1


if __name__ == "__main__":
    sys.exit(main())
