"""docs/reference/api.md and the code agree on what is public."""

import ast
import inspect
import json
import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest
from loopback import Loopback

import circle_kernel

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/reference/api.md"


def documented():
    """The names in the page's tables, by module."""
    found = {}
    for first, second in re.findall(r"^\| (`.*?) \| (.*?) \|", PAGE.read_text(), re.MULTILINE):
        module, names = (first.strip("`"), second) if "." in first else ("circle_kernel", first)
        found.setdefault(module, []).extend(re.findall(r"`(\w+)`", names))
    return found


def public():
    return [getattr(import_module(module), name) for module, names in documented().items() for name in names]


def test_the_page_lists_just_the_names_that_each_module_offers():
    for module, names in documented().items():
        assert sorted(names) == sorted(getattr(import_module(module), "__all__", names)), module
    assert set(circle_kernel.__all__) <= set(dir(circle_kernel))
    for name in set(circle_kernel.__all__) - {"Outcome", "JudgedOutcome"}:  # an alias has no name
        assert getattr(circle_kernel, name).__name__ == name
    assert not hasattr(circle_kernel, "absent")


def test_all_that_was_released_or_that_the_manual_shows_is_public():
    promised = {
        tuple(address.split(":"))
        for path in ROOT.glob("tests/release/*/surface.json")
        for address in json.loads(path.read_text())["names"]
    }
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for module, names in re.findall(
            r"^from (circle_kernel\S*) import ([\w, ]+)$", page.read_text(), re.M
        ):
            promised |= {(module, name) for name in names.split(", ")}
    known = public()
    assert [each for each in promised if getattr(import_module(each[0]), each[1]) not in known] == []


@pytest.mark.parametrize("base", ["Suite", "Judge", "Guardrail"])
def test_a_plug_in_can_import_each_type_of_its_hooks(base):
    source = inspect.getsource(getattr(circle_kernel, base))
    hooks = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    signatures = " ".join(ast.unparse(part) for hook in hooks for part in (hook.args, hook.returns))
    standard = {"Any", "Hashable", "Literal", "Mapping", "None", "Path", "Sequence"}
    assert set(re.findall(r"\b[A-Z]\w+", signatures)) - standard <= set(circle_kernel.__all__)


def test_no_two_classes_share_a_name():
    names = Counter(
        name
        for path in (ROOT / "circle_kernel").rglob("*.py")
        for name in re.findall(r"^ *class (\w+)[(:]", path.read_text(), re.MULTILINE)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_importing_the_package_loads_none_of_it():
    code = "import sys, circle_kernel; print([name for name in sys.modules if 'circle_kernel.' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['circle_kernel.moved']\n"


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Loopback() as server:
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(example, {"base_url": server.base_url})
    printed = capsys.readouterr().out
    assert "200 MiB" in printed and printed.count(" not_run\n") == 2 and Path("report.html").is_file()
