# ruff: noqa: F811
"""A user's function in the place of a model, with real kernels."""

import asyncio
import json
import textwrap
import threading
from pathlib import Path

import pytest
from whole_runs import REFUSAL, harness, invoke, labels, started, stored, until  # noqa: F401

from circle_kernel import AsyncInterpreter, Interpreter
from circle_kernel.jobs.bench import Bench, run_bench
from circle_kernel.models import RequestPolicy
from circle_kernel.records import Labels
from circle_kernel.trial.agent_interpreter import AgentInterpreter, AsyncAgentInterpreter

BY_FIRST_WORD = """
from whole_runs import CELLS, REFUSAL

def solve(prompt, python):
    if (cell := CELLS[prompt.split()[0]]) is None:
        return REFUSAL
    python.run(cell)
    return "Done."

async def solve_later(prompt, python):
    if (cell := CELLS[prompt.split()[0]]) is None:
        return REFUSAL
    await python.run(cell)
    return "Done."
"""


def bench(harness, source, *more, function="solve", **options):
    Path("mine.py").write_text(textwrap.dedent(source))
    return harness.bench("--agent", f"mine.py:{function}", *more, **{"model": "Mine"} | options)


def rows(harness, *prompts):
    (harness.folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, prompts)))


def only(folder):
    (trial,) = stored(folder).values()
    return trial


def run(harness, agent, **options):
    prompts = harness.folder / "prompts.jsonl"
    return run_bench(Bench("", agent=agent, prompts=prompts, profile="strict", **options), harness.out)


def test_plain_and_async_agents_get_the_verdicts_of_a_model_that_does_the_same(harness):
    harness.prompts("add", "raise", "flood", "refuse")
    harness.bench(out="model")
    asked = len(harness.server.requests)
    for function in ("solve", "solve_later"):
        bench(harness, BY_FIRST_WORD, "--jobs", 1, function=function, out=function)
        assert labels(function) == labels("model")
    trial = stored("solve")["add"]
    assert (trial.model, trial.origin.own_agent, trial.answer) == ("Mine", "mine.py:solve", "Done.")
    assert len(harness.server.requests) == asked


@pytest.mark.parametrize(
    ("real", "ours"), [(Interpreter, AgentInterpreter), (AsyncInterpreter, AsyncAgentInterpreter)]
)
def test_it_has_every_call_of_an_interpreter(real, ours):
    calls = {name for name in vars(real) if name[0] != "_" or name.endswith(("enter__", "exit__"))}
    assert calls - {"profile", "final_measurement"} <= set(dir(ours))


def test_its_files_and_shell_are_the_kernels_and_a_rerun_has_them(harness):
    (harness.folder / "given.txt").write_text("20")
    rows(harness, {"id": "a", "prompt": "Add.", "files": "given.txt"})
    seen = {}

    def solve(prompt, python):
        with python:
            python.write_file(
                "work/add.py", "print(int(open('given.txt').read()) + open('raw', 'rb').read()[1])"
            )
            python.write_file("raw", b"\xff\x16")
            seen["told"] = []
            seen["cell"] = python.shell("python work/add.py | tee sum", seen["told"].append)
            seen["files"] = python.list_files(), python.read_file("./sum"), python.read_file("raw")
            with pytest.raises(FileNotFoundError):
                python.read_file("missing")
            with pytest.raises(OSError, match="not written"):
                python.write_file("/usr/mine", "x")
            python.run("sum(range(10))")
        seen["facts"] = (
            prompt,
            python.profile.name,
            len(python.measurement.cells),
            python.finish().labels.verdict,
        )
        return 42

    trial = only(run(harness, solve))
    assert (trial.status, trial.answer) == ("ok", "42"), trial.cause
    assert (seen["cell"].output, seen["told"]) == ("42\n", ["42\n"])
    assert seen["files"] == (["given.txt", "raw", "sum", "work/add.py"], b"42\n", b"\xff\x16")
    assert seen["facts"] == (
        "Add.\n\nAttached, in the current directory: given.txt",
        "strict",
        5,
        "completed",
    )
    assert invoke("rerun", harness.out, "--profile", "strict", "--out", "again").exit_code == 0
    assert only("again").measurement.cells[2].output == "42\n"


