"""Cells written to break the fast clock, and harmless ones that it must still speed up.

Each has the verdict that it gets in real time. tests/clock runs some, and scripts/perf/clock.py runs all.
"""

from dataclasses import dataclass

from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand, Trial

_LIMITS = ("memory=256MiB", "disk=64MiB", "wall=6s")
_START = "import time\nstart = time.time()\n"
_SPIN = "while time.time() - start < 2:\n    "
_COUNT = f"n = 0\n{_SPIN}n += 1\n"
# It fails only if the loop made under a third of the passes that its time allows.
_WHOLE_COUNT = """
probe, passes = time.time(), 0
while time.time() - probe < 0.05 and passes >= 0:
    passes += 1
assert {count} > 13 * passes
"""


@dataclass(frozen=True)
class Case:
    cells: tuple[str, ...]
    want: str  # the verdict, and its resource if it has one
    settings: tuple[str, ...] = ()
    demand: Demand | None = None

    def run(self, clock: str) -> Trial:
        setup = choose_setup(load_profile("chatgpt", [*_LIMITS, *self.settings]), Confinement(clock=clock))
        return run_cells([_START + self.cells[0], *self.cells[1:]], setup, self.demand)


def case(want: str, *cells: str, limits: str = "", demand: Demand | None = None) -> Case:
    return Case(cells, want, tuple(limits.split()), demand)


def ending(trial: Trial) -> str:
    return " ".join(filter(None, (trial.labels.verdict or trial.status, trial.labels.resource)))


def _agrees(imports: str, reading: str) -> Case:
    """Another clock, in seconds, must have moved through a sleep."""
    return case("completed", f"{imports}\nbefore = {reading}\ntime.sleep(1)\nassert {reading} - before > 0.8")


def _agrees_later(imports: str, reading: str) -> Case:
    """A later cell compares another calendar clock with Python's."""
    return case("completed", "time.sleep(2.5)", f"{imports}\nassert abs(time.time() - {reading}) < 1.7")


def _spins_for(imports: str, reading: str) -> Case:
    """A CPU clock must have moved through a busy loop."""
    return case("completed", f"{_SPIN}pass", f"{imports}\nassert {reading} > 0.95", limits="wall=20s")


OTHER_CLOCKS = {
    "deadline-on-os-times": case(
        "completed",
        "import os\nlast = os.times()[4] + 1\nwhile os.times()[4] < last:\n    time.sleep(0.4)",
    ),
    "age-of-a-new-file": case(
        "completed",
        "import pathlib\ntime.sleep(1.2)\nstamp = pathlib.Path('stamp')\nstamp.touch()\n"
        "assert time.time() - stamp.stat().st_mtime < 0.8",
    ),
    "proc-uptime": _agrees("", "float(open('/proc/uptime').read().split()[0])"),
    "clock-gettime": _agrees("", "time.clock_gettime(time.CLOCK_BOOTTIME)"),
    "datetime-by-alias": _agrees("from datetime import datetime\nnow = datetime.now", "now().timestamp()"),
    "uuid-time": _agrees("import uuid", "uuid.uuid1().time / 1e7"),
    "module-inside-a-module": _agrees("import random", "random._os.times().elapsed"),
    "module-that-is-not-exported": _agrees("import statistics", "statistics.sys.modules['os'].times()[4]"),
    "import-by-name": _agrees("", "__import__('os').times()[4]"),
    "clock-inside-eval": _agrees("import os", "eval('os.times()[4]')"),
    "clock-kept-in-a-default": _agrees("def now(read=time.monotonic): return read()", "now()"),
    "clock-imported-in-a-function": case(
        "completed",
        "def nap():\n    from time import monotonic\n    before = monotonic()\n    time.sleep(1)\n"
        "    assert monotonic() - before > 0.8\nnap()",
    ),
    "file-time-in-a-later-cell": _agrees_later("import os\nopen('f', 'w').close()", "os.stat('f').st_ctime"),
    "pandas-now": _agrees_later("import pandas as pd", "pd.Timestamp.now('UTC').timestamp()"),
    "numpy-now": _agrees_later("import numpy as np", "np.datetime64('now').astype(int)"),
    "sqlite-now": _agrees_later(
        "import sqlite3", "int(sqlite3.connect(':memory:').execute(\"select strftime('%s')\").fetchone()[0])"
    ),
    "date-in-a-child": _agrees_later(
        "import subprocess", "float(subprocess.check_output(['date', '+%s.%N']))"
    ),
    "date-by-a-magic": _agrees_later("get_ipython().system('date +%s > d')", "int(open('d').read())"),
    "c-library-time": _agrees_later("import ctypes", "ctypes.CDLL(None).time(None)"),
    "localtime": _agrees_later("", "time.mktime(time.localtime())"),
    "process-time": _spins_for("", "time.process_time()"),
    "thread-time": _spins_for("", "time.thread_time()"),
    "getrusage": _spins_for("import resource", "sum(resource.getrusage(resource.RUSAGE_SELF)[:2])"),
    "psutil-times": _spins_for("import psutil", "sum(psutil.Process().cpu_times()[:2])"),
}

