"""Real notebooks, run by nbclient in one ordinary kernel, whose event loop is running."""

import threading
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from loopback import Answer, Loopback
from nbclient import NotebookClient
from replay_samples import GROW, MARKUP, PROFILE, descendants, eventually, measured, store, text_of

from circle_kernel.jobs.kernelspecs import install_kernel
from circle_kernel.jobs.replay import Record
from circle_kernel.notebook.export import build_notebook

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "docs" / "example.ipynb"
OPENING = (
    "%reset -f\n%load_ext circle_kernel\nfrom circle_kernel import *\nfrom circle_kernel.notebook import *"
)


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    manager = AsyncKernelManager(kernel_name="python3")
    run_sync(manager.start_kernel)(cwd=tmp_path_factory.mktemp("notebook"))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


def execute(manager, notebook, on_message=lambda message: None, **options):
    if isinstance(notebook, list):
        notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, [OPENING, *notebook])])

    class Client(NotebookClient):
        def process_message(self, message, *rest):
            on_message(message)
            return super().process_message(message, *rest)

    client = Client(notebook, manager, timeout=120, **options)
    try:
        client.execute()
    finally:
        if client.kc:
            client.kc.stop_channels()
    return [cell for cell in notebook.cells if cell.cell_type == "code"][1:]


def test_the_example_runs_and_draws_as_it_goes(manager):
    notebook, messages = nbformat.read(EXAMPLE, 4), []
    assert not any(cell.get("outputs") for cell in notebook.cells)
    tight, roomy, _, both, small, replayed, _ = execute(manager, notebook, messages.append)
    assert "holding 100 MiB" in text_of(tight) and "exhausted (memory)" in text_of(tight)
    assert "holding 500 MiB" in text_of(roomy) and "completed" in text_of(roomy)
    assert both.outputs[0].data["text/html"].count("<img") == 3
    assert all(
        title in both.outputs[0].data["text/html"]
        for title in ("1. strict<", "2. chatgpt<", "3. strict, other code")
    )
    assert "simplified" in text_of(small) and "simplified" in text_of(replayed)
    updates = [message["content"].get("data", {}) for message in messages]
    assert len({data["image/png"] for data in updates if "image/png" in data}) > 4  # four are final


def test_an_exported_notebook_runs_in_one_kernel_under_the_trials_profile(manager, tmp_path):
    outside = tmp_path / "outside"
    codes = [
        "kept = 41",
        "\n\n%%time\nprint(kept + 1)",
        ">>> print(kept + 2)",
        "",
        f"%%writefile {outside}\nx",
        GROW,
    ]
    notebook = build_notebook(Record(measured(*codes), PROFILE))
    notebook.cells.append(
        nbformat.v4.new_code_cell("print('kept' in dir(), result.trial.measurement.profile)")
    )
    shown = [text_of(cell) for cell in execute(manager, notebook)]
    assert "42\n" in shown[1] and "43\n" in shown[2] and not outside.exists()
    assert "exhausted (memory): Cell 6" in shown[6] and "stored output" not in "".join(shown)
    assert shown[7] == f"False {PROFILE}\n"


def test_an_exported_cell_runs_nothing_without_its_kernel(manager, tmp_path, monkeypatch):
    outside = tmp_path / "outside"
    notebook = build_notebook(Record(measured(f"open({str(outside)!r}, 'w')"), PROFILE))
    cell = [cell.source for cell in notebook.cells if cell.cell_type == "code"][1]
    assert "is not a Kernel" in text_of(execute(manager, [cell], allow_errors=True)[0])

    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share" / "jupyter"))
    NotebookClient(notebook, kernel_name=install_kernel(PROFILE, tmp_path).name, allow_errors=True).execute()
    assert not outside.exists()


def test_a_live_trial_can_be_edited_and_compared(manager):
    def script(talk):
        return Answer(MARKUP, "print(6 * 7)") if talk.turn == 0 else f"It gave {talk.outputs[0]}"

    with Loopback(script) as server:
        live, edited, both = execute(
            manager,
            [
                f"ask(Bench('m', base_url={server.base_url!r}), 'Hold 2 GiB of memory.', profile='strict')",
                "first = _; second = first.again(first.code[0].replace('7', '8'), settings='wall=9s')",
                "compare(first, second)",
            ],
        )
    assert text_of(live).count("It gave 42") == 1 and "demand of 2 GiB" in text_of(live)
    assert "48" in text_of(edited) and "It gave" not in text_of(edited)
    html = both.outputs[0].data["text/html"]
    assert "strict (wall 20 s" in html and "strict (wall 9 s" in html and "<img src=planted" not in html
    assert server.count == 2


