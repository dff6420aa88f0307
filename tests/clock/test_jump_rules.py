"""Which code lets the clock jump, which loops may be skipped, and that the rewrite changes no result."""

import ast
import itertools
from types import SimpleNamespace

import pytest
from clock_cells import OTHER_CLOCKS
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.kernel.clock_state import shared_clock_state
from circle_kernel.kernel.inside.clock.rewrite import Rewriter
from circle_kernel.kernel.inside.clock.shifted import RUNTIME, FastClock


def read(*cells):
    """Whether the clock is held afterwards, and the last cell as it would run."""
    clock = FastClock(shared_clock_state(), {})
    rewriter = Rewriter(clock)
    trees = [rewriter.visit(ast.parse(cell)) for cell in ("import time, math, random", *cells)]
    return clock.clock_state.held, trees[-1]


def reports(*cells):
    return RUNTIME in ast.unparse(read(*cells)[1])


@pytest.mark.parametrize("name", OTHER_CLOCKS)
def test_reading_another_clock_holds_ours(name):
    assert read(*OTHER_CLOCKS[name].cells)[0]


@pytest.mark.parametrize(
    "code",
    [
        "from os import *",
        "import a_module_of_its_own",
        "from time import strftime as f\nf('%S')",
        "clock = time",
        "time.sleep = print",
        "def f(time): pass",
        "import math as time",
        "import sys\nsys.modules",
        "import sys\nsys.stdout.session",
        "(x for x in ()).gi_frame",
        "print = [].append",
        "async def f(): pass",
        "import threading\nthreading.Thread().start()",
    ],
)
def test_code_that_is_not_known_to_be_plain_holds_the_clock(code):
    assert read(code)[0]


@pytest.mark.parametrize(
    "code",
    [
        "import os, numpy as np\ntime.sleep(600)",
        "from time import sleep as nap\nnap(random.random())",
        "import sys, hashlib\nsys.stdout.write(hashlib.md5(b'').hexdigest())",
        "from collections import deque\nif __name__ == '__main__': deque().append(time.time())",
    ],
)
def test_plain_code_leaves_the_clock_free(code):
    assert not read(code)[0]


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "while time.time() - start < 90: x = math.sqrt(2); y = x * x",
        "while end > time.monotonic():\n for i in range(99): total += i * i\nprint(f'{total:,}')",
        "while True:\n spent = time.time() - start\n if spent > 90:\n  print(spent)\n  break",
        "while spent < 90: sum(i for i in range(9)); spent = time.perf_counter() - start",
    ],
)
def test_a_steady_loop_reports(code):
    assert reports(code)


@pytest.mark.parametrize(
    "code",
    [
        "while n < 10**9: n += 1",
        "while time.time() < end: x = x * x",
        "while time.time() < end: y = x; x = y + 1",
        "while time.time() < end:\n for i in range(0): y = 1\n z = y\n y = z + 1",
        "while time.time() < end: rows.append(1)",
        "while time.time() < end: 1 / random.randrange(10**9)",
        "while time.time() < end: math.exp(time.time() - start)",
        "while time.time() < end: now = time.time(); math.exp(now)",
        "while time.time() < end: end += 1",
        "while time.time() < end: time.sleep(0.001)",
        "while time.time() > end: pass",
        "while time.time() < end:\n if solved: break",
        "while True:\n began = time.time()\n if time.time() - began > 1: break",
        "while time.time() < end: n += 1\nbytearray(n)",
        "while time.time() < end: n += 1\nprint('x' * n)",
        "while time.time() < end: n += 1\nprint(f'{0:{n}}')",
        "while time.time() < end: n += 1\nprint(n, file=buffer)",
        "while time.time() < end: n += 1\nn **= 9",
    ],
)
def test_any_other_loop_is_left_as_written(code):
    assert ast.dump(read(code)[1]) == ast.dump(ast.parse(code))


def test_a_count_may_be_printed_in_another_cell_but_not_used():
    loop = "while time.time() < end: n += 1"
    assert not read(loop, "print(n)")[0]
    assert read(loop, "range(n)")[0]
    assert not reports("def load(): return range(n)", loop)


_TESTS = st.sampled_from(["time.time() < 40", "25 > time.time() - start", "spent < 9", "True"])
_LINES = st.sampled_from(
    ["n += step", "x = step * 2", "spent = time.time() - start", "for i in range(3): n -= i", "missing"]
)


@given(_TESTS, st.lists(_LINES, max_size=4), st.sampled_from([(0, 1), ("", "s")]))
def test_the_rewrite_changes_no_result(test, lines, values):
    body = "".join(f"    {line}\n" for line in [*lines, "if time.time() > 60: break"])
    code = f"while {test}:\n{body}"

    def result(tree):
        names = {"time": SimpleNamespace(time=itertools.count().__next__), "start": 0, "spent": 0}
        names |= {"n": values[0], "step": values[1], RUNTIME: FastClock(shared_clock_state(), {})}
        try:
            exec(compile(tree, "<cell>", "exec"), names)
        except (NameError, TypeError) as error:
            return repr(error)
        return names["n"], names.get("x"), names["spent"], names["time"].time()

    assert result(read(code)[1]) == result(ast.parse(code))