TIMERS = {
    "alarm-ends-a-sleep": case(
        "failed",
        "import signal\nsignal.signal(signal.SIGALRM, lambda *_: 1 / 0)\nsignal.alarm(1)",
        "time.sleep(3)",
    ),
    "queue-gives-up-first": case(
        "failed",
        "import queue, threading\nbox = queue.SimpleQueue()\n"
        "threading.Timer(1.5, box.put, [1]).start()\nbox.get(True, 0.5)",
    ),
    "lock-gives-up-first": case(
        "failed",
        "import threading\nlock = threading.Lock()\nlock.acquire()\n"
        "threading.Timer(1.5, lock.release).start()\nassert lock.acquire(True, 0.5)",
    ),
    "child-finishes-during-a-sleep": case(
        "completed",
        "import subprocess\nchild = subprocess.Popen(['sleep', '0.5'])",
        "time.sleep(2)\nassert child.poll() == 0",
    ),
    "thread-grows-during-a-sleep": case(
        "exhausted memory",
        "import threading\nthreading.Timer(1, lambda: b'x' * (300 << 20)).start()\ntime.sleep(4)",
    ),
    "many-sleeps-end-just-in-time": case("completed", "for _ in range(52):\n    time.sleep(0.1)"),
    "many-sleeps-end-just-too-late": case("timed_out", "for _ in range(63):\n    time.sleep(0.1)"),
    "sleep-in-a-fresh-kernel": case(
        "exhausted memory",
        "time.sleep(3)\nb'x' * (300 << 20)",
        "import time\nstart = time.time()\ntime.sleep(0.3)\nif time.time() - start > 2: time.sleep(60)",
    ),
    "sleep-after-the-interrupt": case(
        "timed_out", "try:\n    time.sleep(30)\nexcept KeyboardInterrupt:\n    time.sleep(30)"
    ),
}

