"""Which loops may be sped up, and that the rewrite changes no result."""

import ast
import builtins

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.kernel.board import shared_board
from circle_kernel.kernel.inside.clock.rewrite import RUNTIME, Rewriter
from circle_kernel.kernel.inside.clock.shifted import FastClock


def rewritten(code):
    return Rewriter(shared_board()).visit(ast.parse(code))


def reports_deadline(code):
    return "__.l" in (text := ast.unparse(rewritten(code)).replace(f"{RUNTIME}.", "")) or "__.g" in text


@pytest.mark.parametrize(
    "code",
    [
        "while time.time() - start < 90: work()",
        "while not perf_counter() >= end and running: work()",
        "while True:\n work()\n spent = time.time() - start\n if spent > 90: break",
        "while total < 90:\n a = time.time(); work(); b = time.time()\n total += b - a",
        "while (datetime.now() - start).total_seconds() < 90: work()",
        "for n in itertools.count():\n if n % 1000 == 0 and time.monotonic() > end: break",
        "for n in range(10**12):\n if time.monotonic() > end: break",
        "while not done:\n if time.time() > end: done = True",
        "from time import perf_counter as tick\nwhile tick() < end: work()",
    ],
)
def test_a_loop_that_only_a_clock_ends_reports(code):
    assert reports_deadline(code)


@pytest.mark.parametrize(
    "code",
    [
        "while n < 10**9: n += 1",
        "while n < limit and time.time() < end: n += 1",
        "while time.time() < end:\n if solved(): break",
        "while queue and time.time() < end: queue.pop()",
        "while True:\n a = time.time(); work()\n if time.time() - a > 0.2: break",
        "while n < 10**9:\n n += 1\n if time.time() - last > 5: print(n)",
        "for row in rows:\n if time.time() > end: break",
        "while time.time() < end: n += 1\nfor i in range(n * 100): work()",
        "def step():\n global done\n done = check()\nwhile not done and time.time() < end: step()",
    ],
)
def test_a_loop_that_work_can_end_is_left_as_written(code):
    assert ast.dump(rewritten(code)) == ast.dump(ast.parse(code))


_TESTS = st.sampled_from(
    ["time() < 40", "not time() >= 25", "time() < 30 and n < 9", "n < 7", "time() < 9 or n < 3"]
)
_LINES = st.sampled_from(
    [
        "seen.append(n)",
        "if n % 3: seen.append(-n)",
        "if time() > 20: break",
        "if n % 2: continue",
        "if n > 12: break",
    ]
)


@given(_TESTS, st.lists(_LINES, max_size=4))
def test_the_rewrite_changes_no_result(test, lines):
    body = "".join(f"    {line}\n" for line in ["n += 1", *lines])
    code = f"n, seen = 0, []\nwhile {test}:\n{body}else:\n    seen.append('ran out')"

    def result(tree):
        names = {
            "time": iter(range(10**6)).__next__,
            "__builtins__": builtins,
            RUNTIME: FastClock(shared_board()),
        }
        exec(compile(tree, "<cell>", "exec"), names)
        return names["n"], names["seen"]

    assert result(rewritten(code)) == result(ast.parse(code))
