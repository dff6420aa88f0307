"""What a person reads in JupyterLab agrees with what happened."""

import time
from pathlib import Path

import nbformat
import pytest
from jupyter_lab import lab, running_lab  # noqa: F401
from replay_samples import GROW

pytestmark = pytest.mark.slow
OPENING = "%load_ext circle_kernel\nfrom circle_kernel.notebook import Kernel\nk = Kernel('strict')"


def shared(lab, *codes):  # noqa: F811
    notebook = lab.open(
        "python3", [OPENING, *(f"%%limited --kernel k\n{code}" for code in codes), "k.finish()"]
    )
    notebook.run(0)
    return notebook


def test_a_shared_kernels_verdict_agrees_with_the_screen(lab):  # noqa: F811
    notebook = shared(
        lab, "size = 100", "size *= 5", "import time; held = b'x' * size * 2**20; time.sleep(2)"
    )
    assert "NameError" in notebook.run(3)
    notebook.run(1)
    notebook.run(2)
    assert "limit of 384 MiB" in notebook.run(3)
    verdict = notebook.run(4)
    assert "exhausted (memory)" in verdict and "completed" not in verdict
    assert "in this order:\n1. import time" in verdict and "\n4. import time" in verdict
    assert notebook.run(4) == verdict

    notebook.edit(2, "%%limited --kernel k\n1 / 0")
    notebook.edit(3, "%%limited --kernel k\ntotal = sum(range(size))")
    for number in (1, 2, 3):
        notebook.run(number)
    verdict = notebook.run(4)
    assert "completed\nCell 2 raised ZeroDivisionError" in verdict and "ended cleanly" not in verdict


def test_the_example_has_a_hint_where_its_magic_is_not_found(lab):  # noqa: F811
    cells = nbformat.read(Path(__file__).parents[2] / "docs" / "example.ipynb", 4).cells
    opening, first = [cell.source for cell in cells if cell.cell_type == "code"][:2]
    notebook = lab.open("python3", [opening, first])
    assert "not found" in notebook.run(1)
    assert "%load_ext circle_kernel" in notebook.page.locator(".jp-Cell-inputArea").nth(1).inner_text()


def test_the_disk_and_files_limits_are_named_each_time(lab):  # noqa: F811
    lab.install("--profile=strict")
    cells = [
        "with open('big', 'wb') as file:\n    for _ in range(140): file.write(bytes(2**20))",
        "print(6 * 7)",
        "import os; os.remove('big')",
        "for number in range(5100): open(f'f{number}', 'w').close()",
    ]
    notebook = lab.open("circle-strict", cells)
    for number, limit in ((0, "disk"), (3, "files")):
        for _ in range(2):
            assert f"The {limit} limit was reached" in notebook.run(number)
        assert notebook.run(1).strip() == "42"
        assert "limit" not in notebook.run(2)


def test_a_slow_answer_is_waited_for(lab):  # noqa: F811
    lost = "import os, threading; threading.Timer(0.5, os._exit, [1]).start(); input()"
    cells = ["print('Hello,', input('Name: '))", "print(6 * 7)", lost]
    notebook = lab.open(lab.install("--name=brief", "--set=wall=1s"), cells)
    notebook.run(0, wait=False)
    notebook.wait_for_text(0, "Name:")
    time.sleep(2.5)
    notebook.answer("Ada")
    assert "Hello, Ada" in (shown := notebook.wait(0)) and "limit" not in shown

    notebook.run(0, wait=False)
    notebook.wait_for_text(0, "Name:")
    notebook.interrupt()
    assert "KeyboardInterrupt" in notebook.wait(0)
    assert notebook.run(1).strip() == "42"

    assert "press Enter" in notebook.run(2)  # JupyterLab keeps the box of a kernel that is lost
    notebook.wait_for_kernel()
    notebook.dismiss_dialogs()
    notebook.page.locator("input.jp-Stdin-input").last.press("Enter")
    assert notebook.run(1).strip() == "42"


def test_a_background_process_is_blamed_for_the_memory_that_it_took(lab):  # noqa: F811
    lab.install("--profile=strict")
    child = f"import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nos.remove('go')\ntime.sleep(1)\n{GROW}"
    cells = [
        f"import subprocess, sys, time; child = subprocess.Popen([sys.executable, '-c', {child!r}])",
        "open('go', 'w').close(); time.sleep(15)",
        "open('go', 'w').close()",
    ]
    notebook = lab.open("circle-strict", cells)
    notebook.run(0)
    notebook.run(1, wait=False)
    assert "due to a background process" in notebook.wait_for_text(1, "The memory limit was reached")
    notebook.restart()
    notebook.run(0)
    notebook.run(2)
    assert "background while no cell was running" in notebook.wait_for_text(2, "The memory limit was reached")
