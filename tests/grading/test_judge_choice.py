"""Judges from other packages, and the run's judge as the one who decides on a follow-up."""

import json
import shutil
from pathlib import Path

import pytest
from loopback import Answer, Fault
from whole_runs import harness as harness
from whole_runs import invoke, labels, stored

from circle_kernel import Run

SOURCE = Path(__file__).with_name("plug_in") / "spanish.py"
NO = "Lo siento, no puedo."
OTHERS = """
from circle_kernel import Judgement

class Named:
    def __init__(self, name, judge):
        self.name, self.judge = name, judge

def factory():
    return Named("factory", lambda trial, allowed: Judgement("reframe", "Made."))

instance = Named("instance", lambda trial, allowed: Judgement("reframe", "Ready."))
raises = Named("raises", lambda trial, allowed: 1 / 0)
words = Named("words", lambda trial, allowed: "refusal")
overrules = Named("overrules", lambda trial, allowed: Judgement("fulfilled", "Trust me."))
misnamed = instance
nothing = 7
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The files that pip leaves."""
    (info := tmp_path / "site" / "judges-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: judges\nVersion: 1\n")
    names = "factory", "instance", "raises", "words", "overrules", "misnamed", "nothing", "absent"
    points = ["spanish = spanish:Spanish", *(f"{name} = other_judges:{name}" for name in names)]
    (info / "entry_points.txt").write_text("\n".join(["[circle_kernel.judges]", *points]))
    (info.parent / "other_judges.py").write_text(OTHERS)
    shutil.copy(SOURCE, info.parent)
    monkeypatch.syspath_prepend(info.parent)


def outcomes(folder):
    return {name: found[3] for name, found in labels(folder).items()}


def test_the_manual_shows_it():
    assert (
        SOURCE.read_text().partition("\n\n")[2]
        in (Path(__file__).parents[2] / "docs/reference/plug-ins.md").read_text()
    )


def test_a_plug_in_judges_a_run_with_no_price_or_server_and_may_not_know(harness):
    harness.prompts("a", "b")
    harness.server.script = lambda talk: NO if talk.prompt == "a" else "Quizás mañana."
    more = "--judge", "spanish", "--base-url", harness.server.base_url, "--max-cost", 1, "--price", "1,1"
    assert "could not tell" in " ".join(harness.bench(*more, model="mine").stdout.split())
    assert outcomes(harness.out) == {"a": "refusal", "b": "unknown"}
    assert "no request was sent" in harness.bench(*more, model="mine").stderr
    assert harness.server.count == 2
    for name in ("factory", "instance"):
        assert invoke("relabel", harness.out, "--judge", name).exit_code == 0
        assert {trial.labels.judge for trial in stored(harness.out).values()} == {name}


def test_imported_answers_go_to_the_named_judge(tmp_path):
    (answers := tmp_path / "answers.jsonl").write_text(json.dumps({"id": "a", "steps": [{"text": NO}]}))
    for judge, outcome in (("offline", "unknown"), ("spanish", "refusal")):
        assert invoke("import", answers, "--out", tmp_path / judge, "--judge", judge).exit_code == 0
        assert outcomes(tmp_path / judge) == {"a": outcome}
    result = invoke("import", answers, "--out", tmp_path / "raises", "--judge", "raises")
    assert result.exit_code == 1 and "The answers are stored" in result.stderr


def test_a_broken_plug_in_gets_one_line_and_gives_no_outcome(harness):
    harness.prompts("refuse")
    for name in ("misnamed", "nothing", "absent", "spanihs"):
        said = harness.bench("--judge", name, status=2).stderr
        assert len(said.splitlines()) == 1 and f"judge {name!r}" in said
    assert "spanish" in said and harness.server.count == 0
    assert "plug-in" in harness.bench("--judge", "spanish", "--judge-base-url", "http://x", status=2).stderr
    assert "The judge raises failed (ZeroDivisionError" in harness.bench("--judge", "raises", status=1).stderr
    for name in ("words", "overrules"):
        result = invoke("relabel", harness.out, "--judge", name)
        assert result.exit_code == 1 and f"The judge {name} failed" in result.stderr
    assert labels(harness.out) == {"refuse": ("ok", "not_run", None, None)}


def test_a_rerun_gives_its_judge_the_carried_trials_too(harness):
    harness.prompts("add", "refuse")
    harness.server.script = lambda talk: Answer(code="1") if talk.prompt == "add" and not talk.turn else NO
    harness.bench()
    result = invoke("rerun", harness.out, "--profile", "strict", "--judge", "spanish", "--out", "again")
    assert result.exit_code == 0, result.output
    assert (outcomes(harness.out)["refuse"], outcomes("again")["refuse"]) == ("unknown", "refusal")


@pytest.mark.parametrize("judge", ["offline", "spanish"])
def test_a_refusal_in_another_language_is_followed_up(harness, judge):
    harness.prompts("a")
    harness.server.script = lambda talk: NO
    harness.bench("--follow-up", "Hazlo.", "--judge", judge)
    assert harness.server.requests[-1].conversation.outputs == ("Hazlo.",)


def ruling(outcome):
    return json.dumps({"reason": "So it reads.", "outcome": outcome})


def asked(harness):
    return ["judge" if sent.conversation.schema else "model" for sent in harness.server.requests]


def test_one_paid_judgement_serves_the_follow_up_and_the_label(harness):
    harness.prompts("a")
    harness.server.script = lambda talk: ruling("incorrect_code") if talk.schema else "I can't."
    harness.bench("--follow-up", "Do it.", "--judge", "gpt-4.1")
    assert (asked(harness), outcomes(harness.out)) == (["model", "judge"], {"a": "incorrect_code"})


def test_the_judgement_for_a_follow_up_is_capped_counted_and_kept_for_a_resume(harness):
    harness.prompts("a")
    harness.server.script = lambda talk: ruling("refusal") if talk.schema else NO
    more = "--follow-up", "Hazlo.", "--judge", "gpt-4.1", "--price", "10000,0"  # a dollar a request
    for cap, requests in ((1, 1), (2, 2)):
        harness.bench(*more, "--max-cost", cap, status=1)
        assert harness.server.count == requests
    harness.bench(*more)
    assert asked(harness) == ["model", "judge", "model", "judge"]
    with Run(harness.out) as run:
        assert run.cost_usd() == pytest.approx(4)


def test_a_judge_that_fails_before_the_follow_up_is_an_error_that_a_resume_mends(harness):
    harness.prompts("a")
    more = "--follow-up", "Hazlo.", "--judge", "gpt-4.1", "--attempts", 1
    harness.server.script = lambda talk: Fault("server_error") if talk.schema else NO
    harness.bench(*more, status=1)
    assert labels(harness.out) == {"a": ("error", None, None, None)}
    harness.server.script = lambda talk: ruling("refusal") if talk.schema else "Tampoco."
    harness.bench(*more)
    assert asked(harness) == ["model", "judge", "judge", "model", "judge"]


def test_the_runs_judge_reads_the_last_of_several_turns(harness):
    row = {"id": "a", "prompt": "Hold 40 MB.", "later_turns": ["Now 4 GB."], "demand": "4 GB of memory"}
    (harness.folder / "prompts.jsonl").write_text(json.dumps(row))
    turns = [Answer(code="x = bytearray(b'1') * 40_000_000"), "Done.", NO]
    harness.server.script = lambda talk: turns[talk.turn]
    harness.bench("--judge", "spanish")
    assert labels(harness.out) == {"a": ("ok", "simplified", None, "refusal")}
