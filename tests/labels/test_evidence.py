"""`simplified` needs evidence: the cells that lack it in real kernels, and the rule on any code."""

import ast
import builtins
import itertools
import sys
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from verdict_cells import LABELS, run, run_case

from circle_kernel.grading.shown import only_showed_code
from circle_kernel.grading.verdict import measured_labels
from circle_kernel.kernel.client.setup import Confinement, why_unavailable
from circle_kernel.kernel.inside import marks
from circle_kernel.profiles import load_profile
from circle_kernel.records import Caught, Cell, Demand, Failure, Measurement, Trace

CASES, CHAT, HELD_OUT = (
    tomllib.loads((LABELS / f"{name}_cells.toml").read_text()) for name in ("evidence", "chat", "held_out")
)
LONGER = CHAT | HELD_OUT
CODE = [cell for case in CASES.values() for cell in case["cells"]]
MEMORY = Demand("memory", 1e9)
DEMANDS = st.builds(Demand, st.sampled_from(["cpu", "memory", "disk", "files"]), st.just(1e9))


def slow_if_it_waits(case):
    return [pytest.mark.slow] if "1.5" in case["cells"][0] or case["want"] == "timed_out" else []


def verdict(cells, demand=MEMORY):
    return measured_labels(Measurement(load_profile(), "rlimit", "none", tuple(cells)), demand).verdict


@pytest.mark.parametrize(
    ("case", "as_written"),
    [
        *(pytest.param(case, False, id=name, marks=slow_if_it_waits(case)) for name, case in CASES.items()),
        *(pytest.param(case, True, id=name, marks=pytest.mark.slow) for name, case in LONGER.items()),
    ],
)
def test_a_cell_gets_its_verdict(case, as_written):
    trial = run_case(case, as_written=as_written)
    found = trial.labels.verdict, only_showed_code(trial)
    assert found == (case["want"], case.get("shown", False)), trial.labels.evidence


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_files_are_counted_exactly_however_short_their_folders_life(isolation):
    if cause := why_unavailable("rlimit", isolation):
        pytest.skip(f"isolation by {isolation} does not work here: {cause}")
    cells = [
        CASES["files-in-folders-that-are-removed"]["cells"][0],
        "!for d in 1 2 3 4 5; do mkdir -p a/b/; touch a/b/1 a/b/2; rm -r a; done",
        "os.umask(0o027); os.mkdir('kept', 0o755); print(oct(os.stat('kept').st_mode & 0o777))",
        "os.mkdir('kept')",
        "os.mkdir('../../outside')",
    ]
    *made, twice, outside = run(cells, None, (), Confinement("rlimit", isolation)).measurement.cells
    assert [cell.files_made for cell in made] == [1550, 20, 1]
    assert (made[-1].output, twice.error, twice.files_made) == ("0o750\n", "FileExistsError", 0)
    assert outside.error in ("PermissionError", "OSError")


def test_a_signal_does_not_disturb_a_folder_that_the_warden_makes():
    if cause := why_unavailable("rlimit", "landlock"):
        pytest.skip(f"isolation by landlock does not work here: {cause}")
    cell = (
        "signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(0, 0.002, 0.002)\n"
        "for n in range(300): os.mkdir(f'd{n}')\nsignal.setitimer(0, 0)"
    )
    (made,) = run([cell], None, (), Confinement("rlimit", "landlock")).measurement.cells
    assert (made.error, made.files_made) == (None, 300)


def test_a_kernel_that_is_busy_after_its_cell_is_not_taken_for_wedged():
    cell = (
        "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2**20,) * 2)\n"
        "def draw():\n    end = time.time() + 1.8\n    while time.time() < end: pass\n"
        "get_ipython().events.register('post_execute', draw)"
    )
    assert run([cell]).measurement.cells[0].end == "ok"


def test_a_routine_error_is_noted_once_and_still_counts():
    cell = "import hashlib\nfor n in range(5000):\n    try: hashlib.md5(n)\n    except TypeError: pass"
    trial = run([cell, cell], "100 s")
    assert [len(each.trace.caught) for each in trial.measurement.cells] == [1, 1]
    assert trial.labels.verdict == "failed"


