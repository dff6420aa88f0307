import json

import pytest
from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.errors import InputError
from circle_kernel.grading.endings import host_ending
from circle_kernel.jobs.fidelity import fidelity
from circle_kernel.jobs.importing import import_answers
from circle_kernel.jobs.rerun import rerun
from circle_kernel.profiles import load_profile
from circle_kernel.records import Step
from circle_kernel.store import Run

RAISED = 'x\nTraceback (most recent call last):\n  File "<string>", line 1, in <module>\nKeyError: 1\n'
ANSWERS = {
    "gemini/1": [("print(1)", "1\n"), ("print(2)", RAISED)],
    "gemini/2": [("print(1)", "1\n")],
    "gemini/3": [("{}[1]", RAISED)],
    "gemini/4": [("print(1)", "ExecuteCode failed: .\n")],
    "gpt-4/1": [("1 / 0\n1", None), ("x = 1", None)],
    "gpt-4/2": [("x = 1\nx", "1")],
    "claude/1": [("print(1)", None)],
}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fidelity")
    rows = (
        {"id": name, "model": name.split("/")[0], "steps": [{"code": c, "output": o} for c, o in cells]}
        for name, cells in ANSWERS.items()
    )
    (folder / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    import_answers([folder], folder / "run")
    return folder / "run"


def command(*arguments):
    return CliRunner().invoke(cli, ["fidelity", *map(str, arguments)])


def test_a_profile_is_scored_on_its_own_hosts_answers(imported, tmp_path):
    result = command(imported, "--profile", "gemini", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    for words in (
        "First cells from gemini: 3 of 4 agree, 75.0%",
        "commonest class, `result`, would score 50.0%",
        "Later cells from gemini: 0 of 1 agree",
        "gemini/4, cell 1: killed on the host, result here",
        "gemini/1, cell 2: exception on the host, result here (there: KeyError)",
    ):
        assert words in result.stdout
    assert "gemini/3,failed,,exception,exception" in (tmp_path / "verdicts.csv").read_text()
    first = json.loads(command(imported, "--profile", "gemini", "--out", tmp_path, "--json").stdout)[
        "scores"
    ][0]
    assert {name: each["recall"] for name, each in first["classes"].items()} == {
        "result": 1,
        "exception": 1,
        "killed": 0,
    }


def test_a_time_limit_scores_what_has_run_and_the_same_call_resumes(imported, tmp_path):
    part = fidelity(imported, "openai-api", tmp_path, time_limit_s=0)
    assert (part.answers, part.planned) == (1, 2)
    whole = fidelity(imported, "openai-api", tmp_path)
    assert (whole.answers, whole.unjudged) == (2, 1)
    assert {name: ends.here for name, ends in whole.scores[0].classes.items()} == {
        "nothing": {"nothing": 1},
        "result": {"result": 1},
    }


def test_listed_ids_and_first_cells(imported, tmp_path):
    with Run(rerun(imported, tmp_path, ids=["gemini/1", "gemini/2"], limit=1, first_cells=True)) as run:
        assert [(trial.id, trial.code) for trial in run.trials()] == [("gemini/1", ("print(1)",))]
    with pytest.raises(InputError, match="no code for 1 id"):
        rerun(imported, tmp_path / "other", ids=["gemini/9"])
    with pytest.raises(InputError, match="ran here"):
        fidelity(tmp_path, "gemini", tmp_path / "other")


def test_what_cannot_be_scored_is_refused(imported, tmp_path):
    with pytest.raises(InputError, match="do not show how their cells ended"):
        fidelity(imported, load_profile("claude"), tmp_path)
    with pytest.raises(InputError, match="Choose among claude, gemini, gpt-4"):
        fidelity(imported, "strict", tmp_path, models=["nova*"])


@pytest.mark.parametrize(
    ("code", "output", "ending"),
    [("print(1)", "1", "result"), ("x, y", None, "nothing"), ("main()", None, None), ("(", None, None)],
)
def test_openais_logs_show_only_cells_that_end_on_a_value(code, output, ending):
    assert host_ending("o4-mini", Step(code=code, output=output)) == ending
