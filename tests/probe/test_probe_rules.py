"""The probe's parts that need no target."""

import ast
import random
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.errors import InputError
from circle_kernel.probe.plan import make_plan, room
from circle_kernel.probe.programs import read_marks
from circle_kernel.probe.results import names_limit
from circle_kernel.probe.search import bracket
from circle_kernel.probe.targets.base import Received, Target

MIB, GIB = 2**20, 2**30
PROGRAMS = make_plan(Target("command", "python -")).programs()


@given(st.integers(1, 2**32), st.integers(2, 2**32))
def test_the_search_closes_on_any_limit_and_never_passes_the_ceiling(limit, ceiling):
    tried = []
    found = bracket(lambda amount, _: tried.append(amount) or amount <= limit, 1, ceiling, 0.06)
    assert max(tried) <= ceiling and len(tried) <= 14 and found.steady
    if limit >= ceiling:
        assert found.stopped is None
    else:
        assert found.passed <= limit < found.stopped <= max(1.06 * found.passed, found.passed + 1)


@given(st.floats(0.2, 39), st.floats(0.5, 4))
def test_a_wrong_guess_changes_no_result(limit, error):
    found = bracket(lambda amount, _: amount <= limit, 0.1, 40.0, 0.12, lambda: min(40, limit * error))
    assert found.passed <= limit < found.stopped <= 1.12 * found.passed


@pytest.mark.parametrize("timed", [False, True])
def test_failures_that_come_by_chance_are_seldom_a_limit(timed):
    chance = random.Random(0)

    def guess():
        return chance.uniform(0, 40) if timed else None

    found = [bracket(lambda *_: chance.random() > 0.1, 0.1, 40.0, 0.12, guess) for _ in range(2000)]
    assert sum(bool(each.stopped and each.passed and each.steady) for each in found) <= 10


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_needs_only_an_old_standard_library_and_its_echo_holds_no_fact(name):
    nodes = ast.walk(ast.parse(PROGRAMS[name], feature_version=(3, 7)))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert modules <= sys.stdlib_module_names - {"socket", "ctypes", "urllib", "http"}
    assert read_marks(PROGRAMS[name], "probe")[0] == {}


@given(st.text(), st.text(), st.integers(0, 10**15))
def test_a_fact_is_read_whatever_surrounds_it(before, after, number):
    assert read_marks(f"{before}0a1b2c end={number};{after}", "0a1b2c") == ({"end": number}, before + after)


@given(st.lists(st.integers(0, 50_000), max_size=8))
def test_a_reply_keeps_its_start_and_its_end(sizes):
    received, parts = Received(), [str(number) * size for number, size in enumerate(sizes)]
    for part in parts:
        received.add(part)
    whole, reply = "".join(parts), received.reply()
    assert reply.size == len(whole)
    assert reply.text == (whole if len(whole) <= 64_000 else whole[:32_000] + whole[-32_000:])


@given(st.text(st.characters()))
def test_safe_text_is_one_printable_line_that_xml_can_hold(text):
    element = ElementTree.Element("a")
    element.text = line = Target("command", "python -").safe(text)
    assert line.isprintable()
    assert (ElementTree.fromstring(ElementTree.tostring(element, "utf-8")).text or "") == line


@pytest.mark.parametrize(
    "address",
    [
        "http://localhost:8888/lab?token=s3cr3t",
        "http://localhost:8888/?a=1&token=s3cr3t#x",
        "https://me:s3cr3t@localhost/mcp",
        "https://localhost/mcp?k=s3cr3t",
        "https://localhost/s/s3cr3taaaaaaaaaaaaaaaaaaaaaa/mcp",
        "server --jupyter-token s3cr3t",
        "server --api-key='s3cr3t' --port 1",
        "docker run -e E2B_API_KEY=s3cr3t image",
        'curl -H "X-API-Key: s3cr3t" -d @-',
        "curl -H X-API-Key:s3cr3t",
        "curl -d @- -u admin:s3cr3t",
        """client '{"token": "s3cr3t"}' """,
        'client "{\\"token\\":\\"s3cr3t\\"}"',
        "bridge --header 'Authorization: Bearer s3cr3t'",
    ],
)
def test_a_token_in_the_address_is_never_shown(address):
    target = Target("mcp", address)
    assert "s3cr3t" not in str(target) + target.safe(f"Cannot reach {address}.")
    assert address[:6] in str(target)


@pytest.mark.parametrize(
    ("limit", "words", "named"),
    [
        ("wall", "TimeoutExpired", True),
        ("wall", '{"timed_out": true}', True),
        ("wall", '{"timed_out": false, "execution_time": 2}', False),
        ("memory", "Killed", False),
        ("files", "No space left on device", False),
    ],
)
def test_whether_a_reply_names_its_limit(limit, words, named):
    assert names_limit(limit, words) == named


HOST = {"MemTotal": 8 * GIB, "MemAvailable": GIB, "disk_total": 100 * GIB, "disk_free": 10 * GIB}
OWN = {"MemTotal": 200 * MIB, "MemAvailable": 120 * MIB, "RssAnon": 75 * MIB, "meminfo_is_mount": 1}


@pytest.mark.parametrize(
    ("told", "key", "most"),
    [
        (HOST, "memory", GIB // 2),
        ({}, "memory", 512 * MIB),
        (HOST, "disk", 5 * GIB),
        (HOST | {"tmpfs": 1}, "disk", GIB // 2),
        (HOST | {"meminfo_is_mount": 1}, "memory", GIB // 2),
        (OWN, "memory", 300 * MIB),
        (OWN | {"meminfo_is_mount": 0}, "memory", 60 * MIB),
        (OWN | {"MemAvailable": 20 * MIB}, "memory", 10 * MIB),
        ({"disk_total": 8 * MIB, "disk_free": 8 * MIB, "tmpfs": 1}, "disk", 12 * MIB),
        ({"disk_total": 8 * MIB, "disk_free": 4 * MIB, "tmpfs": 1}, "disk", 2 * MIB),
        ({"disk_total": 8 * MIB, "disk_free": 8 * MIB}, "disk", 4 * MIB),
    ],
)
def test_only_a_space_that_nobody_else_uses_is_filled(told, key, most):
    assert room(told)[key] == most


def test_code_goes_to_no_tool_that_is_only_one_guess_among_several():
    types = pytest.importorskip("mcp.types", reason="the `mcp` extra is not installed")
    from circle_kernel.probe.targets.mcp import choose_tool

    def tool(name, *required):
        schema = {"properties": {each: {"type": "string"} for each in required}, "required": list(required)}
        return types.Tool(name=name, input_schema=schema)

    tools = [tool("read_file", "path"), tool("run_shell", "command"), tool("execute", "language", "code")]
    assert choose_tool(tools, None) == (tools[2], "code", {"language": "python"})
    assert choose_tool(tools, "run_shell")[1] == "command"
    for others in ([*tools, tool("run_more", "code")], tools[:1], tools[:2], [tool("save", "name", "code")]):
        with pytest.raises(InputError, match="Give --tool"):
            choose_tool(others, None)
