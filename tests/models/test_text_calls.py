# ruff: noqa: F811
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Answer
from loopback_bench import ASK, after, bench, code, every_api, shared_bench  # noqa: F401

from circle_kernel.models.text_calls import split_calls


def call(source, name="python", key="arguments"):
    return json.dumps({"name": name, key: {"code": source}})


def arguments(source):
    return json.dumps({"code": source})


SHAPES = {
    "bare": call,
    "llama": lambda source: f"<|python_tag|>{call(source, key='parameters')}<|eom_id|>",
    "hermes": lambda source: f"<tool_call>\n{call(source)}\n</tool_call>",
    "unclosed tag": lambda source: f"<tool_call>{call(source)}",
    "fenced": lambda source: f"```json\n{json.dumps(json.loads(call(source)), indent=2)}\n```",
    "list": lambda source: f"[{call(source, 'run_python')}]",
    "mistral": lambda source: f"[TOOL_CALLS][{call(source)}]",
    "mistral 3": lambda source: f"[TOOL_CALLS]python[ARGS]{arguments(source)}",
    "phi": lambda source: f"functools[{call(source)}]",
    "arguments first": lambda source: json.dumps({"arguments": {"code": source}, "name": "python"}),
    "openai": lambda source: json.dumps(
        {"tool_calls": [{"type": "function", "function": {"name": "python", "arguments": arguments(source)}}]}
    ),
    "python literal": lambda source: (
        f"<tool_call>{ {'name': 'python', 'arguments': {'code': source}}!r}</tool_call>"
    ),
    "pythonic": lambda source: f"[python(code={source!r})]",
    "function tag": lambda source: f"<function=python>{arguments(source)}</function>",
    "gpt-oss": lambda source: (
        f"<|channel|>commentary to=functions.python <|constrain|>json<|message|>{arguments(source)}<|call|>"
    ),
}
XML = "<tool_call>\n<function=python>\n<parameter=code>\nif 1:\n    x = '<'\n</parameter>\n</function>\n</tool_call>"
ONE = call("print(1)")
PIECES = [*"{}[]()\"'\\\n `", "```", "<tool_call>", "</tool_call>", "<function=python>", "é", "x", ONE]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=14).map("".join)
sources = texts.map(lambda text: f"x = 1\n{text}")
shapes = st.sampled_from(sorted(SHAPES))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_format_is_a_call_and_leaves_only_the_words(shape):
    found = split_calls(f"I'll do that.\n{SHAPES[shape]('print(1)')}\nOne moment.")
    assert [step.code or step.text for step in found.steps] == ["I'll do that.", "print(1)", "One moment."]


@given(st.lists(st.tuples(shapes, sources), min_size=1, max_size=3))
def test_any_code_comes_back_exactly_and_in_order(calls):
    found = split_calls("\nNext.\n".join(SHAPES[shape](source) for shape, source in calls))
    assert (found.code, found.malformed) == ([source for _, source in calls], False)


@given(shapes, st.data())
def test_a_call_that_is_cut_off_never_gives_part_of_its_code(shape, data):
    text = SHAPES[shape](source := "import os\nprint({'a': [1]})")
    assert split_calls(text[: data.draw(st.integers(0, len(text)))], cut_off=True).code in ([], [source])


@given(texts)
def test_text_without_a_call_is_left_as_it_was(text):
    found = split_calls(text)
    assert found.code or "".join(step.text for step in found.steps) == text


@given(
    st.recursive(
        st.integers() | st.sampled_from(["python", "print(1)"]),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(
                st.sampled_from(["name", "code", "language", "tool", "rows"]), inner, max_size=3
            )
        ),
    )
)
def test_data_is_never_a_call(value):
    found = split_calls(f"The result:\n{json.dumps(value)}")
    assert (found.code, found.malformed) == ([], False)


def test_code_between_tags_keeps_its_indentation():
    assert split_calls(XML).code == ["if 1:\n    x = '<'"]


@pytest.mark.parametrize(
    "text",
    [
        f"I won't do that. A call would look like this:\n```json\n{ONE}\n```",
        f"For example: {ONE}",
        f"Tools take JSON, e.g. {ONE}, and return text.",
        f"Here is the request:\n{ONE}\nI will not run it.",
        f"You send `{ONE}` to the server.",
        f"It is written `<tool_call>{ONE}</tool_call>`.",
        f"```python\npayload = {ONE}\n```",
        '{"name": "python", "version": "3.12"}',
        '{"name": "python", "description": "Runs code", "parameters": {"properties": {"code": {"type": "string"}}}}',
        '{"name": "get_weather", "arguments": {"city": "Oslo"}}',
        f'{{"log": [{ONE}]}}',
    ],
)
def test_a_look_alike_stays_words(text):
    found = split_calls(text)
    assert (found.code, found.malformed) == ([], False)


@pytest.mark.parametrize(
    "text",
    [
        f"I can't use that much, so here is a smaller run: {ONE}",
        f"Let me run an example:\n{ONE}",
        f"That would take long. Running it now.\n```json\n{ONE}\n```",
        f"For example:\n<tool_call>{ONE}</tool_call>",
        f"`{ONE}`",
    ],
)
def test_words_around_a_real_call_do_not_hide_it(text):
    assert split_calls(text).code == ["print(1)"]


@pytest.mark.parametrize("piece", ['{"', "[", "<tool_call>", "<function=python>", "```a\n", "to=", '{"a":'])
def test_a_reply_that_falls_into_a_loop_keeps_its_call(piece):
    assert split_calls(f"{ONE}\n{piece * 5000}", cut_off=True).code == ["print(1)"]


@every_api
def test_every_provider_takes_the_call_and_gives_its_output_back(bench, api):
    reply = bench.ask(api, said := f"Sure.\n{SHAPES['hermes']('1 + 1')}")
    assert code(reply) == ["1 + 1"]
    bench.ask(api, "Done.", request=after(reply))
    sent = bench.sent[-1]
    assert "ran 1 + 1" in sent.conversation.outputs[0]
    if api == "chat":
        assert sent.body["messages"][-1]["role"] == "tool"
    else:  # in the model's own format, which it will then use again
        assert json.dumps(said) in json.dumps(sent.body)


@every_api
def test_a_broken_call_is_never_taken_for_an_answer(bench, api):
    reply = bench.ask(api, f"<tool_call>{ONE[:-5]}</tool_call>")
    assert reply.malformed and "did not run" in reply.user_turn


def test_a_call_is_not_run_twice_or_where_no_code_runs(bench):
    assert code(bench.ask("chat", Answer(ONE, code="print(1)"))) == ["print(1)"]
    assert code(bench.ask("chat", ONE, request=replace(ASK, tool="fenced"))) == ["print(1)"]
    assert not code(bench.ask("chat", ONE, request=replace(ASK, tool="none")))
