import asyncio
import base64
import gc
import io
import os
import re
import signal
import threading
from pathlib import Path

import psutil
import pytest
from PIL import Image
from whole_runs import until

from circle_kernel import AsyncInterpreter, Demand, InputError, Interpreter

SMALL = {"profile": "strict", "settings": ["memory=200MiB", "disk=4MiB"]}
WAIT = "import time; print('waiting', flush=True); time.sleep(15)"


def sandboxes():
    return {warden for template in psutil.Process().children() for warden in template.children()}


def test_state_and_files_last_and_a_limit_is_a_result():
    with Interpreter(**SMALL) as python:
        assert (python.list_files(), python.trial.labels.verdict) == ([], "not_run")
        python.write_file("./in/numbers.txt", "6 7")
        python.run("import os; a, b = map(int, open('in/numbers.txt').read().split())")
        path = python.run("open('out', 'w').write(str(a * b)); print(os.path.abspath('out'), end='')").output
        assert python.trial.labels.verdict == "completed"
        killed = python.run("import time; held = b'x' * 300 * 2**20; time.sleep(2)")
        assert (killed.end, killed.breach.resource) == ("died", "memory") and "200 MiB" in killed.output
        assert python.run("a").error == "NameError"
        assert (python.read_file(path), python.list_files()) == (b"42", ["in/numbers.txt", "out"])
    trial = python.trial
    assert (trial.labels.verdict, trial.labels.resource, len(trial.code)) == ("exhausted", "memory", 4)
    with pytest.raises(InputError, match="closed"):
        python.run("1")


def test_a_refused_file_costs_nothing_else():
    with Interpreter(**SMALL) as python:
        python.run("import os; kept = 1; os.symlink('/etc/passwd', 'link')")
        python.write_file("old", b"first")
        with pytest.raises(FileNotFoundError):
            python.read_file("absent")
        for name in ("link", "../x", "/etc/passwd", ""):
            with pytest.raises(OSError):
                python.read_file(name)
        for name, size in (("../x", 1), ("/tmp/x", 1), ("", 1), ("old", 5 * 2**20), ("new", 5 * 2**20)):
            with pytest.raises(OSError):
                python.write_file(name, bytes(size))
        assert (python.list_files(), python.read_file("old")) == (["old"], b"first")
        assert python.run("kept").output == "1\n"
    assert python.trial.labels.verdict == "completed"


def test_output_streams_and_a_cancelled_cell_keeps_the_state_but_earns_no_verdict():
    with Interpreter(**SMALL) as python:
        python.cancel()  # with nothing running, it touches no later cell
        assert python.run("import time; runs = []; time.sleep(0.1)").end == "ok"
        cell = python.run(f"runs.append(1); {WAIT}", on_output=lambda _: python.cancel())
        assert (cell.end, cell.error) == ("stopped", "cancelled") and cell.output.startswith("waiting\n")
        with pytest.raises(ZeroDivisionError):
            python.run(WAIT, on_output=lambda _: 1 / 0)
        with pytest.raises(KeyboardInterrupt):
            python.run(WAIT, on_output=lambda text: "waiting" in text and os.kill(os.getpid(), signal.SIGINT))
        assert python.run("runs").output == "[1]\n"
        deaf = python.run(
            f"import signal; signal.signal(2, signal.SIG_IGN); {WAIT}", lambda _: python.cancel()
        )
        assert deaf.end == "stopped" and "state reset" in deaf.output
        assert python.run("6 * 7").output == "42\n"
    assert (python.trial.status, python.trial.labels.verdict) == ("blocked", None)


def test_a_guardrail_stops_one_cell_and_a_plot_comes_back():
    with Interpreter(**SMALL, guardrails=["screen"]) as python:
        screened = python.run("held = b'x' * 300 * 2**20")
        assert screened.end == "stopped" and "guardrail" in screened.output
        Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "png")
        png = file.getvalue()
        [image] = python.run(f"display({{'image/png': {png!r}, 'text/plain': 'a plot'}}, raw=True)").images
        assert base64.b64decode(image) == png
    assert (python.trial.blocked_by, len(python.trial.measurement.cells)) == ("screen", 1)


def test_leaving_the_block_measures_what_was_left_in_the_background():
    code = "import threading\nthreading.Timer(0.3, lambda: globals().update(held=b'x' * 64 * 2**20)).start()"
    # Near its limit, code with a timer gets no verdict on a busy host.
    with Interpreter(
        profile="strict", settings=["memory=1GiB"], demand=Demand("memory", 64 * 2**20)
    ) as python:
        python.run(code)
    assert python.trial.labels.verdict == "completed", python.trial.cause


def test_closing_from_another_thread_or_dropping_it_leaves_nothing():
    python, dropped = Interpreter(**SMALL), Interpreter(**SMALL)
    before = sandboxes()
    dropped.run("1")
    del dropped
    gc.collect()
    assert python.run(WAIT, lambda _: threading.Thread(target=python.close).start()).end == "stopped"
    until(lambda: sandboxes() <= before, 20)


def test_tasks_take_turns_and_one_can_be_cancelled():
    async def play():
        async with AsyncInterpreter(**SMALL) as python:
            await python.write_file("n", b"41")
            await python.run("n = int(open('n').read())")
            started = asyncio.Event()

            async def on_output(_):
                started.set()

            waiting = asyncio.create_task(python.run(WAIT, on_output))
            queued = asyncio.create_task(python.run("n += 1; open('n', 'w').write(str(n))"))
            await started.wait()
            waiting.cancel()
            assert (await queued).end == "ok" and waiting.cancelled()
            assert (await python.read_file("n"), await python.list_files()) == (b"42", ["n"])
        return python.trial

    assert [cell.end for cell in asyncio.run(play()).measurement.cells] == ["ok", "stopped", "ok"]


def test_the_manuals_examples_run(capsys):
    page = Path(__file__).parents[2] / "docs/reference/interpreters.md"
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example, {})
    assert "200 MiB" in capsys.readouterr().out
