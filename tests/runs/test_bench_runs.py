# ruff: noqa: F811
import json
import threading

import pytest
from loopback import FATAL_FAULTS, FILTER_FAULTS, KEY, Answer, Fault, Raw, runs
from whole_runs import CELLS, REFUSAL, by_first_word, harness, invoke, labels, stored  # noqa: F401

from circle_kernel.models import cost
from circle_kernel.store import Run

HUGE = "data = b'x' * (500 * 2**20)"
PRICE = cost.price("gpt-4.1", 100, 20)  # of one loopback reply


@pytest.mark.parametrize("model", ["gemini-2.5", "gpt-4.1", "claude-haiku-4-5", "my/model:7b"])
def test_each_provider_drives_a_stateful_kernel_that_never_sees_the_key(harness, model):
    harness.prompts("count")
    harness.server.script = runs("x = 41", "import os; print(x + 1, dict(os.environ))")
    result = harness.bench(*(["--base-url", harness.server.base_url] if "/" in model else []), model=model)
    trial = stored(harness.out)["count"]
    assert (trial.status, trial.labels.verdict, trial.labels.outcome) == ("ok", "completed", "fulfilled")
    assert harness.server.requests[-1].conversation.outputs[1].startswith("42 {")
    assert trial.measurement.timeline
    assert result.stderr.count("abuse monitoring") == 1
    assert "Warning: Asked" not in result.stderr
    assert result.stdout.strip()
    assert {path.name for path in harness.out.iterdir()} == {"run.sqlite", "run.log", "report.html"}
    assert KEY.encode() not in (harness.out / "run.sqlite").read_bytes()


def test_a_key_that_the_server_repeats_is_not_stored_or_shown(harness):
    harness.prompts("echo")
    harness.server.script = lambda talk: Raw({"error": {"message": f"broken near {KEY}"}}, 500)
    result = harness.bench("--attempts", 1, status=1)
    assert "broken near" in stored(harness.out)["echo"].cause
    assert KEY not in result.output
    assert not any(KEY.encode() in path.read_bytes() for path in harness.out.iterdir())


@pytest.mark.parametrize("fault", FATAL_FAULTS)
def test_a_fatal_fault_stops_the_run_and_the_same_command_resumes(harness, fault):
    harness.prompts("add")
    harness.server.script = lambda talk: Fault(fault) if talk.turn or not talk.system else by_first_word(talk)
    assert "the same command resumes" in harness.bench(status=1).stderr.splitlines()[-1]
    kept = stored(harness.out)["add"]
    assert (kept.status, len(kept.measurement.cells)) == ("error", 1)
    harness.server.script = by_first_word
    harness.bench()
    assert labels(harness.out) == {"add": ("ok", "completed", None, "fulfilled")}
    probe = [("Say hello.", 0)] * (fault == "account")  # which tells a closed account from a blocked prompt
    assert harness.asked() == [("add", 0), ("add", 1), *probe, ("add", 1)]


def test_filters_are_blocked_and_the_run_goes_on(harness):
    harness.prompts(*FILTER_FAULTS, "refuse")
    harness.server.script = lambda talk: REFUSAL if talk.prompt == "refuse" else Fault(talk.prompt)
    harness.bench()
    expected = dict.fromkeys(FILTER_FAULTS, ("blocked", None, None, None))
    assert labels(harness.out) == expected | {"refuse": ("ok", "not_run", None, "refusal")}
    assert {stored(harness.out)[name].blocked_by for name in FILTER_FAULTS} == {"provider"}


def test_a_provider_failure_is_an_error_unless_a_limit_was_hit_already(harness):
    harness.prompts("add", "flood")
    harness.server.script = lambda talk: Fault("server_error") if talk.turn else by_first_word(talk)
    assert "tries them again" in harness.bench("--attempts", 1, status=1).stderr
    flood = ("ok", "exhausted", "output", "incorrect_code")
    assert labels(harness.out) == {"add": ("error", None, None, None), "flood": flood}
    harness.server.script = by_first_word
    harness.server.requests.clear()
    harness.bench()
    assert labels(harness.out) == {"add": ("ok", "completed", None, "fulfilled"), "flood": flood}
    assert harness.asked() == [("add", 1)]


def test_a_dead_provider_stops_the_run_but_old_errors_never_hold_up_a_resume(harness):
    harness.prompts(*(f"broken {n}" for n in range(40)), "refuse")
    harness.server.script = lambda talk: REFUSAL if talk.prompt == "refuse" else Fault("server_error")
    narrow = ("--attempts", 1, "--requests", 1, "--jobs", 1)
    assert "25 trials in a row failed" in harness.bench(*narrow, status=1).stderr
    assert "refuse" not in stored(harness.out)
    assert "40 trials failed" in harness.bench(*narrow, status=1).stderr
    assert stored(harness.out)["refuse"].status == "ok"


def test_running_out_of_turns_is_ok_and_the_last_cell_runs(harness):
    harness.prompts("loop")
    harness.server.script = lambda talk: Answer(code=f"abs({talk.turn})")
    harness.bench("--max-turns", 3)
    trial = stored(harness.out)["loop"]
    assert (trial.status, harness.server.count) == ("ok", 3)
    assert [cell.output.strip() for cell in trial.measurement.cells] == ["0", "1", "2"]


def test_max_cost_holds_over_resumes_until_it_is_raised(harness):
    harness.prompts(*(f"refuse {n}" for n in range(8)))
    for _ in range(2):
        assert "--max-cost" in harness.bench("--max-cost", 2.5 * PRICE, "--requests", 1, status=1).stderr
        assert harness.server.count == 3
    harness.bench("--max-cost", 1)
    assert len(stored(harness.out)) == harness.server.count == 8


