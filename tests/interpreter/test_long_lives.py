"""What one cell leaves to the next."""

import pytest

from circle_kernel import InputError, Interpreter

SERVER = (
    "import subprocess; server = subprocess.Popen('trap \"\" INT; while :; do sleep 0.2; done', shell=True)"
)


def test_a_time_out_ends_only_its_own_processes_and_tells_of_its_threads():
    with Interpreter("strict", settings=["wall=1s"]) as python:
        python.run(SERVER)
        late = python.run(f"{SERVER.replace('server', 'own')}; own.wait()")
        assert late.end == "timed_out" and "were ended with it" in late.output
        assert python.run("own.wait(), server.poll()").output == "(-9, None)\n"
        python.run("server.kill(); server.wait(); import time; time.sleep(0.3)")
        plain = python.run("time.sleep(9)")
        assert "were ended" not in plain.output and "may still be at work" not in plain.output
        code = "import threading; threading.Thread(target=time.sleep, args=[9]).start(); time.sleep(9)"
        assert "may still be at work" in python.run(code).output
        python.close()


def test_a_large_display_arrives_when_no_thread_can_start():
    fill = """
import threading
held = threading.Event()
try:
    for _ in range(4): threading.Thread(target=held.wait).start()
except RuntimeError: pass"""
    with Interpreter("strict", settings=["processes=4"]) as python:
        python.run(fill)
        cell = python.run("display({'text/plain': 'shown', 'text/html': 'x' * 200_000}, raw=True)")
        assert (cell.output, cell.breach) == ("shown\n", None)
        python.close()


def test_an_interpreter_that_keeps_no_cells_gives_no_verdict():
    with Interpreter("strict", keep_cells=False) as python:
        assert [python.run(f"print({number})").output for number in range(3)] == ["0\n", "1\n", "2\n"]
        assert len(python.measurement.cells) == 1
        with pytest.raises(InputError, match="keep_cells"):
            _ = python.trial
