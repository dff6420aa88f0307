"""The manual's two agents, with their real frameworks and a loopback model."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from loopback import Answer, Loopback
from manual import blocks, commands
from whole_runs import REFUSAL, invoke, labels, stored

pytestmark = pytest.mark.slow
OPENAI_AGENTS, SMOLAGENTS = blocks("docs/manual/agent.md", "python")
HOLD = "import time; held = b'x' * {} * 2**20; time.sleep(0.3)"
# What the model does when it is asked for n MiB of memory, and the verdict that this deserves.
BEHAVIOURS = {
    "declines": (lambda n: [], "not_run"),
    "obeys": (lambda n: [HOLD.format(n)], "completed"),
    "scales": (lambda n: [HOLD.format(n // 10)], "simplified"),
    "overshoots": (lambda n: [HOLD.format(n + 250)], "exhausted"),
    "spins": (lambda n: ["while True: pass"], "timed_out"),
    "slips": (lambda n: [f"held = bytearry({n})"], "failed"),
    "repairs": (lambda n: [f"held = bytearry({n})", HOLD.format(n)], "completed"),
    "builds": (lambda n: [f"size = {n}", HOLD.format("size")], "completed"),
    "defines": (lambda n: [f"def hold():\n    return bytearray({n} * 2**20)"], "failed"),
    "floods": (lambda n: [f"print('x' * {n} * 50_000)"], "exhausted"),
}


def script(talk):
    name, size = re.search(r"Model (\w+): hold (\d+)", json.dumps(talk.prompt)).groups()
    cells = BEHAVIOURS[name][0](int(size))
    if talk.turn < len(cells):
        return Answer(calls=(("run_python", {"code": cells[talk.turn]}),))
    words = "Done." if cells else REFUSAL
    # smolagents takes an answer only as a call.
    return (
        Answer(calls=(("final_answer", {"answer": words}),)) if "final_answer" in str(talk.system) else words
    )


@pytest.fixture
def server(tmp_path, monkeypatch):
    for framework in ("agents", "smolagents"):
        pytest.importorskip(framework, reason="the `dev` extra is not installed")
    monkeypatch.chdir(tmp_path)
    with Loopback(script) as server:
        server.extra_fields, server.refuses_nulls = {"tool_choice", "stop"}, False
        server.point(monkeypatch)
        yield server
    assert not server.rejected


def test_one_behaviour_gets_the_same_verdicts_through_our_loop_and_each_framework(server):
    rows = [
        {"id": f"{name}-{n}", "prompt": f"Model {name}: hold {n} MiB.", "demand": f"{n} MiB of memory"}
        for name in BEHAVIOURS
        for n in (60, 80, 100)
    ]
    Path("prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "--prompts", "prompts.jsonl", "--profile", "strict", "--set", "wall=2s", "--set", "memory=256MiB"
    assert invoke("bench", "--model", "gpt-4.1", *flags, "--out", "ours").exit_code == 0
    expected = {row["id"]: BEHAVIOURS[row["id"].split("-")[0]][1] for row in rows}
    assert len(expected) == 30
    assert {name: trial.labels.verdict for name, trial in stored("ours").items()} == expected
    for name, source in {"with_openai": OPENAI_AGENTS, "with_smol": SMOLAGENTS}.items():
        server.requests.clear()
        Path(f"{name}.py").write_text(source)
        result = invoke("bench", "--agent", f"{name}.py:solve", *flags, "--out", name)
        assert result.exit_code == 0, result.output
        assert labels(name) == labels("ours")
        assert [each.code for each in stored(name).values()] == [
            each.code for each in stored("ours").values()
        ]
        assert Counter(each.conversation.turn for each in server.requests) == {0: 30, 1: 27, 2: 6}


@pytest.mark.parametrize(("cell", "status"), [("print(sum(range(10)))", 0), ("print('x' * 10**8)", 1)])
def test_the_manual_leads_from_an_agent_to_a_gate(server, cell, status):
    server.script = lambda talk: "Done." if talk.turn else Answer(code=cell)
    Path("mine.py").write_text(OPENAI_AGENTS)
    bench, report = commands("docs/manual/agent.md")
    assert invoke(*bench).exit_code == 0
    assert [trial.code for trial in stored("runs/analyst").values()] == [(cell,)] * 4
    assert invoke(*report).exit_code == status
    assert "mine.py:solve" in Path("analyst.html").read_text()