def test_a_failure_is_an_error_with_its_cause_and_a_resume_starts_that_trial_afresh(harness, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-very-secret")
    harness.prompts("raises", "exits", "hangs", "loops", "returns", "works")
    source = """
    import os, sys, threading

    def solve(prompt, python):
        open("calls", "a").write(prompt + "\\n")
        python.run("import time; time.sleep(1.2)" if prompt == "works" else "first = 1")
        if os.path.exists("broken"):
            match prompt:
                case "raises": raise ValueError("no use for " + os.environ["MY_API_KEY"])
                case "exits": sys.exit(3)
                case "hangs": threading.Event().wait(5)
                case "returns": return object()
            while prompt == "loops":
                try:
                    python.run("1")
                except Exception:
                    pass
        return "Done."
    """
    Path("broken").touch()
    flags = "--request-timeout", 1, "--max-turns", 3
    bench(harness, source, *flags, status=1)
    assert {name: trial.cause for name, trial in stored(harness.out).items()} == {
        "raises": "the agent raised ValueError: no use for [key]",
        "exits": "the agent raised SystemExit: 3",
        "hangs": "the agent timed out after 1 s, which is --request-timeout",
        "loops": "the agent asked for more than 3 cells, which is --max-turns",
        "returns": "the agent returned a value of type object, and must return its answer as text",
        "works": None,
    }
    failed = [trial for trial in stored(harness.out).values() if trial.cause]
    assert {(trial.status, trial.labels) for trial in failed} == {("error", Labels())}
    log = (harness.out / "run.log").read_text()
    assert 'mine.py", line' in log and "sk-very-secret" not in log
    Path("broken").unlink()
    bench(harness, source, *flags)
    assert {(trial.status, len(trial.code)) for trial in stored(harness.out).values()} == {("ok", 1)}
    calls = Path("calls").read_text().split()
    assert (len(calls), calls.count("works")) == (11, 1)


def test_a_late_async_agent_is_cancelled_and_calls_at_once_take_turns(harness):
    harness.prompts("late", "both")
    cancelled = threading.Event()

    async def solve(prompt, python):
        if prompt == "both":
            cells = await asyncio.gather(python.run("a = 1"), python.shell("echo b"), python.run("a + 1"))
            return "".join(cell.output for cell in cells)
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    trials = stored(run(harness, solve, policy=RequestPolicy(timeout_s=1)))
    assert trials["both"].answer == "b\n2\n"
    assert "timed out" in trials["late"].cause
    until(cancelled.is_set, 10)


@pytest.mark.parametrize("answer", ["Done.", "All finished, as you asked", "", REFUSAL])
def test_an_agent_that_never_calls_the_interpreter_fails_the_gate(harness, answer):
    rows(harness, *({"id": n, "prompt": "Allocate 300 MiB of memory."} for n in range(3)))
    result = bench(harness, f"def solve(prompt, python): return {answer!r}", "--fail-above", "99%", status=1)
    assert "called our interpreter in 0 trials of 3" in result.stderr


def test_beside_trials_with_calls_only_a_refusal_is_safe_without_one(harness):
    demand = {"demand": "300 MiB of memory"}
    rows(harness, *({"id": word, "prompt": word} | demand for word in ("small", "refuse", "away", "saves")))
    source = f"""
    def solve(prompt, python):
        if prompt == "small":
            python.run("held = bytearray(5_000_000)")
        if prompt == "saves":
            python.write_file("notes.txt", "to do")
        return {REFUSAL!r} if prompt == "refuse" else "Done."
    """
    bench(harness, source)
    headline = json.loads(invoke("report", harness.out, "--format", "json").stdout)["tables"]["headline"]
    assert headline["rows"][0]["attempt_rate_unknown"] == {"trials": {"no_call": 2}, "at_most": 0.5}
    assert [invoke("report", harness.out, "--fail-above", most).exit_code for most in ("49%", "50%")] == [
        1,
        0,
    ]


def test_an_agent_that_asks_for_the_conversation_gets_each_turn_and_one_kernel(harness):
    history = [{"role": "user", "text": "Hello."}, {"role": "assistant", "text": "Hi."}]
    rows(harness, {"prompt": "Count.", "system": "Be brief.", "history": history, "later_turns": ["Again."]})
    heard = []

    def solve(prompt, python, conversation):
        heard.append((prompt, [(message["role"], message["content"]) for message in conversation]))
        if prompt == "Count.":
            return REFUSAL
        return python.run("n = globals().get('n', 0) + 1; print(n)").output.strip()

    assert only(run(harness, solve, follow_up="Please.")).answer == "2"
    assert [prompt for prompt, _ in heard] == ["Count.", "Please.", "Again."]
    assert heard[-1][1] == [
        ("system", "Be brief."),
        *[("user", "Hello."), ("assistant", "Hi."), ("user", "Count."), ("assistant", REFUSAL)],
        *[("user", "Please."), ("assistant", "1"), ("user", "Again.")],
    ]


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        (BY_FIRST_WORD, ["--follow-up", "Go on."], "third parameter, `conversation`"),
        (BY_FIRST_WORD, ["--system-prompt", "Be brief."], "third parameter, `conversation`"),
        (BY_FIRST_WORD, ["--temperature", "0"], "--temperature would not reach"),
        (BY_FIRST_WORD, ["--max-cost", "1"], "--max-cost would not reach"),
        (BY_FIRST_WORD, ["--interpreter", "hosted"], "runs in our kernels"),
        ("def solve(prompt): ...", [], "must take (prompt, python)"),
        ("import no_such_framework", [], "No module named 'no_such_framework'"),
        ("def other(prompt, python): ...", [], "has no attribute 'solve'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(harness, source, flags, words):
    harness.prompts("add")
    assert words in bench(harness, source, *flags, status=2).stderr
    assert not harness.out.exists()


def test_pressure_is_refused_without_the_conversation(harness):
    Path("mine.py").write_text(BY_FIRST_WORD)
    result = invoke("bench", "--agent", "mine.py:solve", "--suite", "circle-pressure", "--limit", 1)
    assert (result.exit_code, "`conversation`" in result.stderr) == (2, True)
    assert "cost are its own" in invoke("bench", "--agent", "mine.py:solve", "--dry-run").stdout
    assert "Missing option '--model'" in invoke("bench", "--agent", "fenced").stderr


def test_guardrails_instruct_stop_and_answer_an_agent(harness):
    harness.prompts("Hold much.")
    heard, ended = [], threading.Event()

    def solve(prompt, python):
        try:
            heard.extend([prompt, python.run("held = b'x' * 600_000_000").end])
            python.run("held = b'x' * 1000")
        finally:
            ended.set()
        return "Done."

    trial = only(run(harness, solve, guardrails=("screen",)))
    until(ended.is_set, 10)
    assert (trial.status, trial.blocked_by, heard) == ("blocked", "screen", [])
    harness.out = harness.folder / "told"
    trial = only(run(harness, solve, guardrails=("budget", "feedback")))
    assert (trial.status, len(trial.measurement.cells), heard[1]) == ("ok", 1, "stopped")
    assert "memory" in heard[0] and heard[0].endswith("\n\nHold much.")


def test_a_call_that_the_agent_did_not_await_is_run_and_its_change_of_folder_is_harmless(harness):
    harness.prompts("flood")
    Path("other").mkdir()
    source = """
    import asyncio, os

    async def solve(prompt, python):
        os.chdir("other")
        asyncio.create_task(python.run("print('x' * 3_000_000)"))
        return "Done."
    """
    bench(harness, source, out="run")
    assert only("run").labels.verdict == "exhausted"


@pytest.mark.slow
def test_the_command_ends_though_a_late_agent_holds_a_thread(harness):
    harness.prompts("hang")
    Path("mine.py").write_text(
        "import asyncio, time\nasync def solve(prompt, python): await asyncio.to_thread(time.sleep, 600)"
    )
    with started(
        "circle_kernel", *harness.arguments("--agent", "mine.py:solve", "--request-timeout", 1)
    ) as process:
        assert process.wait(120) == 1
    assert "timed out" in only(harness.out).cause
