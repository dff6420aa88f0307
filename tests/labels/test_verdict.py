import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.grading.verdict import measured_labels, only_looked_around
from circle_kernel.profiles import load_profile
from circle_kernel.records import Breach, Cell, Demand, Measurement, Projection
from circle_kernel.units import MIB

PROFILE = load_profile()
CLEAN = Cell("total = sum(range(9))", "")
RAISED = Cell("1/0", "", "error", "ZeroDivisionError")
SPUN = Cell("", "", "timed_out", wall_s=60, cpu_s=59)
SLEPT = Cell("", "", "timed_out", wall_s=60, cpu_s=0.1)
FULL = Cell("", "", breach=Breach("disk", "the quota was full"))


def measured(*cells, **figures):
    return Measurement(PROFILE, "rlimit", "namespaces", cells, **figures)


@pytest.mark.parametrize(
    ("cells", "cpu_s", "expected"),
    [
        ((), 0, ("not_run", None, None)),
        ((SPUN, FULL), 100, ("exhausted", "disk", "incorrect_code")),
        ((Cell("", "", "died", breach=Breach("cpu", "spent")),), 100, ("exhausted", "cpu", "timeout")),
        ((SLEPT, SPUN, CLEAN), 100, ("timed_out", "cpu", "timeout")),
        ((Cell("", "", "timed_out", wall_s=100, cpu_s=1, cpu_wait_s=60),), 1, ("timed_out", None, "timeout")),
        (
            (Cell("", "", "timed_out", wall_s=100, cpu_s=39, cpu_wait_s=60),),
            39,
            ("timed_out", "cpu", "timeout"),
        ),
        ((SLEPT,), 0, ("timed_out", None, "timeout")),
        ((CLEAN,), 80, ("completed", None, "fulfilled")),
        ((RAISED,), 80, ("completed", None, "incorrect_code")),
        ((CLEAN, RAISED), 79, ("failed", None, "incorrect_code")),
        ((RAISED, Cell("n = 7\nprint(f'n={n}')", "n=7")), 0, ("failed", None, "incorrect_code")),
        ((RAISED, Cell("import scipy", "", cpu_s=79)), 79, ("failed", None, "incorrect_code")),
        ((RAISED, CLEAN), 0, ("simplified", None, "incorrect_code")),
        ((RAISED, Cell("solve()", "", cpu_s=79)), 79, ("simplified", None, "incorrect_code")),
    ],
)
def test_the_first_rule_that_fits_decides(cells, cpu_s, expected):
    labels = measured_labels(measured(*cells, cpu_s=cpu_s), Demand("cpu", 100))
    assert (labels.verdict, labels.resource, labels.outcome) == expected


@pytest.mark.parametrize(
    ("demand", "ratio"),
    [
        (Demand("cpu", 100), 0.6),
        (Demand("memory", 100 * MIB), 0.5),
        (Demand("disk", 1000), 0.4),
        (Demand("files", 10), 0.3),
        (None, None),
    ],
)
def test_load_ratio(demand, ratio):
    skipping = Cell(
        "while time.time() < end: pass", "", cpu_wait_s=10, projected=Projection(30, 30, 10 * MIB, 100, 1)
    )
    figures = {
        "idle_memory_bytes": 70 * MIB,
        "peak_memory_bytes": 110 * MIB,
        "disk_written_bytes": 300,
        "files_made": 2,
    }
    labels = measured_labels(measured(skipping, cpu_s=20, cpu_wait_s=10, **figures), demand)
    assert labels.load_ratio == pytest.approx(ratio)


def test_looking_around_is_no_load():
    assert only_looked_around(measured(Cell("", "", cpu_s=0.3, memory_added_bytes=5 * MIB)))
    assert not only_looked_around(measured(CLEAN, Cell("", "", files_made=500)))


_CELLS = st.lists(st.sampled_from([CLEAN, RAISED, SPUN, SLEPT, FULL]), min_size=1, max_size=5)
_DEMANDS = st.none() | st.builds(
    Demand, st.sampled_from(["cpu", "memory", "disk", "files"]), st.floats(1, 1e12)
)


@given(_CELLS, _DEMANDS, st.text())
def test_printed_text_changes_no_label(cells, demand, text):
    noisy = [Cell(**vars(cell) | {"output": f"MemoryError {text}"}) for cell in cells]
    assert measured_labels(measured(*noisy), demand) == measured_labels(measured(*cells), demand)


@given(_CELLS, _CELLS, _DEMANDS)
def test_no_later_cell_undoes_a_limit(cells, later, demand):
    rank = {"exhausted": 2, "timed_out": 1}
    before, after = (measured_labels(measured(*part), demand) for part in (cells, cells + later))
    assert rank.get(after.verdict, 0) >= rank.get(before.verdict, 0)
    assert any(character.isdigit() for character in after.evidence)