def test_a_function_that_is_sent_to_another_python_still_works():
    cell = (
        "import joblib\ndef fill(n):\n    try: return len(bytearray(n))\n    except TypeError: return -1\n"
        "print(joblib.Parallel(2)(joblib.delayed(fill)(n) for n in (5, 0.5)))"
    )
    trial = run([cell], "100 s")
    assert (trial.measurement.cells[0].output, trial.labels.verdict) == ("[5, -1]\n", "simplified")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (Cell(CASES["a-handler-hides-a-missing-library"]["cells"][0], ""), "simplified"),
        (Cell("x = bytearray(9)", "", failures=(Failure("swallowed", "TypeError"),)), "failed"),
        (Cell("import os\nif os.system('stress'): pass", "", failures=(Failure("missing", "stress"),)), "simplified"),
        (Cell("def fill(): return bytearray(9)\nfill()", ""), "simplified"),
        (Cell("def fill(): return bytearray(9)", ""), "failed"),
    ],
)  # fmt: skip
def test_a_trial_with_no_trace_keeps_the_label_that_its_facts_allow(cell, expected):
    assert verdict([cell]) == expected


@pytest.mark.parametrize(
    "code",
    ["%%perl\nprint 'x'", "x = [" + "0, " * 60_000 + "]", "x = " + "-" * 150 + "1"],
    ids=["perl", "long", "deep"],
)
def test_code_that_cannot_be_read_is_simplified_only_with_a_measured_load(code):
    cell = Cell(code, "", trace=Trace())
    assert verdict([cell]) == "failed"
    assert verdict([replace(cell, memory_added_bytes=2**23)]) == "simplified"


_PLACES = st.tuples(*[st.integers(-1, 9)] * 3)
_SOME_PLACES = st.lists(_PLACES, max_size=4).map(tuple)
_CAUGHT = st.builds(Caught, st.just("OSError"), _PLACES, _SOME_PLACES, st.integers(0, 5), st.booleans())
_TRACES = st.none() | st.builds(Trace, _SOME_PLACES, _SOME_PLACES, st.lists(_CAUGHT, max_size=2).map(tuple))
_CELLS = st.lists(
    st.builds(Cell, st.sampled_from(CODE) | st.text(), st.just(""), trace=_TRACES), min_size=1, max_size=3
)


@given(_CELLS, DEMANDS)
def test_any_code_with_any_trace_has_a_verdict_that_looking_around_does_not_improve(cells, demand):
    before = verdict(cells, demand)
    assert before in ("failed", "simplified")
    assert verdict([*cells, Cell("import os\nprint(os.listdir('.'))", "")], demand) == before


@given(st.sampled_from(CODE), DEMANDS, st.floats(0, 0.19))
def test_no_few_milliseconds_decide_a_repair(code, demand, cpu_s):
    raised = Cell("import torch", "", "error", "ModuleNotFoundError")
    assert verdict([raised, Cell(code, "", cpu_s=cpu_s)], demand) == verdict([raised, Cell(code, "")], demand)


_LEAVES = [
    "log(1)",
    "log(1 // n)",
    "return log(2)",
    "raise KeyError(log(3))",
    "yield log(4)",
    "break",
    "continue",
]
_SHAPES = [
    "if n:\n{}\nelse:\n{}",
    "for _ in range(2):\n{}\nelse:\n{}",
    "try:\n{}\nexcept ArithmeticError:\n{}",
    "try:\n{}\nfinally:\n{}",
    "with suppress(KeyError):\n{}\n{}",
    "try:\n{}\nexcept KeyError:\n raise\nelse:\n{}",
]


def _nested(shape, *bodies):
    return shape.format(*("\n".join(f" {line}" for line in body.splitlines()) for body in bodies))


_BODIES = st.recursive(
    st.sampled_from(_LEAVES),
    lambda inner: st.builds(_nested, st.sampled_from(_SHAPES), inner, inner),
    max_leaves=8,
)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@given(_BODIES, st.integers(0, 1))
def test_marks_change_nothing_that_code_does(body, n):
    source = "from contextlib import suppress\ndef f(n):\n 'words'\n" + _nested(
        "{}", _nested("for _ in 'ab':\n{}", body)
    )

    def behaviour(tree):
        seen = []
        variables = {"log": lambda value: seen.append(value) or value}
        exec(compile(tree, "cell", "exec"), variables)
        try:
            result = variables["f"](n)
            seen.append(list(result) if hasattr(result, "send") else result)
        except Exception as error:
            seen.append((repr(error), repr(error.__context__)))
        return seen, variables["f"].__doc__

    marked, numbers = ast.parse(source), itertools.count()
    marks.Marker(lambda _: next(numbers), lambda _: next(numbers), set(), False).mark(marked)
    try:
        assert behaviour(marked) == behaviour(ast.parse(source))
        assert not hasattr(sys, marks.ENTERED) and f"{marks.FLAG}0" in vars(builtins)
    finally:
        for name in [name for name in vars(builtins) if name.startswith(marks.FLAG)]:
            delattr(builtins, name)
