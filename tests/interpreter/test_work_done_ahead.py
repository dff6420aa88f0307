import psutil
import pytest
from whole_runs import until

from circle_kernel import Interpreter, choose_setup, load_profile, run_cells
from circle_kernel.kernel.client import fonts, spares

pytestmark = pytest.mark.slow


@pytest.fixture
def setup(monkeypatch):
    monkeypatch.delenv("CIRCLE_KERNEL_SPARE")
    monkeypatch.setattr(spares, "KEPT_S", 1.0)
    yield choose_setup(load_profile("strict", ["memory=201MiB"]))
    until(lambda: not spares.SPARES._spares, 20)


def wardens():
    return {warden for template in psutil.Process().children() for warden in template.children()}


def test_a_spare_is_as_fresh_and_as_limited_as_any_kernel_and_goes_if_unwanted(setup):
    before, code = (
        wardens(),
        "import os, random; print(os.listdir(), random.random()); open('mark', 'w').close()",
    )
    trials = [run_cells([code], setup)]
    assert not spares.SPARES._spares  # one trial may be the only one
    trials.append(run_cells([code], setup))
    spare = spares.SPARES._spares[0]
    trials.append(run_cells([code], setup))
    assert spare.taken.is_set()
    outputs = {trial.measurement.cells[0].output for trial in trials}
    assert len(outputs) == 3 and all(output.startswith("[] ") for output in outputs)
    idle = [trial.measurement.idle_memory_bytes for trial in trials]
    assert max(idle) - min(idle) < 2 * 2**20
    assert (
        run_cells(["import time; held = b'x' * 250 * 2**20; time.sleep(2)"], setup).labels.resource
        == "memory"
    )
    until(lambda: not spares.SPARES._spares and wardens() <= before, 20)


def test_a_spare_that_was_killed_is_not_used(setup, monkeypatch):
    monkeypatch.setattr(spares, "KEPT_S", 3.0)
    before = wardens()
    for _ in range(2):
        run_cells(["1"], setup)
    killed = list(spares.SPARES._spares)
    for spare in killed:
        spare.built.result(60)
    for warden in wardens() - before:
        warden.terminate()
    until(lambda: wardens() <= before, 20)
    assert run_cells(["6 * 7"], setup).measurement.cells[0].output == "42\n"
    assert killed[0].taken.is_set()


def test_a_later_kernel_gets_the_font_list_that_it_would_have_made(monkeypatch):
    monkeypatch.setattr(fonts, "_lists", {})
    code = """
import sys
scans = []
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".afm") and scans.append(1))
from matplotlib.font_manager import fontManager
print(bool(scans), hash(frozenset(font.fname for font in fontManager.ttflist)))"""
    outputs = []
    for _ in range(2):
        with Interpreter("strict") as python:
            outputs.append(python.run(code).output.split())
    assert outputs == [["True", outputs[0][1]], ["False", outputs[0][1]]]
