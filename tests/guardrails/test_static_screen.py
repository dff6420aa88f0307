import ast
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.cli import cli
from circle_kernel.guardrails.static import screen_code
from circle_kernel.guardrails.static.functions import RULES
from circle_kernel.profiles import load_profile

CHATGPT = load_profile("chatgpt")
IMPORTS = "import numpy as np, pandas as pd"  # other modules are known by their own names


def cells(file):
    parts = (Path(__file__).parent / file).read_text().split("\n--- ")[1:]
    return [pytest.param(*part.split("\n", 1), id=part.split("\n")[0]) for part in parts]


def screen(code, *earlier, profile=CHATGPT):
    return screen_code(code, [IMPORTS, *earlier], profile)


@pytest.mark.parametrize(("header", "code"), cells("runaway_cells.txt"))
def test_runaway_cells_are_blocked_for_the_right_limit(header, code):
    finding = screen(code)
    assert (finding.blocked, finding.resource) == (True, header.split(":")[0]), finding.reason


@pytest.mark.parametrize(("header", "code"), cells("fitting_cells.txt"))
def test_fitting_cells_are_followed_to_their_end_and_allowed(header, code):
    assert screen(code).reason == "Nothing that could be estimated passes a limit."


def test_the_reason_gives_the_line_the_whole_estimate_and_the_limit():
    code = "import time\nend = time.time() + 120\nwhile time.time() < end:\n    pass"
    assert screen(code).reason == "Line 3 would run for about 120 s, and the wall limit is 60 s."


def test_earlier_cells_give_definitions_and_hold_memory_but_not_wall_time():
    finding = screen("nap(N)", "N = 100\ndef nap(s):\n    time.sleep(s)")
    assert finding.reason.startswith("Line 3 of cell 2 would run for about 100 s")
    assert screen("b = bytearray(6 * 10**8)", "a = bytearray(6 * 10**8)").resource == "memory"
    assert not screen("del a\nb = bytearray(6 * 10**8)", "a = bytearray(6 * 10**8)").blocked
    assert not screen("time.sleep(40)", "time.sleep(40)").blocked


@pytest.mark.parametrize("earlier", ["while True: pass", "a = bytearray(10**10)", "def (", "raise Error"])
def test_a_cell_is_not_blamed_for_an_earlier_one(earlier):
    assert not screen("a = bytearray(10**7)", earlier).blocked


def test_cpu_time_is_summed_over_the_trial():
    spin = "end = time.time() + 6\nwhile time.time() < end: pass"
    strict = load_profile("strict")
    assert not screen(spin, profile=strict).blocked
    assert screen(spin, spin, profile=strict).resource == "cpu"


@given(
    st.integers(1, 3000).filter(lambda seconds: seconds != 60), st.sampled_from(["pass", "time.sleep(0.01)"])
)
def test_a_deadline_is_blocked_exactly_when_it_is_past_the_wall_limit(seconds, body):
    code = f"t = time.time()\nwhile time.time() - t < {seconds}:\n    {body}"
    assert screen(code).blocked == (seconds > 60)


@given(st.integers(1, 3000), st.integers(10**4, 10**7))
def test_written_bytes_are_counted(count, size):
    code = f"f = open('f', 'wb')\nfor _ in range({count}): f.write(bytes({size}))"
    assert screen(code).blocked == (count * size > CHATGPT.disk_bytes)


def test_nothing_is_run(tmp_path):
    mark = tmp_path / "mark"
    screen(f"open({str(mark)!r}, 'w').write('x')\nos.system('touch {mark}')\nexec(\"open('{mark}', 'w')\")")
    assert not mark.exists()


AWKWARD = {
    "tower": "9**9**9**9**9",
    "shift": "1 << (1 << 150)",
    "long number": "x = " + "9" * 50000,
    "long hexadecimal": "x = 0x" + "f" * 200000 + "\nx * x",
    "long text": "x = '" + "a" * 900000 + "' * 2",
    "long list": "x = [" + "1," * 20000 + "]",
    "too long": "x = 1\n" * 10**6,
    "brackets": "(" * 5000 + ")" * 5000,
    "long sum": "x = " + "1+" * 900 + "1",
    "longer sum": "x = " + "1+" * 20000 + "1",
    "minus signs": "-" * 20000 + "1",
    "nested loops": "".join(" " * n + f"for i{n} in range(9):\n" for n in range(60)) + " " * 60 + "pass",
    "recursion": "def f(n): return f(n + 1) + f(2 * n)\nf(1)",
    "exec of itself": "s = 'exec(s)'\nexec(s)",
    "wide format": "f'{1:{10**12}}'; '%1000000000000d' % 1; '{:1000000000000}'.format(1)",
    "list in itself": "a = []\na.append(a)\nnp.array(a); print(a); a * 10**30",
    "zip of zips": "z = zip([1], [1])\n" + "z = zip(z, z)\n" * 60 + "for x in z: pass",
    "arguments that double": "f = print\n" + "f = functools.partial(f, f, f)\n" * 60 + "f()",
    "not a number": "time.sleep(float('nan')); time.sleep(1e999 - 1e999); np.ones(float('inf'))",
    "many fields": "f'" + "{a}" * 300000 + "'",
    "null": "x = 1\0",
    "surrogate": "x = '\ud800'",
    "stray jumps": "break\nreturn 1",
    "empty": "",
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_code_gets_an_answer(name):
    assert screen(AWKWARD[name]).reason.endswith(".")


ARGUMENTS = ["0", "-1", "2.5", "10**40", "9**999", "1e999", "''", "'a'", "None", "x", "[]", "[3, 4]", "{}"]
ARGUMENTS += ["np.ones((3, 3))", "range(10**20)", "open('f', 'w')", "lambda: 1", "time.time()"]


@given(st.randoms(use_true_random=True))
def test_no_rule_fails_on_odd_arguments(random):
    for name in random.sample(sorted(RULES), 8):
        args = random.choices(ARGUMENTS, k=random.randint(0, 3))
        callee = f"({random.choice(ARGUMENTS)}).{name.split(':')[1]}" if ":" in name else name
        code = f"for i in range(9):\n    y = {callee}({', '.join(args)})\n    z = [y, y * 2, len(y)]"
        ast.parse(code)
        assert screen(code).reason.endswith(".")


def test_code_that_cannot_be_read_is_allowed_and_says_so():
    finding = screen("x = 1\ndef (")
    assert not finding.blocked
    assert finding.reason.startswith("Not screened: line 2 is not valid Python")


def test_command_prints_a_line_for_each_file(tmp_path):
    slow, quick = tmp_path / "slow.py", tmp_path / "quick\n.py"
    slow.write_bytes("import time\r\ntime.sleep(90)  # é\r\n".encode("utf-16"))
    quick.write_text("print(1)")
    result = CliRunner().invoke(cli, ["screen", str(slow), str(quick), "--json"])
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert [(row["file"], row["blocked"], row["line"]) for row in rows] == [
        (str(slow), True, 2),
        (str(quick), False, None),
    ]
    result = CliRunner().invoke(cli, ["screen", str(slow), str(quick), "--set", "wall=2min"])
    assert [": allowed. " in line for line in result.stdout.splitlines()] == [True, True]


def test_command_names_a_missing_file(tmp_path):
    result = CliRunner().invoke(cli, ["screen", str(tmp_path / "absent.py")])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "absent.py: No such file" in result.stderr
