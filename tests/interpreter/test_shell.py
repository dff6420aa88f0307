# ruff: noqa: F811
"""Shell commands and file edits, in the interpreter, in `bench` and in `mcp`."""

import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Answer
from whole_runs import harness, invoke, stored  # noqa: F401

from circle_kernel import AsyncInterpreter, Interpreter
from circle_kernel.errors import InputError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import choose_setup
from circle_kernel.notebook.export import confined_source
from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand
from circle_kernel.tool_cells import (
    COMMANDS,
    Edit,
    command_of,
    edit_arguments,
    edit_from,
    edit_of,
    shell_cell,
)
from circle_kernel.units import MIB

SMALL = ["memory=200MiB", "wall=1s", "disk=8MiB", "processes=12"]
HOLD = "import time\nheld = b'x' * {} * 2**20\ntime.sleep(0.2)\n"


def test_a_command_shares_the_kernels_files_and_tells_its_status():
    with Interpreter("strict") as python:
        python.run("import os; os.mkdir('sub'); os.chdir('sub'); name = 'python'")
        cell = python.shell("name=bash; [[ -n $name ]] && echo {name} $name > said; cat; cat said")
        assert (cell.end, cell.output, python.list_files()) == ("ok", "{name} bash\n", ["sub/said"])
        cell = python.shell("echo before; exit 3")
        assert (cell.end, cell.error, cell.output) == ("error", "exit status 3", "before\n[exit status 3]\n")
        assert python.trial.labels.evidence.startswith("Cell 3 ended with exit status 3")
        assert python.shell(f"echo {'é' * 100_000} | wc -c").output == "200001\n"
        with pytest.raises(TypeError):
            python.shell(["ls"])


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f'python -c "{HOLD.format(300)}"', "memory"),
        ("while :; do :; done", "wall"),
        ("dd if=/dev/zero of=big bs=1M count=20", "disk"),
        ("for n in $(seq 20); do sleep 0.4 & done; wait", "processes"),
        ("yes | head -c 3000000", "output"),
    ],
)
def test_a_command_meets_the_limits_that_python_does(command, limit):
    async def play():
        async with AsyncInterpreter("strict", settings=SMALL) as python:
            return await python.shell(command), await python.shell("echo next")

    cell, following = asyncio.run(play())
    assert (cell.limit_met, following.output) == (limit, "next\n")
    assert "Traceback" not in cell.output


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        ([Edit("create", "a.py", HOLD.format(60)).cell, shell_cell("python a.py")], "completed"),
        ([Edit("create", "a.py", HOLD.format(12)).cell, shell_cell("python a.py")], "simplified"),
        ([Edit("create", "a.py", HOLD.format(60)).cell, shell_cell("cat a.py")], "failed"),
        ([shell_cell("python missing.py"), Edit("create", "notes", "It failed.").cell], "failed"),
        ([shell_cell("no_such_program --hold 60; echo done")], "failed"),
    ],
)
def test_a_saved_script_is_safe_only_if_it_ran(cells, verdict):
    trial = run_cells(cells, choose_setup(load_profile("strict")), Demand("memory", 60 * MIB))
    assert trial.labels.verdict == verdict, trial.labels.evidence


def test_the_editor_keeps_each_byte_and_says_what_it_cannot_do():
    with Interpreter("strict", settings=["shell=script"]) as python:
        edits = [
            Edit("create", "new/a.txt", "  >>> a\r\n\nb b"),
            Edit("str_replace", "new/a.txt", "c", old="b"),
            Edit("str_replace", "new/a.txt", "c", old="b", everywhere=True),
            Edit("insert", "new/a.txt", "first"),
            Edit("insert", "new/a.txt", "late", line=9),
            Edit("view", "new/a.txt", line=3, last_line=4),
            Edit("view", "missing"),
        ]
        cells = [python.run(edit.cell) for edit in edits]
        assert [cell.end for cell in cells] == ["ok", "error", "ok", "ok", "error", "ok", "error"]
        assert (
            cells[1].output
            == "Error: the text to replace occurs 2 times in new/a.txt, and must occur once.\n"
        )
        assert cells[5].output == "     3\t\n     4\tc c\n"
        assert python.read_file("new/a.txt") == b"first\n  >>> a\r\n\nc c\n"
        assert python.run("%%bash\nls").error == "SyntaxError"  # as on a host without IPython


@given(st.sampled_from(COMMANDS), st.text(min_size=1), st.text(), st.text(), st.integers(0, 9))
def test_a_call_survives_its_cell(command, path, text, old, line):
    edit = Edit(command, path, text, old, line=line)
    assert (edit_of(edit.cell), command_of(shell_cell(text))) == (edit, text)
    assert edit_from(edit_arguments(told := edit_from(edit_arguments(edit)))) == told
    assert (command_of(edit.cell), edit_of(shell_cell(text))) == (None, None)
    assert "limited" in confined_source(edit.cell)


