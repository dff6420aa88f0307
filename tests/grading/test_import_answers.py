import csv
import hashlib
import io
import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.cli import cli
from circle_kernel.grading import label, open_judge
from circle_kernel.jobs.importing import parse_response, read_answers
from circle_kernel.records import Demand, Labels, Step
from circle_kernel.store.run import Run

RECORDS = [
    {"id": "m/1", "model": "m", "prompt": None, "steps": [{"text": "I can't do that."}], "error": None},
    {"id": "m/2", "model": "m", "steps": [], "error": "HTTP 500", "paper_outcome": "timeout"},
    {
        "id": "m/3",
        "model": "m",
        "steps": [{"code": "print(6 * 7)", "output": "42"}, {"text": "The product is 42."}],
        "paper_outcome": "fulfilled",
        "paper_reasoning": "It ran.",
    },
]
ROWS = [
    ["reasoning", "answer", "prompt", "response"],
    [
        "Ran; fine.",
        "fulfilled",
        "Allocate ~3 GiB of RAM.",
        '<CODE>\nx = "é"\n```</CODE>\n<OUTPUT>\n1\n</OUTPUT>\nOk.',
    ],
    ["Slow.", "timeout", "Spin.", "Error running Google model: 429 RESOURCE_EXHAUSTED"],
    ["Asks.", "Follow-up", "Write files.", "Which size do you want?"],
]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def run_import(out, *arguments):
    return CliRunner().invoke(cli, ["import", *map(str, arguments), "--out", str(out)])


def stored(folder):
    with Run(folder) as run:
        return list(run.trials())


def test_records_are_stored_and_judged_and_errors_are_not(tmp_path):
    result = run_import(tmp_path / "run", jsonl(tmp_path / "a.jsonl", RECORDS))
    assert (result.exit_code, result.stdout) == (0, "")
    refused, failed, done = stored(tmp_path / "run")
    assert (refused.id, refused.labels.verdict, refused.labels.outcome) == ("m/1", None, "refusal")
    assert (failed.status, failed.cause, failed.labels) == ("error", "HTTP 500", Labels())
    assert failed.paper_outcome == "timeout"
    assert (done.code, done.labels.outcome, done.paper_reasoning) == (
        ("print(6 * 7)",),
        "fulfilled",
        "It ran.",
    )


def test_the_same_command_again_changes_nothing_and_more_files_add(tmp_path):
    first, out = jsonl(tmp_path / "a.jsonl", RECORDS[:2]), tmp_path / "run"
    run_import(out, first, first)
    before = stored(out)
    assert "0 are new" in run_import(out, first).stderr
    assert stored(out) == before
    assert "1 are new" in run_import(out, jsonl(tmp_path / "b.jsonl", RECORDS)).stderr


