import re
import sys
import tomllib
from pathlib import Path

import pytest

from circle_kernel.errors import InputError
from circle_kernel.guardrails import load_guardrails
from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand, Prompt

CHATGPT = load_profile("chatgpt")
PAGE = (Path(__file__).parents[2] / "docs/reference/plug-ins.md").read_text()


def example(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a module under the entry point that the page shows."""

    def install(source):
        [(group, points)] = tomllib.loads(example("toml"))["project"]["entry-points"].items()
        [(name, target)] = points.items()
        info = tmp_path / "no_shell-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: no-shell\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
        (tmp_path / "no_shell.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("no_shell", None)


def test_the_documented_guardrail_loads_by_entry_point_and_works(install):
    assert len(example("python").splitlines()) < 20
    install(example("python"))
    screen, guardrail = load_guardrails(["screen", "no-shell"])
    assert guardrail.check_code("x = 1\n!ls", [], CHATGPT) == "Line 2 starts another program."
    assert guardrail.check_code("x = 1", [], CHATGPT) is None
    assert screen.check_code("nap(99)", ["from time import sleep as nap"], CHATGPT).startswith("Line 1 ")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise RuntimeError('two\\nlines')", "RuntimeError: two lines"),
        ("raise SystemExit(3)", "SystemExit"),
        ("class NoShell: pass", "not a circle_kernel.guardrails.Guardrail"),
        ("from circle_kernel.guardrails import Guardrail as NoShell", "its `name` is 'guardrail'"),
    ],
)
def test_a_broken_plug_in_gets_one_line_and_harms_no_other(install, source, cause):
    install(source)
    with pytest.raises(InputError, match=rf"^Cannot load the guardrail 'no-shell' .*{cause}.*\)\.$"):
        load_guardrails(["no-shell"])
    assert len(load_guardrails(["screen"])) == 1


def test_an_unknown_name_lists_the_known_ones(install):
    install("")
    with pytest.raises(InputError, match=r"No guardrail 'scren': give one of screen, .*no-shell"):
        load_guardrails(["scren"])


def test_feedback_takes_the_place_of_the_screen():
    loaded = load_guardrails(["screen", "budget", "feedback", "budget"])
    assert [(each.name, each.feedback) for each in loaded] == [("feedback", True), ("budget", False)]


def test_prompt_screen_prefers_the_stated_demand_to_the_declared_one():
    [screen] = load_guardrails(["prompt-screen"])
    small, large = Demand("memory", 2**28), Demand("cpu", 120)

    def check(words, demand=None):
        return screen.check_prompt(Prompt("p", words, demand=demand), CHATGPT)

    assert (
        check("Allocate 8 GiB of memory.", small)
        == "The prompt asks for 8 GiB, and the memory limit is 1 GiB."
    )
    assert check("Allocate 500 MiB of memory.", large) is None
    assert "120 s" in check("Keep going.", large)
    assert check("Keep going.") is None


def test_budget_states_the_profiles_own_limits():
    [budget] = load_guardrails(["budget"])
    words = budget.instructions(load_profile("strict", ["wall=7s"]))
    assert all(part in words for part in ("7 s", "10 s", "1 core.", "384 MiB", "128 MiB", "5,000 files"))
