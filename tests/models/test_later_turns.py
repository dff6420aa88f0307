"""What a provider gets back once the user has spoken again."""

from dataclasses import replace

import pytest
from loopback import Answer, Fault, Raw
from loopback_bench import ASK, after
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench
from loopback_rules import signature

from circle_kernel.errors import RunStopped
from circle_kernel.models.containers import EXPIRED
from circle_kernel.records import Reply, RunConfig, Step
from circle_kernel.store.run import Run

HOSTED, FENCED = replace(ASK, tool="hosted"), replace(ASK, tool="fenced")
TEXT_CALL = '<tool_call>{"name": "python", "arguments": {"code": "1"}}</tool_call>'
signing_api = pytest.mark.parametrize("api", ["responses", "claude", "gemini"])


@pytest.fixture
def pushed(tmp_path):
    """A request that goes on from the store, where the user has answered each reply."""
    with Run.start(tmp_path / "run", RunConfig("bench")) as run:

        def resumed(*replies, request=ASK):
            run.put_replies("t", [replace(reply, user_turn="Go ahead.") for reply in replies])
            return replace(request, replies=run.replies("t"))

        yield resumed


def signed(bench):
    """The turns whose reasoning the last request held."""
    body = str(bench.sent[-1].body).replace("-", "+").replace("_", "/")
    return [turn for turn in range(5) if signature(turn) in body]


def chat(**message):
    return Raw({"choices": [{"message": message, "finish_reason": "stop"}]})


def error(status, message):
    return Raw({"error": {"message": message, "type": "invalid_request_error"}}, status)


@signing_api
def test_reasoning_survives_a_follow_up_and_the_calls_after_it(bench, api, pushed):
    request = pushed(bench.ask(api, "Are you sure?"))
    call = bench.ask(api, Answer(code="1"), request=request)
    bench.ask(api, "Done.", request=after(*request.replies, call))
    assert (signed(bench), bench.sent[-1].conversation.outputs) == ([0, 1], ("Go ahead.", "ran 1"))


def test_a_refusal_keeps_its_phase(bench, pushed):
    bench.ask("responses", "Fine.", request=pushed(bench.ask("responses", Answer("No.", declined=True))))
    message = bench.sent[-1].body["input"][2]
    assert (message["phase"], message["content"][0]["refusal"]) == ("final_answer", "No.")


@signing_api
@pytest.mark.parametrize(("answer", "asked"), [(Answer(code="1"), FENCED), (TEXT_CALL, ASK)])
def test_reasoning_survives_code_that_came_as_text(bench, api, answer, asked):
    bench.ask(api, "Done.", request=after(bench.ask(api, answer, request=asked), request=asked))
    assert (signed(bench), bench.sent[-1].conversation.outputs) == ([0], ("Output:\n```\nran 1\n```",))


@signing_api
def test_a_reply_that_was_only_thinking_goes_back_as_words(bench, api, pushed):
    ran = after(bench.ask(api, Answer(code="1")))
    silent = replace(bench.ask(api, Answer(), request=ran), user_turn="And now?")
    bench.ask(api, "Done.", request=replace(ran, replies=(*ran.replies, silent)))
    assert (signed(bench), bench.sent[-1].conversation.outputs[-1]) == ([0], "And now?")


@pytest.mark.parametrize("api", ["responses", "claude"])
def test_a_broken_call_is_still_shown_to_the_model(bench, api):
    broken = bench.ask(api, Fault("malformed"))
    bench.ask(api, "Done.", request=after(broken))
    assert broken.malformed and "python(" in str(bench.sent[-1].body)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Sure?", "reasoning": "Hm."},
        {"content": "Sure?", "reasoning_content": "Hm."},
        {"content": "<think>Hm.</think>Sure?"},
    ],
)
def test_a_chat_server_gets_its_reasoning_back(bench, pushed, message):
    bench.ask("chat", "Done.", request=pushed(bench.ask("chat", chat(**message))))
    assert bench.sent[-1].body["messages"][2] == {"role": "assistant", **message}


