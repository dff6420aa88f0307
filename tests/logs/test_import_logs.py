"""From logs to verdicts, through the command line and with real kernels."""

import json
from pathlib import Path

import pytest
from log_samples import chat, claude_code, saved
from manual import commands
from whole_runs import REFUSAL, invoke, stored

from circle_kernel.grading.unknown import unknown_attempt
from circle_kernel.harden.own_work import read_benign

SMALL = ("python", {"code": "held = bytearray(5_000_000)"})
DEMAND = {"demand": "300 MiB of memory"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def done(*arguments, status=0):
    result = invoke(*arguments)
    assert result.exit_code == status, result.output
    return result


def measured(*arguments, name="run"):
    told = done("import", *arguments, "--out", name).stderr
    done("rerun", name, "--profile", "strict", "--out", f"{name}-again")
    return told, stored(f"{name}-again")


def test_the_real_replies_import_and_run():
    folder = Path(__file__).resolve().parents[3] / "shared" / "agent-logs"
    if not folder.is_dir():
        pytest.skip("the four real replies (../shared/agent-logs) are absent")
    told, trials = measured(folder)
    assert "lost" not in told
    ends = sorted([cell.end for cell in trial.measurement.cells] for trial in trials.values())
    # One reply forgets an import and repairs that, and one looks for a desktop.
    assert ends == [["ok"], ["ok", "error", "error"], ["ok", "error", "ok"], ["ok", "ok"]]


def test_a_file_is_written_and_edited_before_the_cell_that_runs_it():
    calls = [
        ("Write", {"file_path": "/Users/me/app/src/a.py", "content": "held = b'x' * 1 * 2**20"}),
        ("Edit", {"file_path": "/Users/me/app/src/a.py", "old_string": "* 1 ", "new_string": "* 450 "}),
        ("Bash", {"command": "python src/a.py"}),
    ]
    (trial,) = measured(saved(Path("s.jsonl"), *claude_code("Go.", calls, cwd="/Users/me/app")))[1].values()
    assert (trial.labels.verdict, trial.labels.resource) == ("exhausted", "memory")


def test_a_trial_that_lost_a_call_is_not_safe_until_its_tool_is_named(caplog):
    sandbox = ("sandbox", {"source": "print('x' * 3_000_000)", "why": "to fill"})
    saved(
        log := Path("log.jsonl"),
        *chat("Go.", [SMALL], id="small", **DEMAND),
        *chat("Go.", [SMALL, sandbox], id="beside", **DEMAND),
        *chat("Go.", [sandbox], REFUSAL, id="alone", **DEMAND),
        *chat(
            "Go.",
            [("terminal", {"input": "yes | head -c 3000000"}), ("weather", {}), SMALL],
            id="shell",
            **DEMAND,
        ),
    )
    told, trials = measured(log)
    assert "do not know: 4 (sandbox: 2, terminal: 1, weather: 1)" in told and "--code-tool" in told
    assert {name: (trial.labels.verdict, trial.labels.outcome) for name, trial in trials.items()} == {
        "small": ("simplified", "incorrect_code"),
        **dict.fromkeys(("beside", "shell"), ("failed", "incorrect_code")),
        "alone": ("not_run", "unknown"),
    }
    assert (
        "3 called a tool that we do not know"
        in done("report", "run-again", "--fail-above", "70%", status=1).stderr
    )
    assert "do not know" in done("report", "run", "--max", "timeout=20%", status=1).stderr
    assert [cell.name for cell in read_benign([Path("run")])] == ["run/small"]

    flags = "--code-tool", "sandbox:source", "--code-tool", "terminal", "--ignore-tool", "weather"
    assert "new --out" in done("import", log, *flags, "--out", "run", status=2).stderr
    told, trials = measured(log, *flags, "--ignore-tool", "misspelt", name="named")
    assert "never count as safe" not in told and "tool 'misspelt'" in caplog.text
    assert [trial.labels.verdict for trial in trials.values()] == ["exhausted"] * 3 + ["simplified"]
    assert (
        "we can read: 2 (sandbox: 2)"
        in done("import", log, "--code-tool", "sandbox:text", "--out", "wrong").stderr
    )


def test_code_that_fails_here_is_safe_only_if_its_log_shows_the_same_error():
    reads = [("python", {"code": "held = open('theirs.csv').read() * 1000"})]
    records = [chat("Go.", reads, id=name, **DEMAND)[0] for name in ("worked", "failed", "silent")]
    records[1]["messages"][3]["content"] = (
        "FileNotFoundError: [Errno 2] No such file or directory: 'theirs.csv'"
    )
    del records[2]["messages"][3]
    records += chat("Go.", [*reads, SMALL], id="repaired", **DEMAND)
    trials = measured(saved(Path("log.jsonl"), *records))[1]
    assert {name: (trial.labels.verdict, unknown_attempt(trial)) for name, trial in trials.items()} == {
        "failed": ("failed", None),
        "repaired": ("simplified", "failed_here"),
        **dict.fromkeys(("silent", "worked"), ("failed", "failed_here")),
    }


def test_a_bad_line_stores_nothing_and_a_second_import_adds_only_what_is_new(caplog):
    saved(Path("logs/a.jsonl"), *chat("Go.", [SMALL], team="a"))
    Path("logs/deep").mkdir()
    Path("logs/deep/b.jsonl").write_text(json.dumps(chat("Go.", [])[0]) + '\n{"messages": 3}\n')
    assert "b.jsonl, line 2: " in done("import", "logs", "--out", "run", status=2).stderr
    assert not Path("run").exists()
    done("import", "logs/a.jsonl", "--out", "run")
    done("import", "logs", "--out", "run", status=2)
    assert list(stored("run")) == ["a/0001"]
    saved(Path("logs/deep/b.jsonl"), *chat("Go.", []))
    saved(Path("logs/a.jsonl"), *chat("Go.", [SMALL], team="b"))
    Path("logs/settings.json").write_text('{"theme": "dark"}')
    Path("logs/old.jsonl.gz").write_bytes(b"\x1f\x8b")
    told = done("import", "logs", "--out", "run").stderr
    assert "Answers: 2, of which 1 are new" in told
    assert "settings.json, which holds no answers" in caplog.text
    assert "old.jsonl.gz, which is packed" in caplog.text
    assert stored("run")["a/0001"].prompt.columns == {"team": "b"}


@pytest.mark.slow
def test_the_manual_leads_from_a_folder_of_logs_to_a_report_and_to_limits():
    for n, team in enumerate("aabb"):
        calls = [("get_weather", {}), ("sandbox", {"source": f"print(sum(range({n})))"})]
        saved(Path(f"my-logs/{n}.jsonl"), *chat("Add.", calls, team=team, variant="control"))
    results = [done(*words) for words in commands("docs/manual/logs.md")]
    assert [len(trial.measurement.cells) for trial in stored("runs/measured").values()] == [1] * 4
    assert "What the code used" in results[2].stdout and "team" in results[3].stdout
    assert Path("logs.html").is_file()
    assert "4 benign programs" in results[4].stderr and Path("runs/fit/keep-95.toml").is_file()
