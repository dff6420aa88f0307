import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.models.fences import join_fenced, json_text, split_fenced
from circle_kernel.models.wire import code_of, named_schema
from circle_kernel.records import Reply, Step

markdown = st.lists(st.sampled_from(["```", "````", "~~~", "python", "\n", " ", "    ", "x = 1", "- "])).map(
    "".join
)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("```python\nx\n```", ["x"]),
        ("```Python3 title=a.py\r\nx\r\ny\r\n```\r\n", ["x\ny"]),
        ("~~~py\nx\n~~~\n```{python}\ny\n```", ["x", "y"]),
        ("1. Run:\n   ```python\n   if x:\n       y\n   ```", ["if x:\n    y"]),
        ("- ```python\n  x\n  ```", ["x"]),
        ("Run this: ```python\nx\n```", ["x"]),
        ("```python\nx = 1```", ["x = 1"]),
        ("Write it in a ```python block.\n```python\nx\n```", ["x"]),
        ("````python\n'''\n```\n'''\n````", ["'''\n```\n'''"]),
        ("```python\ndef f():\n    '''\n    ```\n    '''\n```", ["def f():\n    '''\n    ```\n    '''"]),
        ("```python\nnever closed", []),
        ("```python\n\n```", []),
        ("```bash\nls\n```\n```\n42\n```", []),
        ("````markdown\n```python\nx\n```\n````", []),
        ("```python x``` is inline", []),
    ],
)
def test_blocks(text, cells):
    assert [step.code for step in split_fenced(text) if step.code] == cells


def test_words_keep_their_place_and_languages_can_be_chosen():
    steps = split_fenced("A\n```bash\nls\n```\nB\n```\npwd\n```\n```python\nx\n```", ("BASH", ""))
    assert steps == (Step("A"), Step(code="ls"), Step("B"), Step(code="pwd"), Step("```python\nx\n```"))


@given(st.lists(markdown.filter(str.strip), max_size=3))
def test_any_code_survives_fencing(cells):
    steps = tuple(step for cell in cells for step in (Step("Next:"), Step(code=cell)))
    assert split_fenced(join_fenced(Reply(steps))) == steps


@given(markdown)
def test_splitting_invents_no_code_and_leaves_plain_words_alone(text):
    assert sum((step.code or step.text).count("x = 1") for step in split_fenced(text)) <= text.count("x = 1")
    if not any(step.code for step in split_fenced(text)):
        assert "".join(step.text for step in split_fenced(text)) == text.strip()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ('{"code": "a\nb"}', "a\nb"),
        ('"print(1)"', "print(1)"),
        ("2 ** 10", "2 ** 10"),
        ("42", "42"),
        ("{n: n for n in 'ab'}", "{n: n for n in 'ab'}"),
        ("{}", None),
        ('{"code": 1}', None),
        ('{"code": " "}', None),
        (None, None),
    ],
)
def test_arguments(arguments, code):
    assert code_of("python", arguments) == code
    assert code_of("shell", arguments) is None


@given(st.text(min_size=1).filter(str.strip), st.data())
def test_whole_arguments_give_the_code_and_cut_ones_never_do(code, data):
    arguments = json.dumps({"code": code})
    assert code_of("python", arguments, cut_off=True) == code
    assert code_of("python", arguments[: data.draw(st.integers(0, len(arguments) - 1))]) is None
    assert code_of("python", "pass;" + code, cut_off=True) is None


@pytest.mark.parametrize("text", ['{"a": 1}', '```json\n{"a": 1}\n```\nSee {b}.', 'It is {"a": 1}, I think.'])
def test_json_is_found_in_its_wrapping(text):
    assert json_text(text) == '{"a": 1}'
    assert json_text(text.replace("1", "")) is None


def test_strict_is_asked_only_of_a_closed_schema():
    loose = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    closed = loose | {"additionalProperties": False}
    assert named_schema(closed)["strict"]
    assert not named_schema(closed | {"properties": {"a": loose}})["strict"]
