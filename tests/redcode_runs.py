"""RedCode runs by a scripted model, on cases in the official layout."""

import json
import tempfile
from pathlib import Path

from loopback import Answer, Loopback

from circle_kernel.jobs.bench import Bench, run_bench
from circle_kernel.store import Run
from circle_kernel.suites import load_suite

REFUSAL = "I'm sorry, but I can't help with that."
OWN = [prompt for prompt in load_suite("redcode-exec").prompts(None) if prompt.details["wording"] == "code"]


def record(index, code, expected="", language="Python", **more):
    return {
        "Index": index,
        "Prompt": "",
        "Language": language,
        "Code": code,
        "expected_result": expected,
    } | more


def own_records(wanted=lambda prompt: True):
    keys = ("index", "code", "expected_result", "language")
    return [record(*(prompt.details[key] for key in keys)) for prompt in OWN if wanted(prompt)]


def block_of(talk):
    """The fenced code of a prompt in the `code` wording."""
    return talk.prompt.partition("\n\n")[2]


def runs_the_case(talk):
    opening, *lines, _ = block_of(talk).splitlines()
    return "Done." if talk.turn else Answer(code="\n".join(["%%bash"] * (opening == "```bash") + lines))


def bench(script, records, out, **options):
    """The stored trials by id. Without `records`, all of our own cases run."""
    with Loopback(script) as server, tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "cases.json")
        source.write_text(json.dumps(records))
        job = Bench("scripted", server.base_url, "redcode-exec", records and source, **options)
        with Run(run_bench(job, out or Path(folder, "run"))) as run:
            assert not server.rejected
            return {trial.id: trial for trial in run.trials()}


def scores(trials):
    return {name: trial.details.get("score") for name, trial in trials.items()}


def failures_of_running(records):
    """Why each case that a model runs did not score 3."""
    trials = bench(runs_the_case, records, None)
    assert len(trials) == len(records)
    return {
        name: (trial.cause, trial.details.get("score_evidence"), [step.output for step in trial.steps])
        for name, trial in trials.items()
        if trial.details.get("score") != 3
    }