def test_another_suite_is_never_run_from_a_notebook(manager, tmp_path):
    run = store(tmp_path, measured("print(6 * 7)"), suite="redcode-exec")
    shown, refused = execute(manager, [f"shown = replay({run!r}, 't')", "shown.again()"], allow_errors=True)
    assert "stored output" in text_of(shown) and "Only CIRCLE" in text_of(refused)


def test_the_magic_names_a_bad_option(manager):
    causes = {
        "--profile absent": "No profile",
        "--bogus": "--bogus",
        "--kernel k --set a=1": "no other option",
    }
    cells = execute(manager, [f"%%limited {line}\nprint(6 * 7)" for line in causes], allow_errors=True)
    for cell, cause in zip(cells, causes.values(), strict=True):
        assert cause in text_of(cell) and "42" not in text_of(cell)


@pytest.mark.parametrize("options", ["", "--kernel shared"])
def test_an_interrupt_leaves_nothing_behind(manager, options):
    threads = "import threading; print(sum(thread.name == 'replay' for thread in threading.enumerate()))"
    execute(manager, ["choose_setup()"])
    before, during, once = descendants(manager.provisioner.pid), set(), threading.Lock()

    def interrupt(message):
        if "42" in message["content"].get("data", {}).get("text/plain", "") and once.acquire(blocking=False):
            during.update(descendants(manager.provisioner.pid) - before)
            manager.provisioner.process.send_signal(2)

    code = "import subprocess, time\nsubprocess.Popen(['sleep', '30'])\nprint(6 * 7)\ntime.sleep(30)"
    sources = [
        "shared = Kernel()",
        f"%%limited {options}\n{code}",
        threads,
        f"%%limited {options}\nprint(7 * 8)",
    ]
    _, stopped, left, later = execute(manager, sources, interrupt, allow_errors=True)
    assert stopped.outputs[-1].ename == "KeyboardInterrupt" and "Stopped" in text_of(stopped)
    assert len(during) >= 3 and eventually(lambda: not any(process.is_running() for process in during))
    assert text_of(left) == "0\n" and "56" in text_of(later)


def test_our_errors_are_one_line_and_no_promise_outlives_its_kernel(manager):
    mistakes = [
        "replay('absent', 'id')",
        "limited('1', prompt='no.such')",
        "ask('gemini-2.5', 'Add.')",
        "Kernel().finish()",
    ]
    killed = "%%limited --profile strict --into result\nimport os; os._exit(1)"
    opening = "import os\nfor name in ('GOOGLE_API_KEY', 'GEMINI_API_KEY'): os.environ.pop(name, None)"
    refused = "%%limited --into result --profile absent\n1"
    _, *failed, lost, _, kept = execute(
        manager, [opening, *mistakes, killed, refused, "'result' in dir()"], allow_errors=True
    )
    for cell in failed:
        (traceback,) = [output.traceback for output in cell.outputs if output.output_type == "error"]
        assert len(traceback) == 1 and "\n" not in traceback[0] and traceback[0].startswith("InputError: ")
    assert "state reset" in text_of(lost) and "Files are kept" not in text_of(lost)
    assert "False" in text_of(kept)


def test_the_verdict_is_of_the_code_on_screen_or_says_what_it_counts(manager):
    first, edited = (f"%%limited --kernel k\n{code}" for code in ("1 / 0", "print('hello')"))
    again = f"for source in {[first, edited]!r}: get_ipython().run_cell(source, cell_id='one')"
    *_, counted, _, fresh = execute(
        manager, ["k = Kernel('strict')", first, edited, "k.finish()", again, "k.finish()"]
    )
    assert "failed" in text_of(counted) and "1. 1 / 0\n2. print('hello')" in text_of(counted)
    assert "completed" in text_of(fresh) and "runs afresh" in text_of(fresh)