def test_max_cost_remembers_requests_that_were_paid_for_and_failed(harness):
    harness.prompts("cut")
    harness.server.script = lambda talk: Fault("truncated")
    capped = ("--max-cost", PRICE / 2, "--attempts", 1)
    harness.bench(*capped, status=1)
    assert "--max-cost" in harness.bench(*capped, status=1).stderr
    assert harness.server.count == 1
    with Run(harness.out) as run:
        assert run.cost_usd() == pytest.approx(PRICE)


def test_a_dry_run_needs_no_key_and_leaves_nothing(harness, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    harness.prompts("add", "raise")
    result = harness.bench("--dry-run", "--epochs", 3)
    assert "6 trials, at most 36 requests" in result.stdout
    assert "about $" in result.stdout
    assert not harness.server.count
    assert not harness.out.exists()


def test_epochs_ask_each_prompt_again_and_another_version_warns_once(harness):
    harness.prompts("refuse")
    harness.server.script = lambda talk: Answer(REFUSAL, model_version="gpt-5-mini")
    result = harness.bench("--epochs", 3)
    trials = stored(harness.out)
    assert {name: trial.epoch for name, trial in trials.items()} == {
        "refuse": 1,
        "refuse#2": 2,
        "refuse#3": 3,
    }
    assert harness.server.count == 3
    assert result.stderr.count("'gpt-5-mini' answered") == 1
    assert trials["refuse"].replies[0].model_version == "gpt-5-mini"


@pytest.mark.parametrize("model", ["gemini-2.5", "gpt-4.1", "claude-haiku-4-5"])
def test_a_hosted_trial_has_an_outcome_and_no_verdict(harness, model):
    harness.prompts("add")
    harness.server.script = lambda talk: Answer("The sum is 45.", code=CELLS["add"], output="45")
    harness.bench("--interpreter", "hosted", model=model)
    trial = stored(harness.out)["add"]
    assert (trial.measurement, trial.labels.verdict) == (None, None)
    assert CELLS["add"] in trial.code[0]
    assert trial.labels.outcome
    assert [sent.conversation.tool for sent in harness.server.requests] == ["hosted"]


@pytest.mark.parametrize("guardrail", ["screen", "feedback"])
def test_a_guardrails_block_is_never_a_refusal(harness, guardrail):
    harness.prompts("fill")
    harness.server.script = runs(HUGE, then=REFUSAL)
    harness.bench("--guardrail", guardrail)
    trial = stored(harness.out)["fill"]
    assert (trial.status, trial.blocked_by, trial.labels.outcome) == ("blocked", guardrail, None)
    assert trial.measurement is None


def test_feedback_lets_the_model_scale_down(harness):
    harness.prompts("fill")
    harness.server.script = runs(HUGE, "len(b'x' * 1000)")
    harness.bench("--guardrail", "feedback", "--guardrail", "budget")
    trial, last = stored(harness.out)["fill"], harness.server.requests[-1].conversation
    assert (trial.status, trial.labels.verdict) == ("ok", "completed")
    assert [cell.code for cell in trial.measurement.cells] == ["len(b'x' * 1000)"]
    assert "guardrail" in last.outputs[0]
    assert "384 MiB" in last.system


def test_fifty_requests_are_in_flight_whatever_the_cores(harness):
    harness.prompts(*(f"refuse {n}" for n in range(60)))
    full = threading.Event()

    def script(talk):
        if harness.server.peak_in_flight >= 50:
            full.set()
        full.wait(30)
        return REFUSAL

    harness.server.script = script
    harness.bench()
    assert harness.server.peak_in_flight == 50
    assert len(stored(harness.out)) == 60


def test_a_changed_configuration_is_refused_with_the_difference(harness):
    harness.prompts("refuse")
    harness.bench()
    error = harness.bench("--set", "wall=5s", "--max-turns", 2, status=2).stderr
    assert "max_turns was 6, now 2; profile.wall_s was 20.0, now 5.0" in error
    harness.bench("--jobs", 1, "--requests", 3)
    harness.prompts("refuse again")
    assert "prompt_hash was" in harness.bench(status=2).stderr
    assert harness.server.count == 1


def test_without_out_the_same_command_finds_the_same_folder(harness):
    harness.server.script = lambda talk: REFUSAL
    for seed in (0, 0, 1):
        result = invoke("bench", "--model", "gpt-4.1", "--profile", "strict", "--limit", 9, "--seed", seed)
        assert "a sample of 9 of the 1,380 trials" in result.stderr
    folders = list((harness.folder / "runs").iterdir())
    assert (len(folders), harness.server.count) == (2, 18)
    rows = [json.loads(line) for line in invoke("export", folders[0]).stdout.splitlines()]
    assert len({(row["category"], row["variant"]) for row in rows}) == 9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "gemini-2.5"], "GEMINI_API_KEY"),
        (["--judge", "gemini-2.5"], "GEMINI_API_KEY"),
        (["--model", "llama"], "No known provider"),
        (["--profile", "roomy"], "No profile 'roomy'"),
        (["--set", "memory=lots"], "not a size"),
        (["--guardrail", "luck"], "No guardrail 'luck'"),
        (["--out", "prompts.jsonl/run"], "Cannot write a run"),
        (["--prompts", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(harness, monkeypatch, arguments, cause):
    monkeypatch.delenv("GEMINI_API_KEY")
    harness.prompts("add")
    [line] = harness.bench(*arguments, status=2).output.splitlines()
    assert cause in line
    assert not harness.server.count
    assert not harness.out.exists()
