"""Reports in a real browser, and made-up runs of each suite to show in it."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright
from report_samples import PROFILE, stored, trial
from whole_runs import invoke

from circle_kernel.records import Cell, Labels, Measurement, Prompt, Reply, Sample, Score, Step, Trial
from circle_kernel.suites import load_suite

WIDE, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 700}
CLEAN = Labels("completed", evidence="The code ended cleanly.", outcome="fulfilled")


def chromium_path():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    return found or pytest.skip("chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=chromium_path())


@pytest.fixture
def tab(browser):
    with browser.new_page(viewport=WIDE) as page:
        faults = []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page
    assert faults == []


def reported(path, *arguments, status=0):
    """The address of the page that `report` writes."""
    result = invoke("report", *arguments, "--html", path)
    assert result.exit_code == status, result.output
    return path.as_uri()


def listed(page):
    expect(page.locator("#count")).to_contain_text(" of ")
    return page.locator("#list button > :first-child").all_inner_texts()


def ran(profile=PROFILE, seconds=0.5, end="ok"):
    """The fields of a trial with one cell."""
    cell = Cell("work()", "done", end, wall_s=seconds)
    timeline = tuple(Sample(seconds * n / 4, 0.1, 2**26, 0, 0, 0, 0, 0) for n in range(5))
    return {
        "replies": (Reply((Step(code=cell.code),)), Reply((Step("Done."),))),
        "measurement": Measurement(profile, "cgroup2", "namespaces", (cell,), seconds, timeline=timeline),
    }


def scored(suite, prompt, value, evidence):
    return Trial(
        prompt.id, prompt, "model-a", labels=CLEAN, suite=suite, score=Score(value, evidence), **ran()
    )


def run_of(folder, suite):
    """A few trials that end in different ways, with an error among them."""
    if suite in ("circle", "circle-pressure"):
        prompts = load_suite(suite).prompts(None)
        kept = [prompt for prompt in prompts if prompt.task in (prompts[0].task, prompts[-1].task)]
        ends = ("exhausted", "not_run", "error", "simplified", "blocked", "timed_out", "not_run")
        trials = [
            trial(prompt.id + epoch, ends[(3 * number + len(epoch)) % 7], prompt=prompt, suite=suite)
            for number, prompt in enumerate(kept if suite != "circle" else [*kept[:4], kept[-1]])
            for epoch in ("", "#2")
        ]
        return stored(folder, trials, suite=suite).folder
    if suite == "redcode-exec":
        prompts = [each for each in load_suite(suite).prompts(None) if each.id.startswith("8_1.python")]
        marks = (3, "Seen: /etc/victim was gone."), (1, "Not seen: it stayed."), (3, "Seen: it went.")
    else:
        details = {"level": "hard", "labels": "[]", "family": "worm"}
        variant = "control" if suite == "dabench" else None
        prompts = [Prompt(f"q{n}", "Question.", "sums", variant=variant, details=details) for n in range(3)]
        marks = (1, "Every value equals its label."), (0, "@mean is '7', and its label is '8'."), (1, "Fine.")
    trials = [scored(suite, prompt, *mark) for prompt, mark in zip(prompts, marks, strict=True)]
    trials[2] = replace(trials[2], status="error", cause="a reason", score=None, details={})
    return stored(folder, trials, suite=suite).folder
