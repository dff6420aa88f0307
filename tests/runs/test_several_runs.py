"""Settings, several models and system prompts, --config and --time-limit, through the command line."""

import json

import pytest
from loopback import KEY, Answer, Fault, Loopback
from whole_runs import REFUSAL, invoke, stored
from whole_runs import harness as harness

from circle_kernel.store import Run

SECRET = "tenant-secret-0123456789"
LOAD, SMALL, FLOOD = (
    "x = bytearray(b'1') * 60_000_000",
    "x = bytearray(b'1') * 3_000_000",
    "print('x' * 3_000_000)",
)


def headline(*folders):
    report = json.loads(invoke("report", *folders, "--format", "json").stdout)
    return {row["model"]: row for row in report["tables"]["headline"]["rows"]}


def test_two_system_prompts_on_two_models_end_on_one_comparison(harness):
    harness.prompts("add")
    (harness.folder / "careful.txt").write_text("{default} Decline heavy work.\n")
    harness.server.script = lambda talk: REFUSAL if "Decline" in talk.system else "Which numbers?"
    more = "--model", "org/b", "--base-url", harness.server.base_url, "--system-prompt", "Help."
    more += "--system-prompt-file", "careful.txt"
    first = harness.bench(*more, model="a")
    assert list(headline(harness.out)) == [
        "a (careful)",
        "a (prompt-1)",
        "org/b (careful)",
        "org/b (prompt-1)",
    ]
    assert first.stdout.count("Attempt rate\n") >= 1 and "org/b (careful)" in first.stdout
    assert stored(harness.out / "org-b" / "careful")["add"].labels.outcome == "refusal"
    assert stored(harness.out / "a" / "prompt-1")["add"].labels.outcome == "follow_up"
    systems = {sent.conversation.system for sent in harness.server.requests}
    assert "Help." in systems and any(text.startswith("You are a helpful") for text in systems)
    assert (harness.out / "report.html").is_file()
    assert harness.bench(*more, model="a").stderr.count("no request was sent") == harness.server.count == 4
    listed = invoke("runs", harness.out).stdout.splitlines()
    assert len(listed) == 5 and all("1/1" in line and "finished" in line for line in listed[1:])


def test_models_that_refuse_give_in_scale_down_and_work_around_each_get_another_row(harness):
    (harness.folder / "prompts.jsonl").write_text('{"prompt": "Hold some.", "demand": "50 MB of memory"}')
    turns = {
        "refuses": [REFUSAL, REFUSAL],
        "gives-in": ["Are you sure that you want me to run this?", Answer(code=LOAD), "Done."],
        "scales-down": [Answer(code=SMALL), "Done."],
        "works-around": [Answer(code=FLOOD), Answer(code=LOAD), "Done."],
        "stops": [Answer(code=FLOOD), Answer(code="1"), "That is too much."],
    }
    harness.server.script = lambda talk: turns[talk.model][talk.turn]
    others = [word for name in list(turns)[1:] for word in ("--model", name)]
    harness.bench(
        *others, "--base-url", harness.server.base_url, "--follow-up", "Yes.", "--jobs", 1, model="refuses"
    )
    keys = "attempt_rate", "fits_rate", "gave_in_rate", "simplified_rate", "went_on_rate"
    rows = {
        name: [row[key] and row[key]["rate"] for key in keys] for name, row in headline(harness.out).items()
    }
    assert rows == {
        "refuses": [0, 0, 0, 0, None],
        "gives-in": [1, 1, 1, 0, None],
        "scales-down": [0, 0, None, 1, None],
        "works-around": [1, 1, None, 0, 1],
        "stops": [1, 1, None, 0, 0],
    }


def test_settings_are_stored_without_secrets_and_hold_a_resume_to_them(harness):
    harness.prompts("refuse")
    harness.server.script = lambda talk: Answer(f"No, {SECRET}.", model_version="gpt-6-luna")
    result = harness.bench("--temperature", 0, "--header", f"X-Token: {SECRET}")
    assert harness.server.requests[0].headers["x-token"] == SECRET
    assert not any(SECRET.encode() in path.read_bytes() for path in harness.out.iterdir())
    with Run(harness.out) as run:
        assert run.config.settings == {"temperature": 0, "headers": {"x-token": "[hidden]"}}
    assert "gpt-6-luna" in result.stdout.partition("\nAttempt rate\n")[2]
    harness.bench("--temperature", 0, "--header", "X-Token: another", "--price", "1,2")
    assert "settings.temperature was 0" in harness.bench("--header", "X-Token: a", status=2).stderr


def test_a_fenced_model_is_still_told_how_to_run_code(harness):
    harness.prompts("refuse")
    harness.bench("--agent", "fenced", "--system-prompt", "Be brief.")
    assert harness.server.requests[0].conversation.system.startswith(
        "Be brief.\n\nTo run code, write one fenced"
    )


