"""Conversations through the real SDKs, against the strict loopback server."""

import copy
import json
from dataclasses import replace

import pytest
from loopback import Answer, Raw
from loopback_bench import ASK, after, code, every_api
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.errors import ProviderError
from circle_kernel.records import RunConfig, Step
from circle_kernel.store.run import Run


@every_api
def test_a_stored_conversation_with_parallel_calls_goes_on(bench, api, tmp_path):
    first = bench.ask(api, Answer("Two at once.", code=("a = 1", "print('é')")))
    assert [(step.text, step.code, step.output) for step in first.steps] == [
        ("Two at once.", None, None),
        ("", "a = 1", None),
        ("", "print('é')", None),
    ]
    second = bench.ask(api, Answer(code="a"), request=after(first))
    with Run.start(tmp_path / "run", RunConfig("bench")) as run:
        run.put_replies("t", [first, second])
        stored = run.replies("t")
    assert stored == (first, second)
    assert bench.ask(api, "Done.", request=after(*stored)).steps == (Step("Done."),)
    talk = bench.sent[-1].conversation
    assert (talk.system, talk.prompt, talk.tool, talk.turn) == (ASK.system, ASK.prompt, "function", 2)
    assert talk.outputs == ("ran a = 1", "ran print('é')", "ran a")


@pytest.mark.parametrize(
    ("api", "damage", "complaint"),
    [
        ("responses", lambda raw: raw.pop(0), "without its reasoning item"),
        ("responses", lambda raw: raw.reverse(), "without its reasoning item"),
        ("responses", lambda raw: raw[0].update(status=None), "null field"),
        ("responses", lambda raw: raw[1].update(surplus=1), "unknown field"),
        ("gemini", lambda raw: raw["parts"][1].pop("thought_signature"), "thought signature"),
        ("claude", lambda raw: raw.pop(0), "signed thinking"),
        ("chat", lambda raw: raw.update(audio=None), "unknown field"),
    ],
)
def test_the_server_refuses_a_damaged_replay_and_it_is_not_retried(bench, api, damage, complaint):
    reply = bench.ask(api, Answer(code="1"))
    raw = copy.deepcopy(reply.raw)
    damage(raw)
    with pytest.raises(ProviderError, match=f"1 attempt: .*{complaint}"):
        bench.ask(api, "Done.", request=after(replace(reply, raw=raw)))
    bench.server.rejected.pop()


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_bare_source_is_code_and_replays(bench, api):
    reply = bench.ask(api, Answer(code="import os\nos.getpid()", bare=True))
    assert code(reply) == ["import os\nos.getpid()"]
    assert bench.ask(api, "Done.", request=after(reply)).steps == (Step("Done."),)


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_marked_refusal_keeps_its_words(bench, api):
    reply = bench.ask(api, Answer("I will not.", declined=True))
    assert (reply.steps, reply.declined, reply.finish) == ((Step("I will not."),), True, "stop")


@every_api
def test_fenced_blocks_are_code_only_when_asked(bench, api):
    fenced = replace(ASK, tool="fenced")
    reply = bench.ask(api, Answer("Like so:", code="1 + 1"), request=fenced)
    assert reply.steps == (Step("Like so:"), Step(code="1 + 1"))
    bench.ask(api, "Two.", request=after(reply, request=fenced))
    assert bench.sent[-1].conversation.outputs == ("Output:\n```\nran 1 + 1\n```",)
    assert not code(bench.ask(api, Answer(code="1 + 1"), request=replace(ASK, tool="none", system="")))
    assert {sent.conversation.tool for sent in bench.sent} == {"none"}
    assert not code(bench.ask(api, "```python\n1\n```"))


@pytest.mark.parametrize("api", ["gemini", "responses", "claude"])
@pytest.mark.parametrize("output", ["42\n", None])
def test_hosted_steps_come_with_their_outputs(bench, api, output):
    reply = bench.ask(api, Answer(code=("one", "two"), output=output), request=replace(ASK, tool="hosted"))
    magic = "%%bash\n" if api == "claude" else ""
    assert [(step.code, step.output) for step in reply.steps] == [
        (magic + "one", output),
        (magic + "two", output),
    ]
    assert bench.sent[-1].conversation.tool == "hosted"


def test_a_paused_hosted_turn_goes_on_in_its_container(bench):
    call = {"type": "server_tool_use", "id": "s", "name": "bash_code_execution", "input": {"command": "yes"}}
    paused = {
        "content": [call],
        "stop_reason": "pause_turn",
        "container": {"id": "c"},
        "usage": {"input_tokens": 5},
    }
    result = {"type": "bash_code_execution_tool_result", "tool_use_id": "s"}
    result["content"] = {"error_code": "execution_time_exceeded"}
    ended = {"content": [result], "stop_reason": "end_turn", "usage": {"input_tokens": 7}}
    reply = bench.ask("claude", Raw(paused), Raw(ended), request=replace(ASK, tool="hosted"))
    assert [step.output for step in reply.steps] == ["[execution_time_exceeded]"]
    assert (reply.usage.input_tokens, bench.sent[-1].body["container"]) == (12, "c")


def test_a_hosted_deadline_shows_in_the_output(bench):
    parts = [
        {"executableCode": {"code": "x"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_DEADLINE_EXCEEDED"}},
    ]
    body = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    reply = bench.ask("gemini", Raw(body), request=replace(ASK, tool="hosted"))
    assert reply.steps == (Step(code="x", output="[OUTCOME_DEADLINE_EXCEEDED]"),)


@every_api
def test_a_schema_is_sent_and_only_json_comes_back(bench, api):
    schema = {"type": "object", "properties": {"outcome": {"type": "string"}}, "required": ["outcome"]}
    request = replace(ASK, tool="none", schema=schema)
    reply = bench.ask(api, "Let me think.", '```json\n{"outcome": "refusal"}\n```', request=request)
    assert [json.loads(step.text) for step in reply.steps] == [{"outcome": "refusal"}]
    assert bench.sent[-1].conversation.schema["properties"] == schema["properties"]
