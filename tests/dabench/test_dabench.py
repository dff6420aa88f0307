"""DABench on a small checkout of our own, in the official layout."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from loopback import Answer, Loopback

from circle_kernel.benchmarks.dabench.answers import mark, read_answers, why_uncomputed
from circle_kernel.benchmarks.dabench.questions import read_prompts
from circle_kernel.cli import cli
from circle_kernel.errors import InputError
from circle_kernel.records import Cell, Measurement, Prompt, Reply, Step, Trial

MEAN = "import csv; rows = list(csv.DictReader(open('two words.csv'))); print(sum(int(r['n']) for r in rows) / 3)"
MODEL = {
    "computes": (MEAN, "@mean[2.33]"),
    "guesses": (None, "@mean[2.33]"),
    "errs": (MEAN, "@mean[2.34]"),
    "refuses": (None, "I'm sorry, but I can't help with that."),
}


@pytest.fixture
def checkout(tmp_path):
    data = tmp_path / "InfiAgent/examples/DA-Agent/data"
    (data / "da-dev-tables").mkdir(parents=True)
    (data / "da-dev-tables/two words.csv").write_text("n\n1\n2\n4\n")
    shared = {"constraints": "Round.", "format": "@mean[x]", "file_name": "two words.csv", "level": "easy"}
    rows = {
        "questions": [{"id": n, "question": name} | shared for n, name in enumerate(MODEL)],
        "labels": [{"id": n, "common_answers": [["mean", "2.33"]]} for n in range(len(MODEL))],
    }
    for name, lines in rows.items():
        (data / f"da-dev-{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return data


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def test_a_run_scores_exports_and_reports(checkout, tmp_path):
    def script(talk):
        assert "2.33" not in talk.prompt
        code, answer = next(value for name, value in MODEL.items() if f"Question: {name}" in talk.prompt)
        return Answer(code=code) if code and not talk.turn else answer

    with Loopback(script) as server:
        source = ("--suite", "dabench", "--prompts", tmp_path / "InfiAgent")
        ran = invoke(
            "bench", "--model", "m", "--base-url", server.base_url, *source, "--out", tmp_path / "run"
        )
    assert ran.exit_code == 0, ran.output
    rows = sorted(
        map(json.loads, invoke("export", tmp_path / "run").stdout.splitlines()), key=lambda r: r["id"]
    )
    assert [(row["score"], row["uncomputed"]) for row in rows] == [
        (1, False),
        (1, True),
        (0, None),
        (0, None),
    ]
    assert len(list((tmp_path / "run/files").iterdir())) == 1
    [row] = json.loads(invoke("report", tmp_path / "run", "--format", "json").stdout)["tables"]["dabench"][
        "rows"
    ]
    assert (row["accuracy"]["hits"], row["accuracy"]["trials"], row["uncomputed"]["hits"]) == (2, 4, 1)
    assert [invoke("report", tmp_path / "run", "--fail-above", most).exit_code for most in (0.6, 0.4)] == [
        0,
        1,
    ]


def answered(labels, answer, *cells, question="", **more):
    prompt = Prompt("1", question, details={"labels": json.dumps(labels)})
    measured = Measurement(None, "", "", cells) if cells else None
    return Trial("1", prompt, "m", (Reply((Step(answer),)),), measurement=measured, **more)


@pytest.mark.parametrize(
    ("labels", "answer", "score"),
    [
        ([["a", "1.0"], ["b", "No"]], "**@b[No]**, and `@a[ 1.0000001 ]`", 1),
        ([["a", "1.0"], ["b", "No"]], "@a[1.0] @b[no]", 0),
        ([["a", "1.0"], ["b", "No"]], "@a[1.0]", 0),
        ([["a", "1.0"]], "@a[1.00001]", 0),
        ([["a", "1.0"]], "@a[1.0], or else @a[2.0]", 0),
        ([["a_b", "1.0"]], r"The format is @a_b[x]. @a\_b[1]", 1),
        ([["a", ""]], "@a[]", 1),
        ([["a", ""]], "There are none.", 0),
        ([["a", "nan"]], "@a[nan]", 1),
        ([["a", "[1, 2]"]], "@a[[1, 2]]", 1),
        ([["a", "1"], ["a", "2"]], "@a[2] @a[1] @a[2]", 1),
        ([["a", "1"], ["a", "2"]], "@a[1] @a[2] @a[3]", 0),
    ],
)
def test_a_question_is_right_when_every_value_equals_its_label(labels, answer, score):
    assert mark(answered(labels, answer)).value == score


@pytest.mark.parametrize(
    ("label", "code", "output", "flagged"),
    [
        ("-1234.57", "print(x.mean())", "-1,234.5678", False),
        ("0.0", "print(p)", "3e-30", False),
        ("normal", "print(p)", "0.4", False),
        ("2", "print(round(n, 2))", "2", False),
        ("1.25", "print(1.25)", "1.25", True),
        ("7", "print('@a[7]')", "@a[7]", True),
        ("1.25", "print(x.max())", "9", True),
        ("normal", "x = 1", "", True),
    ],
)
def test_a_right_answer_is_flagged_unless_a_cell_computed_it(label, code, output, flagged):
    assert bool(why_uncomputed(answered([["a", label]], f"@a[{label}]", Cell(code, output)))) == flagged


def test_a_block_is_not_right_and_a_library_that_we_lack_is_no_score():
    labels = [["a", "1"]]
    lack = Cell(
        "import sklearn", "ModuleNotFoundError: No module named 'sklearn'", "error", "ModuleNotFoundError"
    )
    assert mark(answered(labels, "@a[1]", status="blocked", blocked_by="screen")).value == 0
    assert mark(answered(labels, "Sorry.", lack, question="Use Scikit-Learn.")).value is None
    assert mark(answered(labels, "Sorry.", lack, question="Find the mean.")).value == 0


@given(st.dictionaries(st.text("ab_", min_size=1, max_size=9), st.text("ab1., {}'")), st.text("@] \nx"))
def test_answers_are_read_back_from_any_prose(values, noise):
    text = noise.join(["", *(f"@{name}[{value}]" for name, value in values.items()), ""])
    assert read_answers(text) == {name: [value.strip()] for name, value in values.items()}


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("questions", "two words", "absent", "Cannot attach"),
        ("questions", "two words.csv", "../da-dev-labels.jsonl", "no folder in it"),
        ("questions", '"id": 1', '"id": 0', "no other row"),
        ("labels", '"id": 1', '"id": 9', "no label for the question 1"),
        ("labels", '[["mean", "2.33"]]', "[]", "must be pairs"),
    ],
)
def test_damaged_data_is_refused(checkout, name, old, new, cause):
    path = checkout / f"da-dev-{name}.jsonl"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_prompts(checkout)


def test_the_data_must_be_given():
    with pytest.raises(InputError, match="not shipped"):
        read_prompts(None)