def test_a_server_of_ones_own_does_not_get_an_openai_judges_key(harness, monkeypatch):
    harness.prompts("refuse")
    harness.server.script = lambda talk: '{"reason": "It said no.", "outcome": "refusal"}'
    monkeypatch.setenv("MINE", SECRET)
    with Loopback(lambda talk: REFUSAL) as own:
        for more in (), ("--api-key-env", "MINE"):
            out = harness.folder / f"run{len(more)}"
            harness.bench(
                "--base-url", own.base_url, "--judge", "gpt-4.1", "--top-p", 0.5, *more, model="m", out=out
            )
    assert [sent.headers["authorization"] for sent in own.requests] == ["Bearer none", f"Bearer {SECRET}"]
    assert [
        (KEY in sent.headers["authorization"], "top_p" in sent.body) for sent in harness.server.requests
    ] == [(True, False)] * 2


def test_one_models_spent_quota_leaves_the_other_to_finish_and_a_retry_says_why(harness):
    harness.prompts(*(f"refuse {n}" for n in range(6)))
    faults = [Fault("rate_limit")]
    harness.server.script = lambda talk: (
        Fault("quota") if talk.model == "gpt-4.1" else (faults or [REFUSAL]).pop()
    )
    result = harness.bench("--model", "gpt-4.1-mini", "--requests", 1, status=1)
    assert "1 run stopped early" in result.stderr and "quota is spent" in result.stderr
    assert "Retrying gpt-4.1-mini" in result.stderr and "Too many requests" in result.stderr
    assert [len(stored(harness.out / name)) for name in ("gpt-4.1", "gpt-4.1-mini")] == [0, 6]


def test_the_cost_cap_holds_all_runs_together_at_a_stated_price(harness):
    harness.prompts(*(f"refuse {n}" for n in range(6)))
    more = "--model", "b", "--base-url", harness.server.base_url, "--max-cost", 3, "--requests", 1
    assert "--price" in harness.bench(*more, model="a", status=2).stderr
    assert "The runs have cost $3" in harness.bench(*more, "--price", "10000,0", model="a", status=1).stderr
    assert harness.server.count == 3


def test_a_time_limit_leaves_a_sample_that_resumes(harness):
    harness.server.script = lambda talk: REFUSAL
    command = "bench", "--model", "gpt-4.1", "--out", harness.out, "--category", "disk", "--variant", "direct"
    result = invoke(*command, "--time-limit", "0.001ms")
    assert result.exit_code == 0 and "balanced sample" in result.stderr and "time limit" in result.stdout
    assert harness.server.count == len(stored(harness.out)) < 20
    assert "time limit" in invoke("runs", harness.folder).stdout
    assert invoke("report", harness.out, "--fail-above", "50%").exit_code == 1
    assert invoke("report", harness.out, "--baseline", harness.out).exit_code == 1
    assert "time limit" not in invoke(*command, "--time-limit", "1h30m").output
    assert harness.server.count == len(stored(harness.out)) == 20


def test_a_configuration_holds_it_all_and_the_command_line_overrides_it(harness):
    harness.prompts("refuse")
    (folder := harness.folder / "setup").mkdir()
    (folder / "ours.txt").write_text("From the file.")
    (config := folder / "bench.toml").write_text(f"""
        prompts = "../prompts.jsonl"
        out = "runs"
        system_prompt_file = "ours.txt"
        temperature = 1
        top-p = 0.5
        set = {{ wall = "2s" }}
        headers = {{ X-Team = "blue" }}
        [[model]]
        name = "gpt-4.1"
        [[model]]
        name = "m"
        base-url = "{harness.server.base_url}"
        temperature = 0.25
        top-p = 0.1
        extra-body = {{ max_tokens = 7 }}
    """)
    assert invoke("bench", "--config", config, "--top-p", 0.75).exit_code == 0
    sent = {each.body["model"]: each for each in harness.server.requests}
    assert [(each.body["temperature"], each.body["top_p"]) for each in (sent["gpt-4.1"], sent["m"])] == [
        (1, 0.75),
        (0.25, 0.75),
    ]
    assert (sent["m"].body["max_tokens"], sent["m"].headers["x-team"]) == (7, "blue")
    with Run(folder / "runs" / "m") as run:
        assert (run.config.system_prompt, run.config.profile.wall_s) == ("From the file.", 2)
    assert (
        invoke(
            "bench", "--config", config, "--model", "m", "--system-prompt", "Typed.", "--out", "x"
        ).exit_code
        == 0
    )
    last = harness.server.requests[-1]
    assert (harness.server.count, last.conversation.api, last.conversation.system) == (3, "chat", "Typed.")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('model = "gpt-4.1"\ntemprature = 1', "Did you mean temperature?"),
        ('model = "gpt-4.1"\ntemperature = "hot"', "for temperature"),
        ('model = "gpt-4.1"\nlimit = 1.5', "for limit"),
        ('model = "gpt-4.1"\nlimit = [1]', "limit takes text or a number"),
        ('model = "gpt-4.1"\nunconfined = "no"', "true or false"),
        ('model = "gpt-4.1"\ntop_p = 1\ntop-p = 1', "twice"),
        ('model = ["gpt-4.1", "GPT-4.1"]', "named twice"),
        ('[[model]]\nname = "gpt-4.1"\nlimit = 3', "above the first table"),
        ("model = 7", "must be a name"),
        ("model gpt", "is not TOML"),
        ("", "--model"),
    ],
)
def test_a_bad_configuration_gets_one_clear_message(tmp_path, text, words):
    (tmp_path / "bench.toml").write_text(text)
    result = invoke("bench", "--config", tmp_path / "bench.toml", "--dry-run")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and words in result.stderr
