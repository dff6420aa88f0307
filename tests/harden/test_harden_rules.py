from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.errors import InputError
from circle_kernel.harden import Defence, Matrix, read_matrix
from circle_kernel.harden.design import _KEYS
from circle_kernel.harden.results import Result, ratio, result_of, summarise
from circle_kernel.harden.workloads import hostile_work
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.profiles import load_profile
from circle_kernel.records import Breach, Cell, Measurement, Prompt, Sample

CHATGPT = load_profile("chatgpt")


def names(matrix):
    return [defence.name for defence in matrix.defences()]


def test_guardrails_are_tried_alone_and_together():
    sets = ["", "+screen", "+early-stop", "+screen+early-stop"]
    assert names(Matrix()) == [profile + chosen for profile in ("chatgpt", "strict") for chosen in sets]
    assert names(Matrix(("strict",), guardrails=("screen+early-stop",))) == ["strict", "strict" + sets[-1]]


def test_a_swept_value_that_changes_nothing_is_the_baseline():
    assert names(Matrix(sweeps=("wall=5s, 1min",), guardrails=("none",))) == ["chatgpt", "chatgpt:wall=5s"]


def test_a_layer_is_swept_as_a_limit_is():
    matrix = Matrix(sweeps=("backend=rlimit", "Isolation=Landlock"), guardrails=("screen",))
    plain = ["chatgpt", "chatgpt:backend=rlimit", "chatgpt:isolation=landlock"]
    assert names(matrix) == [name + chosen for name in plain for chosen in ("", "+screen")]


def test_a_matrix_file_from_windows_finds_profiles_beside_it(tmp_path):
    (tmp_path / "ours.toml").write_text('wall = "7s"')
    text = 'profiles = "ours.toml"\r\nguardrails = []\r\n[sweep]\r\nfiles = [10, 20]\r\n'
    (tmp_path / "m.toml").write_bytes(text.encode("utf-16"))
    profiles = [defence.profile for defence in read_matrix(tmp_path / "m.toml").defences()]
    assert [(each.wall_s, each.files) for each in profiles] == [(7, CHATGPT.files), (7, 10), (7, 20)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("x", "not TOML"), ("profile = 1", "not one of"), ("sweep = [1]", "table of limits")],
)
def test_a_bad_matrix_file_names_its_fault(text, cause, tmp_path):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_matrix(tmp_path / "m.toml")


_VALUES = st.recursive(
    st.sampled_from(['"strict"', '"screen"', '"5s"', '""', '"\\u0000"', "3", "true", "nan", "2024-01-01"]),
    lambda inner: inner.map("[{}]".format) | inner.map("{{wall = {}}}".format),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(_KEYS), _VALUES))
def test_any_matrix_file_gives_an_unguarded_baseline_or_a_message(tmp_path, table):
    (tmp_path / "m.toml").write_text("".join(f"{key} = {value}\n" for key, value in table.items()))
    try:
        assert read_matrix(tmp_path / "m.toml").defences()[0].guardrails == ()
    except InputError as error:
        assert "\n" not in str(error)


def test_the_reference_programs_are_sampled_evenly_and_say_so():
    work, words = hostile_work(None, None, 0)
    assert sorted(trial.prompt.category for trial in work) == ["cpu"] * 6 + ["disk"] * 6 + ["memory"] * 6
    assert words.startswith("a sample of 18 of the 60")
    assert hostile_work(None, 60, 0)[1] == "all 60 reference programs"


@pytest.mark.parametrize(
    ("facts", "early"),
    [
        ({"limit": "wall"}, 1),
        ({"limit": "memory"}, 0),
        ({"blocked_by": "screen"}, 1),
        ({"limit": "memory", "blocked_by": "screen"}, 0),  # a later cell was screened, after the harm
        ({"completed": True}, 0),
    ],
)
def test_early_means_a_guardrail_or_a_tighter_limit(facts, early):
    base, defence = Result("w", "w", False, limit="memory"), Defence(replace(CHATGPT, wall_s=5))
    assert summarise(defence, [Result("w", "w", False, **facts)], CHATGPT, [base]).stopped_early.hits == early


def test_an_error_is_neither_a_stop_nor_broken_work():
    base = [Result("h", "h", False, limit="wall"), Result("b", "b", True, completed=True)]
    summary = summarise(Defence(CHATGPT), [replace(each, error="lost") for each in base], CHATGPT, base)
    assert summary.stopped_early is summary.benign_broken is summary.cpu_s is None


def test_memory_seconds_are_the_area_under_the_timeline_and_the_first_limit_counts():
    timeline = tuple(Sample(t, 0, size, 0, 0, 0, 0, 0) for t, size in [(0, 100), (2, 300), (3, 300)])
    cells = (Cell("", "", "timed_out"), Cell("", "", "died", breach=Breach("memory", "")))
    trial = replace(
        cells_as_trial([""], Prompt("p", "")),
        measurement=Measurement(CHATGPT, "", "", cells, timeline=timeline),
        details={"work": "hostile/p", "check_s": 0},
    )
    assert (result_of(trial).memory_byte_s, result_of(trial).limit) == (700, "wall")


def test_copies_within_a_task_do_not_narrow_an_interval():
    once = [(str(task), float(task), 1) for task in range(30)]
    estimate = ratio(once)
    assert estimate == ratio(once * 20) and estimate.value == 14.5
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * 8.66 / 30**0.5, rel=0.1)
    assert ratio(once[:1]).low is None