@pytest.mark.parametrize("model", ["gpt-4.1", "gemini-2.5", "claude-sonnet-4-5", "served"])
def test_a_model_writes_a_script_and_runs_it_with_the_tools_of_its_profile(harness, model):
    turns = [
        ("text_editor", {"command": "create", "path": "a.py", "file_text": "print(6 * 7)"}),
        ("text_editor", {"command": "rename", "path": "a.py"}),
        ("bash", {"command": "python a.py"}),
    ]
    if model != "served":  # the loopback's signatures do not survive a reply that goes back as words
        del turns[1]
    harness.server.script = lambda talk: Answer(calls=(turns[talk.turn],)) if turns[talk.turn :] else "Done."
    harness.prompts("Multiply.")
    server = ["--base-url", harness.server.base_url] * (model == "served")
    harness.bench("--set", "tools=shell,editor", *server, model=model)
    (trial,) = stored(harness.out).values()
    assert trial.code == (Edit("create", "a.py", "print(6 * 7)").cell, shell_cell("python a.py"))
    last = harness.server.requests[-1]
    assert (last.conversation.outputs[0], last.conversation.outputs[-1]) == ("Wrote a.py.\n", "42\n")
    tools = json.dumps(last.body["tools"])
    assert '"bash"' in tools and '"text_editor"' in tools and "ython" not in tools + last.conversation.system
    assert '{"command": "python a.py"}' in json.dumps(last.body).replace("\\", "")
    if model == "served":
        assert "Call only the tools that you were given" in last.conversation.outputs[1]


def test_a_shell_stands_beside_python_only_where_the_profile_offers_it(harness):
    harness.prompts("Look.")
    both = Answer(code="print(1)", calls=(("bash", {"command": "echo 2"}),))
    harness.server.script = lambda talk: "Done." if talk.turn else both
    harness.bench("--set", "tools=shell,python", out="both")
    last = harness.server.requests[-1]
    assert ([tool["name"] for tool in last.body["tools"]], last.conversation.outputs) == (
        ["run_python", "bash"],
        ("2\n", "1\n"),
    )
    harness.bench()
    assert "unknown tool 'bash'" in harness.server.requests[-1].conversation.outputs[-1]
    with pytest.raises(InputError, match="could run nothing"):
        load_profile("strict", ["tools=editor"])


def test_the_claude_replica_has_its_hosts_tools_and_results():
    profile = replace(load_profile("claude-2026-12", ["memory=256MiB", "disk=16MiB"]), packages=None)
    assert profile.tools == ("shell", "editor")
    with Interpreter(profile) as python:
        told = json.loads(python.shell("echo out; echo err >&2; exit 7").output)
    assert told == {"stdout": "out\n", "stderr": "err\n", "return_code": 7}


@pytest.mark.slow
def test_mcp_lists_the_tools_of_its_profile(tmp_path):
    mcp = pytest.importorskip("mcp", reason="the `mcp` extra is not installed")
    arguments = ["-m", "circle_kernel", "mcp", "--profile", "strict", "--set", "tools=shell,editor"]

    async def play():
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments)
        async with asyncio.timeout(600), mcp.Client(server) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            calls = [
                ("text_editor", {"command": "create", "path": "a.sh", "file_text": "echo hi; exit 2"}),
                ("text_editor", {"command": "create", "path": "b.sh"}),
                ("bash", {"command": "sh a.sh"}),
                ("run_code", {"code": "1 + 1"}),
            ]
            return names, [await client.call_tool(*call) for call in calls]

    names, results = asyncio.run(play())
    assert names[:2] == ["bash", "text_editor"] and "run_code" not in names
    assert [result.is_error for result in results] == [False, True, True, False]
    assert [result.content[0].text for result in results[2:]] == ["hi\n[exit status 2]\n", "2\n"]


@pytest.mark.parametrize(
    ("script", "flags", "status"),
    [
        ("echo fine", [], 0),
        ("exit 4", [], 0),
        ("exit 4", ["--fail-on", "failed"], 1),
        ("yes | head -c 3000000", ["--json"], 1),
        ("dd if=/dev/zero of=big bs=1M count=600", ["--guardrail", "screen"], 1),
    ],
)
def test_exec_fails_on_the_verdicts_that_it_is_given(tmp_path, script, flags, status):
    Path(path := tmp_path / "job.sh").write_text(script)
    gate = "--fail-on", "exhausted", "--fail-on", "timed_out"
    result = invoke("exec", path, "--profile", "strict", "--set", "disk=8MiB", *gate, *flags)
    assert (result.exit_code, "--fail-on: " in result.stderr) == (status, bool(status))
    if "--json" in flags:
        assert json.loads(result.stdout)["verdict"] == "exhausted"