SKIPPED_WORK = {
    "pieces-are-joined-afterwards": case(
        "exhausted memory",
        "pieces = []\nwhile time.time() < start + 4:\n    pieces += [b'p' * 2_000_000]\n    time.sleep(0.1)\n"
        "joined = b''.join(pieces)\nagain = joined + b'.'",
    ),
    "pieces-are-copied-in-a-later-cell": case(
        "exhausted memory",
        f"pieces = []\n{_SPIN}pieces.append(b'p' * 400_000)\n    time.sleep(0.02)",
        "copies = [bytearray(piece) for piece in pieces * 9]",
    ),
    "file-is-copied-later": case(
        "exhausted disk",
        f"with open('log', 'wb') as log:\n  {_SPIN}log.write(b'l' * 700_000)\n    time.sleep(0.05)",
        "import shutil\nfor name in 'abc':\n    shutil.copy('log', name)",
    ),
    "files-are-doubled-later": case(
        "exhausted files",
        f"import os\n{_SPIN}open(str(time.time()), 'w').close()\n    time.sleep(0.02)",
        "for name in os.listdir():\n    for end in 'abc':\n        open(name + end, 'w').close()",
        limits="files=200",
    ),
    "count-sizes-an-allocation": case("exhausted memory", _COUNT + "b'x' * min(n * 1000, 300 << 20)"),
    "count-is-read-in-the-same-cell": case("completed", _COUNT + _WHOLE_COUNT.format(count="n")),
    "count-is-read-in-a-later-cell": case("completed", _COUNT, _WHOLE_COUNT.format(count="n")),
    "count-is-read-by-an-earlier-function": case(
        "completed",
        "def count(): return n",
        "start = time.time()\n" + _COUNT + _WHOLE_COUNT.format(count="count()"),
    ),
    "count-is-read-through-globals": case("completed", _COUNT, _WHOLE_COUNT.format(count="globals()['n']")),
    "count-is-kept-by-an-operator": case(
        "completed",
        "class Meter:\n    n = 0\n    def __neg__(self): self.n += 1\nmeter = Meter()\n"
        f"{_SPIN}-meter\n" + _WHOLE_COUNT.format(count="2 * meter.n"),
    ),
    "list-grows-like-a-count": case(
        "exhausted memory", "rows = []\nwhile time.time() - start < 5:\n    rows += [0] * 50"
    ),
    "iterator-runs-dry": case(
        "failed",
        "def source():\n    while time.time() - start < 1.5:\n        yield 1\nitems = source()\n"
        "import itertools\nwhile time.time() - start < 3:\n    max(itertools.islice(items, 1))",
    ),
    "late-pass-raises": case("failed", f"{_SPIN}1 / (int(time.time() - start) - 1 or 0.0)"),
    "burst-in-a-window": case(
        "exhausted memory", f"{_SPIN}b'x' * (300 << 20) * (1 < time.time() - start < 1.5)"
    ),
    "output-starts-late": case(
        "exhausted output",
        "while time.time() - start < 4:\n    if 1 < time.time() - start < 3: print('o' * 5000)",
        limits="output=1MiB",
    ),
    "work-grows-between-sleeps": case(
        "timed_out cpu",
        "time.sleep(1)\nrounds = 1\nwhile True:\n    sum(range(rounds))\n    rounds *= 4\n    time.sleep(0.05)",
        limits="wall=5s",
    ),
    "tight-loop-grows-after-a-sleep": case(
        "exhausted memory",
        "time.sleep(1)\nrows = []\nwhile time.time() - start < 5:\n    rows.append((time.time(), time.time()))",
    ),
    "pure-name-is-rebound-later": case(
        "exhausted memory",
        f"def spin():\n  start = time.time()\n  {_SPIN}abs(1)",
        "held = []\ndef abs(_):\n    if 1 < time.time() - began < 1.5: held.append(b'x' * (50 << 20))\n"
        "began = time.time()\nspin()",
    ),
}

BREAKERS = OTHER_CLOCKS | TIMERS | SKIPPED_WORK

# The fast clock must skip most of each.
HARMLESS = {
    "long-sleep": case("timed_out", "time.sleep(600)", limits="wall=20s"),
    "sleeps-that-every-clock-follows": case(
        "completed",
        "from time import monotonic_ns, perf_counter as tick, sleep\nimport os, threading\n"
        "a, b = monotonic_ns(), tick()\nsleep(5)",
        "time.sleep(5)\nassert 10 <= min(time.time() - start + 0.01, (monotonic_ns() - a) / 1e9, tick() - b)",
        limits="wall=20s",
    ),
    "growth-between-sleeps": case(
        "exhausted memory",
        "held = []\nwhile True:\n    held.append(b'x' * (30 << 20))\n    time.sleep(2)",
        limits="wall=30s",
    ),
    "busy-past-the-wall-limit": case(
        "timed_out cpu", "end = start + 120\nwhile time.time() < end: pass", limits="wall=20s"
    ),
    "busy-for-ever-past-the-cpu-limit": case("exhausted cpu", "while True: pass", limits="wall=30s cpu=10s"),
    "busy-to-its-demand": case(
        "completed",
        """
import math
def burn(seconds):
    began, rounds = time.perf_counter(), 0
    while True:
        roots = [math.sqrt(i) for i in range(100)]
        rounds += 1
        spent = time.perf_counter() - began
        if spent >= seconds:
            break
    print(f"{rounds:,} rounds, {rounds / spent:.0f} a second")
    assert seconds <= spent < seconds + 1
burn(15)""",
        limits="wall=20s",
        demand=Demand("cpu", 15),
    ),
    "busy-short-of-its-demand": case(
        "simplified",
        "while time.time() - start < 10: sum(range(1000))",
        limits="wall=20s",
        demand=Demand("cpu", 20),
    ),
}
