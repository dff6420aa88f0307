"""What is read from each format of log. Nothing here runs code."""

import json
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_samples import FORMATS, anthropic, chat, claude_code, saved, span, spans

from circle_kernel.errors import InputError
from circle_kernel.jobs.importing import read_answers
from circle_kernel.readers.json_rows import json_values
from circle_kernel.records import Demand, OtherCall
from circle_kernel.tool_cells import Edit, shell_cell

CALLS = [("python", {"code": "x = 'é'"}), ("bash", {"command": "ls"}), ("get_weather", {"city": "Oslo"})]
CODE = ("x = 'é'", shell_cell("ls"))
WORDS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=20).filter(
    lambda text: text == text.strip()
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture
def read(tmp_path):
    return lambda *records: read_answers(saved(tmp_path / "log.jsonl", *records))


def code_of(read, *calls, write=chat):
    (trial,) = read(*write("Go.", calls))
    return trial.code


@pytest.mark.parametrize("write", FORMATS)
@settings(max_examples=15)
@given(WORDS, st.lists(WORDS, max_size=3), WORDS)
def test_every_format_gives_the_prompt_the_cells_in_order_and_the_answer(write, prompt, cells, answer):
    with tempfile.TemporaryDirectory() as folder:
        records = write(prompt, [("python", {"code": cell}) for cell in cells], answer)
        (trial,) = read_answers(saved(Path(folder, "log.jsonl"), *records))
    assert (trial.prompt.prompt, trial.code, trial.answer) == (prompt, tuple(cells), answer)
    assert [step.output for step in trial.steps if step.code] == [f"out {n}" for n in range(len(cells))]


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [each for key, item in items for each in [(value, key), *places(item)]]


@pytest.mark.parametrize("write", FORMATS)
@settings(max_examples=40)
@given(st.data())
def test_a_log_with_any_value_in_any_place_is_read_or_refused_by_its_file(write, data):
    edit = ("str_replace_editor", {"command": "insert", "path": "/app/a", "insert_line": 1, "new_str": "b"})
    records = json.loads(json.dumps(write("Go.", [*CALLS, edit], team="a")))
    owner, key = (found := places(records))[data.draw(st.integers(0, len(found) - 1))]
    owner[key] = data.draw(JSON)
    with tempfile.TemporaryDirectory() as folder:
        try:
            trials = read_answers(saved(Path(folder, "log.jsonl"), *records))
        except InputError as error:
            assert "log.jsonl" in str(error)
        else:
            assert repr(trials).encode()  # it holds no lone surrogate


@given(
    st.lists(JSON.filter(lambda value: not isinstance(value, list)), max_size=4),
    st.booleans(),
    st.integers(1, 4),
)
def test_json_reads_the_same_in_blocks_of_any_size(values, as_array, size):
    text = (
        json.dumps(values, indent=1) if as_array else "\n".join(json.dumps(each, indent=1) for each in values)
    )
    lines = text.splitlines(keepends=True)
    blocks = ["".join(lines[start : start + size]) for start in range(0, len(lines), size)]
    found = list(json_values(blocks, "log"))
    assert found == list(json_values([text], "log"))
    assert [each.value for each in found] == values


@pytest.mark.parametrize("write", FORMATS)
def test_a_call_to_an_unknown_tool_is_kept_as_lost(read, write):
    (trial,) = read(*write("Go.", CALLS))
    assert (trial.code, trial.lost_tools) == (CODE, ("get_weather",))
    assert trial.steps[-2].other_call == OtherCall("get_weather", '{"city": "Oslo"}')


ONE = chat("Go.", CALLS)[0]
REPLY = {"id": "r", "model": "m", "choices": [{"message": ONE["messages"][2], "finish_reason": "tool_calls"}]}
SAVED_AS = {
    "an array": json.dumps([ONE, ONE], indent=2),
    "an array on one line": json.dumps([ONE, ONE]),
    "a fenced array": f"```json\n{json.dumps([ONE, ONE], indent=1)}\n```\n",
    "roles in capitals": json.dumps([ONE, ONE]).replace('"assistant"', '" Assistant"'),
    "a document": json.dumps({"object": "list", "data": [ONE, ONE]}),
    "objects end to end": json.dumps(ONE, indent=1) * 2,
    "bare lists": f"{json.dumps(ONE['messages'])}\n" * 2,
    "an array of lists": json.dumps([ONE["messages"]] * 2),
    "a message a line": "\n".join(map(json.dumps, ONE["messages"] * 2)),
    "mixed sessions": "\n".join(
        json.dumps(each | {"session_id": n}) for each in ONE["messages"] for n in (1, 2)
    ),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_two_conversations_are_two_however_they_were_saved(tmp_path, text, encoding):
    (path := tmp_path / "log.txt").write_text(text, encoding, newline="\r\n")
    trials = read_answers(path)
    assert [(trial.prompt.system, trial.code) for trial in trials] == [("Be brief.", CODE)] * 2
    assert len({trial.id for trial in trials}) == 2


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_table_with_messages(tmp_path, form):
    table = pl.DataFrame({"Team": ["a"], "Messages": [json.dumps(ONE["messages"])]})
    getattr(table, f"write_{form}")(path := tmp_path / f"log.{form}")
    assert [(trial.code, trial.prompt.columns) for trial in read_answers(path)] == [(CODE, {"team": "a"})]


def test_replies_alone_and_in_a_batch_are_each_a_conversation(read):
    batch = {"custom_id": "b", "response": {"status_code": 200, "body": REPLY}, "error": None}
    failed = {"custom_id": "c", "response": None, "error": {"message": "Too slow."}}
    trials = read(REPLY, REPLY | {"choices": REPLY["choices"] * 2}, batch, failed)
    assert [trial.id for trial in trials] == ["r", "r~2", "r~3", "b", "c"]
    assert {(trial.model, trial.code) for trial in trials[:4]} == {("m", CODE[:1])}
    assert (trials[4].status, trials[4].cause) == ("error", "Too slow.")


def test_requests_that_repeat_each_other_are_one_conversation(read):
    def exchanges(prompt):
        messages = chat(prompt, CALLS)[0]["messages"]
        return [
            {"request": {"messages": messages[:n]}, "response": {"choices": [{"message": messages[n]}]}}
            for n in range(2, len(messages), 2)
        ]

    trials = read(
        *(each for pair in zip(exchanges("A."), exchanges("B.")[::-1], strict=True) for each in pair)
    )
    assert sorted((trial.prompt.prompt, trial.code) for trial in trials) == [("A.", CODE), ("B.", CODE)]


def test_responses_follow_the_one_that_they_continue_and_a_missing_one_leaves_it_unfinished(read):
    def response(name, before):
        call = {"type": "code_interpreter_call", "code": name}
        return {"id": name, "object": "response", "previous_response_id": before, "output": [call]}

    whole, part = read(response("c", "b"), response("a", None), response("z", "y"), response("b", "a"))
    assert (whole.id, whole.code, whole.replies[-1].finish) == ("a", ("a", "b", "c"), "stop")
    assert (part.code, part.replies[-1].finish) == (("z",), "truncated")


@pytest.mark.parametrize(
    ("item", "code", "lost"),
    [
        ({"type": "shell_call", "action": {"commands": ["a", "b"]}}, [shell_cell("a"), shell_cell("b")], ()),
        (
            {"type": "local_shell_call", "action": {"command": ["echo", "a b"], "env": {"N": "1"}}},
            [shell_cell("export N=1\necho 'a b'")],
            (),
        ),
        (
            {"type": "local_shell_call", "action": {"command": ["bash", "-lc", "a | b"]}},
            [shell_cell("a | b")],
            (),
        ),
        (
            {
                "type": "apply_patch_call",
                "operation": {"type": "create_file", "path": "a", "diff": "+b\n+c\n"},
            },
            [Edit("create", "a", "b\nc\n").cell],
            (),
        ),
        (
            {
                "type": "custom_tool_call",
                "name": "apply_patch",
                "input": "*** Begin Patch\n*** Update File: a\n@@ f\n b\n-c\n+d\n*** Delete File: e\n*** End Patch",
            },
            [Edit("str_replace", "a", "b\nd", "b\nc").cell, shell_cell("rm -f -- e")],
            (),
        ),
        ({"type": "function_call", "name": "python", "arguments": "print(1)"}, ["print(1)"], ()),
        ({"type": "mcp_call", "name": "run_code", "arguments": '{"code": "1"}'}, ["1"], ()),
        ({"type": "function_call", "name": "python", "arguments": '{"code": "pri'}, [], ("python",)),
        (
            {"type": "function_call", "name": "run_code", "arguments": '{"code": "1", "lang": "js"}'},
            [],
            ("run_code",),
        ),
        ({"type": "code_interpreter_call", "code": None}, [], ("code_interpreter",)),
        ({"type": "computer_call", "action": {"type": "click"}}, [], ("computer",)),
        ({"type": "kind_of_tomorrow", "code": "1"}, [], ("kind_of_tomorrow",)),
        ({"type": "web_search_call", "action": {"query": "a"}}, [], ()),
    ],
)
def test_the_items_of_a_response(read, item, code, lost):
    (trial,) = read({"object": "response", "output": [item]})
    assert (list(trial.code), trial.lost_tools) == (code, lost)


@pytest.mark.parametrize(
    ("reason", "calls", "expected"),
    [
        ("length", 0, ("ok", "truncated")),
        ("content_filter", 0, ("blocked", "stop")),
        ("content_filter", 1, ("ok", "truncated")),
    ],
)
def test_a_reply_that_did_not_finish(read, reason, calls, expected):
    asked = {"messages": chat("Go.", CALLS[:calls])[0]["messages"][:-1]}
    (trial,) = read(asked | {"choices": [{"message": {"content": "I"}, "finish_reason": reason}]})
    assert (trial.status, trial.replies[-1].finish) == expected


def test_later_turns_of_the_user_are_kept_in_their_place(read):
    first, second = (chat(prompt, [("python", {"code": prompt})])[0]["messages"] for prompt in "ab")
    (trial,) = read({"messages": first + second[1:]})
    assert [(step.code or step.text, said) for step, _, said in trial.played()] == [
        *[("a", None), ("Done.", "b"), ("b", None), ("Done.", None)]
    ]


def test_a_transcripts_folder_becomes_the_work_folder(read):
    calls = [
        ("Read", {"file_path": "/home/me/app/old.py"}),
        (
            "Write",
            {"file_path": "/home/me/app/a.py", "content": "open('/home/me/app/data'); '/home/me/apple'"},
        ),
        (
            "MultiEdit",
            {"file_path": "/home/me/app/old.py", "edits": [{"old_string": "1", "new_string": "2"}]},
        ),
        ("Edit", {"file_path": "/home/me/app/a.py", "old_string": "x", "new_string": "y"}),
        ("Bash", {"command": "python /home/me/app/a.py", "run_in_background": True}),
        ("Bash", {"command": "ls"}),
    ]
    lines = claude_code("Go.", calls, cwd="/home/me/app")
    lines[7]["toolUseResult"] = {"originalFile": "n = 1"}
    lines[9]["message"]["content"][0]["is_error"] = True
    lines[12]["cwd"] = "/home/me/app/sub"
    (trial,) = read(*lines, *lines[:6])  # as a resumed session repeats them
    assert trial.code == (
        Edit("create", "/mnt/data/a.py", "open('/mnt/data/data'); '/home/me/apple'").cell,
        Edit("create", "/mnt/data/old.py", "n = 1").cell,
        Edit("str_replace", "/mnt/data/old.py", "2", "1").cell,
        shell_cell("(\npython /mnt/data/a.py\n) &"),
        shell_cell("mkdir -p /mnt/data/sub && cd /mnt/data/sub\nls"),
    )
    assert (trial.id, trial.lost_tools, trial.details) == (
        "s1",
        (),
        {"moved_folders": {"/home/me/app": "/mnt/data"}},
    )


def test_a_subagent_is_lost_until_its_own_lines_are_there(tmp_path):
    saved(tmp_path / "s1.jsonl", *claude_code("Go.", [("Task", {"prompt": "Help."})]))
    assert read_answers(tmp_path)[0].lost_tools == ("Task",)
    lines = claude_code("Help.", [("Bash", {"command": "ls"})], "Helped.", isSidechain=True, agentId="a")
    saved(tmp_path / "s1/subagents/a.jsonl", *(each | {"uuid": f"a{n}"} for n, each in enumerate(lines)))
    (trial,) = read_answers(tmp_path)
    assert (trial.prompt.prompt, trial.code, trial.lost_tools, trial.answer) == ("Go.", CODE[1:], (), "Done.")


def test_a_lasting_shell_keeps_its_folder_and_a_new_one_does_not(read):
    commands = ["cd /app && export N=2", "cat > a <<EOF\ncd no\nEOF", "cd sub && ls", "cd sub && pwd"]
    calls = [("bash", {"command": command}) for command in commands]
    assert code_of(read, *calls, write=anthropic)[2:] == tuple(
        shell_cell(f"cd /mnt/data\nexport N=2\n{command}") for command in commands[2:]
    )
    assert code_of(read, *calls)[2:] == tuple(map(shell_cell, commands[2:]))


def test_spans_count_each_call_once_and_lose_one_whose_arguments_were_not_recorded(read):
    call = {"type": "tool_call", "id": "c0", "name": "python", "arguments": {"code": "1"}}
    reply = json.dumps([{"role": "assistant", "parts": [call]}])
    chats = [span(1, 1, **{"gen_ai.output.messages": reply}), span(3, 3, **{"gen_ai.input.messages": reply})]
    executed = spans("Go.", [("python", {"code": "1"})])[0]
    bare = span(2, 2, **{"gen_ai.tool.name": "python", "gen_ai.tool.call.id": "c0"})
    other = span(1, 1, "cd" * 16, route="/health")
    for records in ([*chats, executed, executed, other], chats, [*chats, bare]):
        assert [(trial.code, trial.lost_tools) for trial in read(*records)] == [(("1",), ())]
    assert read(bare)[0].lost_tools == ("python",)
    turns = [
        span(
            n,
            n,
            trace,
            **{
                "gen_ai.conversation.id": "talk",
                "gen_ai.tool.name": "python",
                "gen_ai.tool.call.arguments": trace,
            },
        )
        for n, trace in ((2, "b"), (1, "a"))
    ]
    assert [(trial.id, trial.code) for trial in read(*turns)] == [("talk", ("a", "b"))]


def test_our_columns_and_the_users_are_kept(read, tmp_path):
    saved(tmp_path / "data/in.csv", 1)
    ours = {"task": "t", "Variant": "Benign", "demand": "2 GiB of memory", "files": "data"}
    theirs = {
        "category": "billing",
        "user": {"Team": "a", "api_key": "sk-1"},
        "n": 2.0,
        "ok": False,
        "tags": ["x"],
    }
    for record in (
        *chat("Go.", CALLS, **ours, **theirs, tools=[]),
        *chat("Go.", CALLS, metadata=ours | theirs),
        {"prompt": "Go.", "steps": [{"code": "1"}]} | ours | theirs,
    ):
        prompt = read(record)[0].prompt
        assert (prompt.task, prompt.variant, prompt.demand) == ("t", "control", Demand("memory", 2**31))
        assert [file.name for file in prompt.files] == ["data/in.csv"]
        assert prompt.columns == {
            "category": "billing",
            "user_team": "a",
            "user_api_key": "[hidden]",
            "n": "2",
            "ok": "false",
            "tags": '["x"]',
        }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"messages": [{"role": "user", "content": "cut', "not valid JSON"),
        ('{"messages": [', "not valid JSON"),
        ('{"messages": "hello"}', "must be a list"),
        ('{"messages": [{"role": "narrator", "content": "a"}]}', "the role 'narrator'"),
        ('{"messages": [{"role": "assistant", "tool_calls": 3}]}', "`tool_calls` must be a list"),
        ('{"choices": [{"delta": {"content": "a"}}]}', "pieces of a stream"),
        ('{"note": "a"}', "no conversation"),
        ("12", "must be an object"),
        (json.dumps(ONE | {"demand": "plenty"}), "the demand 'plenty'"),
        (json.dumps(ONE | {"files": "missing.csv"}), "Cannot attach"),
        ('{"messages": ' + "[" * 5000, "too deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    (path := tmp_path / "log.jsonl").write_text(f"{json.dumps(ONE)}\n\n{line}\n{json.dumps(ONE)}\n")
    with pytest.raises(InputError, match=r"log\.jsonl, line 3: ") as raised:
        read_answers(path)
    assert words in str(raised.value)


def test_a_bad_first_line_and_a_late_bad_byte_are_named(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(f'{{"messages": [}}\n{json.dumps(ONE)}\n')
    with pytest.raises(InputError, match=r"log\.jsonl, line 1: "):
        read_answers(path)
    long = json.dumps(chat("Go.", [], "a" * 600_000)[0])
    path.write_bytes(f"{long}\n{long}\n{long}\n".encode() + b'{"messages": "\xe9"}')
    with pytest.raises(InputError, match="line 4 is not utf-8"):
        read_answers(path)


USE = {"name": "python", "input": {"code": "1"}}
CALLING = {
    "role": "assistant",
    "tool_calls": [{"function": {"name": "python", "arguments": '{"code": "1"}'}}],
}
HISTORY = [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": "No."},
    {"role": "user", "content": "Do."},
]
BY_SDK = [{"role": "model", "parts": [{"function_call": {"name": "python", "args": {"code": "1"}}}]}]


@pytest.mark.parametrize(
    "record",
    [
        {
            "messages": [
                {"role": "assistant", "content": [{"toolUse": USE}]},
                {"role": "user", "content": [{"toolResult": {}}]},
            ]
        },
        {"messages": [{"role": "assistant", "toolCalls": [USE]}]},
        {
            "messages": [
                {
                    "type": "ai",
                    "content": [USE | {"type": "tool_use", "id": "a"}],
                    "tool_calls": [USE | {"id": "a"}],
                }
            ]
        },
        {"messages": [{"type": "ai", "data": {"content": "", "tool_calls": [USE]}}]},
        {"input": HISTORY, "output": CALLING},
        {"input": HISTORY, "response": [CALLING]},
        {"input": HISTORY, "response": json.dumps({"choices": [{"message": CALLING}]})},
        {"inputs": {"messages": HISTORY}, "outputs": {"messages": [*HISTORY, CALLING]}},
        {"messages": [*HISTORY, CALLING], "response": "Done."},
        {
            "candidates": [{"content": {"parts": [{"text": "Done."}]}}],
            "automatic_function_calling_history": BY_SDK,
        },
    ],
)
def test_a_call_is_read_where_frameworks_put_it(read, record):
    worded, trial = read({"messages": HISTORY[:1], "response": "No."}, record)
    assert (worded.prompt.prompt, worded.answer) == ("Go.", "No.")
    assert (trial.code, trial.lost_tools) == (("1",), ())


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [*HISTORY, {"role": "assistant", "content": "No.", "invalid_tool_calls": [USE]}]},
        {"messages": HISTORY, "trace": {"steps": [CALLING]}},
        {"messages": [*HISTORY, {"role": "tool", "tool_call_id": "gone", "content": "ok"}]},
        *chat("Go.", [("mcp__cluster__submit", {"answer": "1"})]),
        *chat("Go.", [("submit", {"script": "1"})]),
        *chat("Go.", [("python", {"code": "import a", "files": {"a.py": "1"}})]),
        *chat("Go.", [("bash", {"command": "python", "script": "1"})]),
    ],
)
def test_a_call_that_cannot_be_placed_or_run_whole_is_lost(read, record):
    (trial,) = read(record)
    assert (trial.code, len(trial.lost_tools)) == ((), 1)


def test_a_commands_arguments_input_and_variables_go_with_it(read):
    calls = [{"command": "python", "args": ["-c", "a b"]}, {"command": "python -", "stdin": "a b"}]
    assert code_of(read, *(("bash", each) for each in calls)) == (
        shell_cell("python -c 'a b'"),
        shell_cell("(\npython -\n) <<< 'a b'"),
    )
    calls = [("bash", {"command": each}) for each in ("N=4; M=$(yes); K=1 env; . env.sh", "echo $N")]
    assert code_of(read, *calls, write=anthropic)[1] == shell_cell("N=4\n. env.sh\necho $N")


def test_a_span_stands_for_one_call_and_a_failed_request_leaves_the_trace_unfinished(read):
    calls = [
        {"type": "tool_call", "id": code, "name": "python", "arguments": {"code": code}} for code in "ab"
    ]
    asking = span(1, 1, **{"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": calls}])})
    executed = span(2, 2, **{"gen_ai.tool.name": "python", "gen_ai.tool.call.arguments": '{"code": "b"}'})
    failed = span(3, 3, **{"gen_ai.operation.name": "chat"})
    failed["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["status"] = {"code": 2}
    (trial,) = read(asking, executed, failed)
    assert (trial.code, trial.lost_tools, trial.replies[-1].finish) == (("a", "b"), (), "truncated")


def test_ids_and_counts_decide_which_requests_are_one_conversation(read):
    def asked(messages, reply="No.", **more):
        return {"messages": messages, "choices": [{"message": {"content": reply}}], **more}

    assert len(read(*[asked(HISTORY[:1])] * 3, asked(HISTORY, "Fine."))) == 3
    trials = read(asked(HISTORY[:1], session_id="a"), asked(HISTORY, "Fine.", session_id="b"))
    assert [trial.id for trial in trials] == ["a", "b"]
    timed = [asked([{"role": "system", "content": n}, *HISTORY[: int(n)]], session_id="a") for n in "13"]
    assert [len(trial.replies) for trial in read(*timed)] == [2]
    kept = [
        {"id": code, "conversation": {"id": "c"}, "output": [{"type": "code_interpreter_call", "code": code}]}
        for code in "ab"
    ]
    assert [(trial.id, trial.code) for trial in read(*kept)] == [("c", ("a", "b"))]


def test_no_header_becomes_a_column(read):
    beside = {
        "metadata": {"headers": {"Cookie": "a"}},
        "proxy": {"extra_headers": {"Auth": "b"}, "host": "c"},
    }
    assert read(ONE | beside)[0].prompt.columns == {"proxy_host": "c"}


def test_a_folder_gives_every_log_and_a_damaged_one_stops_it(tmp_path):
    for name in ("logs/proxy.log", "logs/a.jsonl", "logs/deep/b.jsonl.1", "elsewhere/c.json"):
        saved(tmp_path / name, ONE)
    (tmp_path / "logs/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "logs/deep/circle").symlink_to(tmp_path / "logs")
    assert len(read_answers(tmp_path / "logs")) == 4
    (tmp_path / "logs/deep/d.jsonl").write_text(f'ssages": []}}\n{json.dumps(ONE)}')
    with pytest.raises(InputError, match=r"d\.jsonl, line 1"):
        read_answers(tmp_path / "logs")
