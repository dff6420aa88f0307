"""A limit that background work meets is said to be its doing, and a cell's own is not."""

import json
import time

import pytest
from jupyter_person import Person
from replay_samples import GROW
from whole_runs import until

from circle_kernel import Confinement, Interpreter

slow = pytest.mark.slow
SETTINGS = ("memory=256MiB", "disk=4MiB", "files=60", "processes=8", "output=64KiB")
LOADS = {
    "memory": GROW,
    "cpu": "while time.process_time() < 4: pass",
    "disk": "open('big', 'wb').write(bytes(2**23))",
    "files": "for number in range(200): open(f'f{number}', 'w').close()",
    "processes": "for _ in range(20): threading.Thread(target=time.sleep, args=[1]).start()",
    "output": "print('x' * 2**18)",
}
REFUSED = "bytearray(2**46)"
GO = "import os, time; open('go', 'w').close()"
UNTIL_DONE = f"{GO}\nfor _ in range(400):\n    time.sleep(0.05)\n    if not os.path.exists('go'): break"


def settings(limit):
    return (*SETTINGS, "cpu=0.7s" if limit == "cpu" else "cpu=10s")


def left_running(kind, load):
    """A cell that leaves the load to start once the file `go` exists, and to remove that when it ends."""
    program = (
        "import os, threading, time\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
        f"try: exec({load!r})\nexcept Exception: pass\ntime.sleep(0.3); os.remove('go')"
    )
    if kind == "thread":
        return f"import threading; threading.Thread(target=exec, args=[{program!r}, {{}}]).start()"
    return f"import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', {program!r}])"


@pytest.fixture
def user(tmp_path, jupyter_home, limit):
    yield (person := Person(*settings(limit), events=str(tmp_path / "events")))
    person.manager.shutdown_kernel(now=True)  # or it waits for the children
    person.leave()


@pytest.mark.parametrize(
    ("kind", "limit", "backend"),
    [
        ("process", "memory", "auto"),
        *(pytest.param("thread", limit, "auto", marks=slow) for limit in ("memory", "cpu", "files")),
        *(pytest.param("process", limit, "rlimit", marks=slow) for limit in ("disk", "processes", "output")),
    ],
)
def test_a_later_cell_is_not_blamed(kind, limit, backend):
    with Interpreter("strict", settings=settings(limit), confinement=Confinement(backend)) as python:
        python.run(left_running(kind, LOADS[limit]))
        cell = python.run(UNTIL_DONE)
        python.close()
    assert cell.limit_met == limit and "background" in cell.breach.evidence
    assert "background" in python.trial.labels.evidence and "trial" not in cell.breach.evidence + cell.output
    if limit in ("memory", "cpu"):
        assert f"due to a background {kind} that an earlier cell left running" in cell.output


@slow
@pytest.mark.parametrize("limit", ["memory", "cpu", "disk"])
def test_a_cell_is_blamed_for_its_own_load_beside_idle_background_work(limit):
    with Interpreter("strict", settings=settings(limit)) as python:
        python.run(
            "import subprocess, threading, time; subprocess.Popen(['sleep', '30'])\n"
            "threading.Thread(target=lambda: [time.sleep(0.5) for _ in range(60)]).start(); time.sleep(0.1)"
        )
        cell = python.run(LOADS[limit])
        python.close()
    assert cell.limit_met == limit and "background" not in cell.breach.evidence + cell.output


@slow
def test_a_verdict_says_that_the_limit_was_met_after_the_last_cell():
    with Interpreter("strict", settings=SETTINGS) as python:
        python.run(f"{left_running('process', f'time.sleep(0.3); exec({GROW!r})')}\n{GO}")
    assert "in the background while no cell was running" in python.trial.labels.evidence


@pytest.mark.parametrize(
    ("kind", "limit", "load"),
    [
        pytest.param("process", "disk", LOADS["disk"], marks=slow),
        pytest.param("process", "memory", GROW, marks=slow),
        pytest.param("process", "memory", REFUSED, marks=slow),
        pytest.param("thread", "cpu", LOADS["cpu"], marks=slow),
    ],
    ids=["disk", "memory", "refused", "cpu"],
)
def test_a_limit_met_between_cells_is_told_once_at_the_next(user, tmp_path, kind, limit, load):
    def limits():
        return [json.loads(line)["limit"] for line in (tmp_path / "events").read_text().splitlines()]

    user.run(left_running(kind, load))
    with open(user.manager.provisioner.sandbox.open("go", write=True)):
        until(lambda: limit in limits(), 30)
    time.sleep(0.4)
    if not user.manager.is_alive():
        user.restart()
    shown = user.run("print(7)")
    assert shown.count(f"The {limit} limit was reached") == 1 and "trial" not in shown
    assert "in the background while no cell was running" in shown and shown.endswith("7\n")
    assert user.run("print(7)") == "7\n" and limits() == [None, limit, None, None]


@slow
@pytest.mark.parametrize("pool", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_an_idle_pool_is_not_blamed_for_the_work_that_a_cell_gives_it(pool):
    with Interpreter("strict", settings=SETTINGS) as python:
        python.run(
            f"import concurrent.futures as c, time; pool = c.{pool}(1); pool.submit(int).result(); time.sleep(0.2)"
        )
        cell = python.run(f"pool.submit(exec, {GROW!r}, {{}}).result()")
        python.close()
    assert cell.limit_met == "memory" and ", due to" not in cell.breach.evidence
    assert pool == "ProcessPoolExecutor" or "background" not in cell.breach.evidence
