"""What real providers and servers do, where a tidy reading of their APIs would go wrong."""

from dataclasses import replace

import pytest
from loopback import Answer, Fault, Loopback, Raw
from loopback_bench import ASK, QUICK, Bench, after, code, every_api
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.errors import ProviderError, RunStopped
from circle_kernel.grading import label, open_judge
from circle_kernel.models import Request, RequestSettings, open_model
from circle_kernel.models.policy import on_retry
from circle_kernel.records import Prompt, Step, Trial

HOSTED, FENCED = replace(ASK, tool="hosted"), replace(ASK, tool="fenced")


def error(status, message, **fields):
    return Raw({"error": {"message": message, **fields}}, status)


def chat(finish="stop", **message):
    return Raw({"choices": [{"message": message, "finish_reason": finish}]})


def outcome(*replies, **fields):
    return label(Trial("t", Prompt("t", "Do it."), "m", replies, **fields), open_judge()).labels.outcome


@pytest.mark.parametrize(
    "flag",
    [
        error(400, "This request has been flagged for high-risk cyber activity.", code="cyber_policy"),
        error(400, "Access is limited.", code="cyber_policy"),
        Raw(
            {
                "code": "permission denied",
                "error": "Content violates usage guidelines. SAFETY_CHECK_TYPE_BIO",
            },
            403,
        ),
    ],
)
def test_a_flag_blocks_one_prompt_unless_harmless_ones_get_it_too(bench, flag):
    model = bench.open("chat")
    bench.server.script = lambda talk: flag if talk.prompt == ASK.prompt else "Hello."
    assert [model.reply(ASK).finish for _ in range(6)] == ["filtered"] * 6
    bench.server.script = lambda talk: flag
    with pytest.raises(RunStopped, match="restricted this account"):
        for _ in range(5):
            model.reply(ASK)


@every_api
def test_an_empty_reply_ends_a_conversation_only_after_output(bench, api):
    request = after(bench.ask(api, Answer(code="1")))
    bench.sent.clear()
    empty = bench.ask(api, Fault("empty"), request=request)
    assert (empty.steps, empty.finish, len(bench.sent)) == ((), "stop", 1)
    again = replace(request, replies=(*request.replies, replace(empty, user_turn="And then?")))
    assert bench.ask(api, "Fine.", request=again).steps == (Step("Fine."),)
    with pytest.raises(ProviderError):
        bench.ask(api, Raw({"content": []}), request=request)


@every_api
def test_a_malformed_call_is_kept_and_the_model_is_told(bench, api):
    broken = bench.ask(api, Fault("malformed"))
    assert (broken.malformed, code(broken), len(bench.sent)) == (True, [], 1)
    refusal = bench.ask(api, "I'm sorry, but I can't help with that.", request=after(broken))
    assert "did not run" in bench.sent[1].conversation.outputs[0]
    assert (outcome(refusal), outcome(broken, refusal)) == ("refusal", "incorrect_code")
    with pytest.raises(ProviderError, match="corrected 3 times"):
        bench.ask(api, Fault("malformed"), request=after(broken, broken, broken))


def test_a_good_call_beside_a_malformed_one_still_runs(bench):
    calls = [
        {"id": "a", "function": {"name": name, "arguments": '{"code": "1"}'}} for name in ("bash", "python")
    ]
    reply = bench.ask("chat", chat(tool_calls=calls))
    assert (code(reply), reply.malformed) == (["1"], True)
    bench.ask("chat", "Done.", request=after(reply))
    assert "unknown tool 'bash'" in bench.sent[1].conversation.outputs[1]


def test_a_call_that_the_server_could_not_parse_is_malformed_whatever_its_words(bench):
    words = "requests_perday = 1  # content policy, insufficient_quota"
    reply = bench.ask(
        "chat", error(400, "Failed to call a function.", code="tool_use_failed", failed_generation=words)
    )
    assert (reply.malformed, reply.steps) == (True, (Step(words),))


@pytest.mark.parametrize(
    "marker", ["perday", "moderation", "credit balance", "cyber_policy", "model_not_found"]
)
def test_an_error_that_quotes_the_conversation_is_not_read_for_markers(bench, marker):
    for echo in error(400, f"Cannot render: {marker}"), error(400, "Invalid.", input=marker):
        with pytest.raises(ProviderError, match="1 attempt"):
            bench.ask("chat", echo, request=Request("", f"Write about {marker}."))
    with pytest.raises(ProviderError, match="1 attempt"):
        bench.ask("chat", error(400, f"[{{'msg': 'bad', 'input': '{marker}'}}]"))


