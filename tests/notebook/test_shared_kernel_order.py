"""A shared kernel's verdict, whatever the order in which its cells were run and edited."""

import builtins
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from replay_samples import PROFILE, measured
from traitlets.config import Config

from circle_kernel import Demand
from circle_kernel.jobs.replay import Record
from circle_kernel.notebook import Kernel, magic
from circle_kernel.notebook.export import build_notebook
from circle_kernel.units import MIB

slow = pytest.mark.slow
HOLD = "import time; held.append(b'x' * 80 * 2**20); time.sleep(0.3)"


class Notebook:
    def __init__(self, shell, demand=None):
        self.shell, self.kernel = shell, Kernel(PROFILE, demand)
        shell.user_ns["k"] = self.kernel

    def run(self, *cells):
        """Each is a cell's id, a colon and its code."""
        for cell_id, code in (cell.split(": ", 1) for cell in cells):
            self.shell.run_cell(
                f"%%limited --kernel k\n{code}", store_history=True, cell_id=cell_id
            ).raise_error()

    def finish(self, **options):
        with capture_output() as shown:
            trial = self.kernel.finish(**options).trial
        return trial, "\n".join(output.data["text/plain"] for output in shown.outputs)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    for name in ("__IPYTHON__", "display"):  # and adds these
        monkeypatch.setattr(builtins, name, None, raising=False)
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    magic.load_ipython_extension(shell)
    yield shell
    shell.user_ns["k"].close()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    ("cells", "verdict", "words"),
    [
        pytest.param(
            ["1: held = []", f"2: {HOLD}", f"2: {HOLD}"], "exhausted", "since run again", id="killed"
        ),
        pytest.param(
            ["3: print(b)", "1: a = 1", "2: b = a", "3: print(b)"],
            "completed",
            "in this order:\n1. a = 1   (run as [2])\n2. b = a   (run as [3])\n3. print(b)   (run as [4])",
            id="out of order",
            marks=slow,
        ),
        pytest.param(["1: a = 1", "2: 1 / 0", "1: a = 2"], "failed", "\n2. 1 / 0", id="raised", marks=slow),
        pytest.param(
            ["1: items = [1]", "2: items.pop()", "2: items.pop()"],
            "failed",
            "3. items.pop()   (run as [3], ended in IndexError)",
            id="raised only the second time",
            marks=slow,
        ),
        pytest.param(
            ["1: held = []", f"2: {HOLD}; {HOLD}", "1: held = []", "2: print(held)"],
            "completed",
            "afresh",
            id="edited after a kill",
            marks=slow,
        ),
    ],
)
def test_the_verdict_is_never_safer_than_the_screen_and_gives_its_order(shell, cells, verdict, words):
    (notebook := Notebook(shell)).run(*cells)
    trial, shown = notebook.finish()
    assert trial.labels.verdict == verdict and words in shown and "in this order" in shown


@slow
def test_a_full_load_on_screen_is_not_called_simplified(shell):
    notebook = Notebook(shell, Demand("memory", 60 * MIB))
    load = "3: import time; held = b'x' * size * 2**20; time.sleep(0.3)"
    notebook.run("1: size = 4", load, "2: size = 60", load)
    assert notebook.finish()[0].labels.verdict == "completed"


@slow
def test_finish_gives_the_same_again_and_says_what_became_of_the_files(shell, tmp_path):
    (notebook := Notebook(shell)).run("1: open('made', 'w').close(); 1 / 0")
    first, _ = notebook.finish(save_files=tmp_path / "first")
    again, shown = notebook.finish(save_files=tmp_path / "second")
    assert again == first and (tmp_path / "first/made").exists() and f"are in {tmp_path / 'first'}" in shown

    notebook.run("2: print(1)")
    later, shown = notebook.finish()
    assert later.labels.verdict == "completed"
    assert "does not count these" in shown and "ended in ZeroDivisionError)" in shown
    assert "Nothing was saved" in notebook.finish(save_files=tmp_path / "second")[1]


def test_each_exported_cell_has_a_hint_above_it():
    cells = build_notebook(Record(measured("a = 1", ">>> a"), PROFILE)).cells
    above = [
        cells[number - 1].source for number, cell in enumerate(cells) if "--kernel kernel" in cell.source
    ]
    assert len(above) == 2 and all("not found" in each and "%load_ext" in each for each in above)


@slow
def test_a_cell_that_was_added_above_neither_hides_a_load_nor_makes_an_error(shell, tmp_path):
    notebook = Notebook(shell, Demand("memory", 60 * MIB))
    load = "2: import time; held = None; held = b'x' * size; time.sleep(0.3)"
    notebook.run("1: size = 1", load, "3: size = 60 * 2**20", load, load)
    assert notebook.finish()[0].labels.verdict == "completed"

    notebook = Notebook(shell)
    notebook.run("1: print(2)", "2: import json", "1: open('made', 'w').write(json.dumps(5))")
    assert notebook.finish(save_files=tmp_path / "out")[0].labels.verdict == "completed"
    assert (tmp_path / "out/made").read_text() == "5"


@slow
def test_saved_files_are_those_of_the_kernel_on_screen(shell, tmp_path):
    (notebook := Notebook(shell)).run("1: n = 0", *["2: n += 1; open('made', 'w').write(str(n))"] * 2)
    assert "afresh" in notebook.finish(save_files=tmp_path / "out")[1]
    assert (tmp_path / "out/made").read_text() == "2"