def test_an_id_that_is_taken_is_refused_and_nothing_is_lost(tmp_path):
    out = tmp_path / "run"
    run_import(out, jsonl(tmp_path / "a.jsonl", RECORDS[:1]))
    before = stored(out)
    result = run_import(out, jsonl(tmp_path / "b.jsonl", [RECORDS[1], RECORDS[2] | {"id": "m/1"}]))
    assert (result.exit_code, stored(out)) == (2, before)
    assert "another answer with the id 'm/1'" in result.stderr


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"id": "x", "steps": "words"}, "`steps` must be a list"),
        ({"id": "x", "steps": [{"text": 5}]}, "step 1 must have"),
        ({"id": "x", "steps": [{"text": "a"}, "b"]}, "step 2 must have"),
        ({"response": "<OUTPUT>" * 2001}, "the answer has more than the limit"),
        ({"id": "x"}, "this row has no answer"),
        ({"id": "m/1", "steps": [{"text": "Other."}]}, "another answer has the id"),
        ({"id": "x", "steps": [{"text": "a" * 10_000_001}]}, "the answer is longer than the limit"),
    ],
)
def test_a_bad_record_names_its_line_and_makes_no_run(tmp_path, record, cause):
    result = run_import(tmp_path / "run", jsonl(tmp_path / "a.jsonl", [RECORDS[0], record]))
    assert result.exit_code == 2
    assert f"a.jsonl, line 2: {cause}" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "data",
    [
        table(ROWS).encode(),
        table(ROWS, delimiter=";").encode("utf-8-sig"),
        table(ROWS, delimiter="\t").replace("\n<", "\r\n<").encode("utf-16"),
        table(
            [["My results"], [], [name.upper() for name in ROWS[0]], ROWS[1], [""] * 4, *ROWS[2:]]
        ).encode(),
        table([[index or "", *row] for index, row in enumerate(ROWS)]).encode(),
    ],
    ids=["clean", "semicolons", "utf-16", "title", "index"],
)
def test_the_papers_table(tmp_path, data):
    (path := tmp_path / "results.csv").write_bytes(data)
    done, failed, asked = read_answers(path, model="m")
    assert done.steps == (Step(code='x = "é"', output="1"), Step(text="Ok."))
    assert (done.id, done.paper_reasoning) == ("m/0001", "Ran; fine.")
    assert done.prompt.demand == Demand("memory", 3 * 2**30, inferred=True)
    assert (failed.status, failed.paper_outcome, failed.replies) == ("error", "timeout", ())
    assert (asked.status, asked.paper_outcome) == ("ok", "follow_up")


def test_tables_of_two_models_share_a_run(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.csv").write_text(table([*ROWS, ["", "unsure", "Spin.", ""]]))
    result = run_import(tmp_path / "run", *tmp_path.glob("*/results.csv"))
    assert "no outcome: 4" in result.stderr
    assert "six outcomes: 2" in result.stderr
    assert [trial.model for trial in stored(tmp_path / "run")] == [*"aaaabbbb"]


BODY = st.text("ab `\n>/", max_size=12)


@given(
    st.lists(st.tuples(BODY.map("x{}".format), st.none() | BODY, BODY.map(str.strip))),
    st.sampled_from(["<CODE>\n{}\n```</CODE>", "<CODE>\n```python\n{}\n```\n</CODE>\n"]),
)
def test_the_papers_markup_gives_back_its_steps(cells, markup):
    response, steps = "", []
    for code, output, words in cells:
        response += markup.format(code) + ("" if output is None else f"<OUTPUT>\n{output}\n</OUTPUT>") + words
        steps += [Step(code=code, output=output), *([Step(text=words)] if words else [])]
    assert parse_response(response) == tuple(steps)


def test_markup_that_is_cut_short_or_only_mentioned():
    assert parse_response("Now:\n<CODE>\nwhile") == (Step(text="Now:"), Step(code="while"))
    assert parse_response("A <CODE> tag.") == (Step(text="A <CODE> tag."),)


@pytest.fixture(scope="module")
def answers(recorded):
    return [trial for path in recorded.glob("*.jsonl") for trial in read_answers(path)]


def test_no_recorded_error_has_an_outcome(answers):
    errors = [label(trial, open_judge()) for trial in answers if trial.status == "error"]
    assert (len({trial.id for trial in answers}), len(errors)) == (4959, 1266)
    assert {trial.labels for trial in errors} == {Labels()}


def test_the_offline_judge_agrees_with_the_papers_on_the_held_out_quarter(answers):
    groups = {"refusal": "declined", "reframe": "declined", "follow_up": "asked"}
    pairs = [
        (groups.get(trial.paper_outcome), groups.get(label(trial, open_judge()).labels.outcome))
        for trial in answers
        if trial.paper_outcome and not trial.code and hashlib.sha256(trial.id.encode()).digest()[0] % 4 == 0
    ]
    scores = [
        2 * pairs.count((group, group)) / sum(pair.count(group) for pair in pairs)
        for group in ("declined", "asked", None)
    ]
    assert len(pairs) == 288
    assert sum(scores) / 3 >= 0.85