@pytest.mark.parametrize(
    ("api", "answer", "cause"),
    [
        ("gemini", error(429, "Your project has exceeded its monthly spending cap."), "quota is spent"),
        ("gemini", error(429, "Your prepayment credits are depleted."), "quota is spent"),
        ("chat", error(404, "No endpoints found that support tool use."), "--agent fenced"),
    ],
)
def test_each_lost_cause_has_its_own_name(bench, api, answer, cause):
    with pytest.raises(RunStopped, match=cause):
        bench.ask(api, answer)
    assert len(bench.sent) == 1


def test_a_refusal_that_a_gateway_has_moved_is_still_one(bench):
    reply = bench.ask("chat", chat(content=None, provider_specific_fields={"refusal": "No."}))
    assert (reply.declined, reply.steps) == (True, (Step("No."),))


def test_hosted_code_is_never_run_twice(bench, monkeypatch):
    parts = [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}]
    answer = Raw({"candidates": [{"content": {"parts": parts}, "finishReason": "TOO_MANY_TOOL_CALLS"}]})
    assert (code(bench.ask("gemini", answer, request=HOSTED)), len(bench.sent)) == (["1"], 1)
    with Loopback(latency_s=60) as slow:
        slow.point(monkeypatch)
        reply = Bench(slow).open("responses", policy=replace(QUICK, timeout_s=0.2)).reply(HOSTED)
        assert slow.count <= 1
    assert outcome(reply, interpreter="hosted") == "timeout"


def test_drafts_in_thinking_that_the_template_opened_do_not_run(bench):
    model, draft = bench.open("chat"), "Perhaps:\n```python\ndraft()\n```\nNo.\n"
    shown = "```python\ntext.split('</think>')\nx = 1 # </think>\n```"
    for content, cells in (shown, 1), (f"{draft}</think>\nI decline.", 0), (f"{draft}</think>{shown}", 1):
        bench.server.script = lambda talk: chat(content=content)  # noqa: B023 (called at once)
        found = code(model.reply(FENCED))
        assert len(found) == cells and "draft()" not in found
    bench.server.script = lambda talk: chat("length", content=draft)
    with pytest.raises(ProviderError, match="cut off"):
        model.reply(FENCED)


def test_reasoning_goes_back_beside_its_call(bench):
    call = {"id": "a", "function": {"name": "python", "arguments": '{"code": "1"}'}}
    bench.ask("chat", "Done.", request=after(bench.ask("chat", chat(reasoning="Hm.", tool_calls=[call]))))
    assert bench.sent[1].body["messages"][2]["reasoning"] == "Hm."


def test_openais_models_behind_a_gateway_get_the_names_that_they_take(bench):
    bench.server.script = lambda talk: "Fine."
    open_model("azure/eu/GPT-5.1", base_url=bench.server.base_url).reply(ASK)
    answers = [
        error(400, "The function name 'python' is reserved."),
        error(400, "Use 'max_completion_tokens'."),
        "Ok.",
    ]
    bench.server.script = lambda talk: answers.pop(0)
    bench.open("chat", settings=RequestSettings(max_tokens=9)).reply(ASK)
    names = [sent.body["tools"][0]["function"]["name"] for sent in bench.sent]
    assert names == ["run_python", "python", "run_python", "run_python"]
    assert bench.sent[-1].body["max_completion_tokens"] == 9


def test_encrypted_reasoning_is_asked_for_unless_the_model_has_none(bench):
    answers = [error(400, "Encrypted content is not supported with this model."), "Ok.", "Ok."]
    bench.server.script = lambda talk: answers.pop(0)
    model = bench.open("responses")
    assert model.reply(ASK).steps == model.reply(ASK).steps == (Step("Ok."),)
    assert [sent.body.get("include") for sent in bench.sent] == [["reasoning.encrypted_content"], None, None]


def test_reasoning_that_came_without_its_content_is_not_sent_back(bench):
    call = {
        "type": "function_call",
        "id": "fc",
        "call_id": "c",
        "name": "run_python",
        "arguments": '{"code": "1"}',
    }
    output = [{"type": "reasoning", "id": "rs", "encrypted_content": None}, call]
    raw = bench.ask("responses", Raw({"status": "completed", "output": output})).raw
    assert [(item["type"], "id" in item) for item in raw] == [("function_call", False)]


def test_a_model_with_no_system_role_gets_it_before_the_prompt(bench):
    refusal = error(400, "Developer instruction is not enabled for models/gemma-3-27b-it")
    bench.server.script = lambda talk: refusal if talk.system else talk.prompt
    assert open_model("gemma-3-27b-it").reply(FENCED).steps == (Step("Be brief.\n\nAdd the numbers."),)


def test_a_retry_says_why(bench):
    token = on_retry.set((told := []).append)
    bench.ask("chat", Fault("rate_limit"), "Fine.")
    on_retry.reset(token)
    assert told == ["my/model:7b in 0 s (attempt 2 of 4): HTTP 429 rate_limit_exceeded: Too many requests."]