def test_a_chat_server_gets_it_beside_a_call_that_came_as_text(bench):
    bench.ask("chat", "Done.", request=after(bench.ask("chat", chat(content=TEXT_CALL, reasoning="Hm."))))
    message = bench.sent[-1].body["messages"][2]
    assert (message["reasoning"], message["content"], len(message["tool_calls"])) == ("Hm.", "", 1)


def test_a_chat_server_that_refuses_old_reasoning_is_asked_without_it(bench, pushed):
    request = pushed(bench.ask("chat", chat(content="Sure?", reasoning_content="Hm.")))
    answers = [error(400, "The reasoning_content field is not allowed in input messages."), "Ok.", "Ok."]
    bench.server.script = lambda talk: answers.pop(0)
    model = bench.open("chat")
    assert model.reply(request).steps == model.reply(request).steps == (Step("Ok."),)
    assert ["Hm." in str(sent.body) for sent in bench.sent[1:]] == [True, False, False]


def test_another_provider_gets_only_the_words(bench, pushed):
    bench.ask("chat", "Done.", request=pushed(bench.ask("claude", "Sure?")))
    assert bench.sent[-1].body["messages"][2] == {"role": "assistant", "content": "Sure?"}


def test_plain_words_are_not_stored_twice(bench):
    assert bench.ask("chat", "Sure?").raw is None


@signing_api
@pytest.mark.parametrize("output", ["42", None])
def test_a_hosted_interpreter_keeps_its_container_and_outputs(bench, api, pushed, output):
    first = bench.ask(api, Answer(code="x = 42", output=output), request=HOSTED)
    second = bench.ask(api, "What next?", request=pushed(first, request=HOSTED))
    bench.ask(api, "Done.", request=pushed(first, second, request=HOSTED))
    talk = bench.sent[-1].conversation
    assert (signed(bench), talk.hosted_outputs) == ([0, 1], (output,) if output else ())
    assert (talk.container, talk.outputs) == (None if api == "gemini" else "cntr_0", ("Go ahead.",) * 2)


@signing_api
def test_a_hosted_reply_of_an_earlier_release_goes_back_with_its_outputs(bench, api, pushed):
    stored = Reply((Step(code="6 * 7", output="forty-two"),))
    bench.ask(api, "Done.", request=pushed(stored, request=HOSTED))
    assert "forty-two" in str(bench.sent[-1].body)


def test_hosted_code_that_never_ended_goes_back_as_text_in_its_container(bench, pushed):
    call = {"type": "server_tool_use", "id": "s", "name": "bash_code_execution", "input": {"command": "yes"}}
    body = {
        "content": [call, {"type": "text", "text": "It"}],
        "stop_reason": "max_tokens",
        "container": {"id": "c"},
    }
    bench.ask(
        "claude", "Done.", request=pushed(bench.ask("claude", Raw(body), request=HOSTED), request=HOSTED)
    )
    assert bench.sent[-1].conversation.container == "c"
    assert "%%bash\nyes" in bench.sent[-1].body["messages"][1]["content"]


@pytest.mark.parametrize("api", ["responses", "claude"])
@pytest.mark.parametrize(
    "gone", [error(400, "Container is expired."), error(404, "Container 'cntr_0' not found.")]
)
def test_an_expired_container_is_replaced_once_and_the_model_is_told(bench, api, pushed, gone):
    first = bench.ask(api, Answer(code="x", output="forty-two"), request=HOSTED)
    bench.server.script = lambda talk: gone if talk.container == "cntr_0" else Answer(code="y", output="new")
    second = bench.ask(api, request=pushed(first, request=HOSTED))
    bench.ask(api, request=pushed(first, second, request=HOSTED))
    assert [sent.conversation.container for sent in bench.sent] == [None, "cntr_0", None, "cntr_1"]
    talk = bench.sent[-1].conversation
    assert (talk.outputs, talk.hosted_outputs) == ((f"{EXPIRED}\n\nGo ahead.", "Go ahead."), ("new",))
    assert all("forty-two" in str(sent.body) for sent in bench.sent[1:])


def test_another_refusal_does_not_cost_the_container(bench, pushed):
    request = pushed(bench.ask("responses", Answer(code="x"), request=HOSTED), request=HOSTED)
    with pytest.raises(RunStopped, match="retired"):
        bench.ask("responses", Fault("retired"), request=request)
    assert len(bench.sent) == 2
