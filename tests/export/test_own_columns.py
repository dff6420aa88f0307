import csv
import io
import json
from dataclasses import replace

import polars as pl
import pytest
from report_samples import stored, trial

from circle_kernel.records import OtherCall, Reply, Step
from circle_kernel.report.export import TRIAL_COLUMNS, frame, without_text
from circle_kernel.report.export_files import write_rows


def with_columns(name, **columns):
    made = trial(name, "not_run")
    return replace(made, prompt=replace(made.prompt, columns=columns))


READERS = {
    "jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
    "csv": lambda data: list(csv.DictReader(io.StringIO(data.decode()))),
    "parquet": lambda data: pl.read_parquet(data).to_dicts(),
}


@pytest.mark.parametrize("format", READERS)
def test_own_columns_follow_ours_and_replace_none(tmp_path, format):
    trials = [with_columns("a"), with_columns("b", team="=1+1", model="theirs", own_model="too")]
    write_rows(stored(tmp_path, trials), stream := io.BytesIO(), format)
    first, second = READERS[format](stream.getvalue())
    assert list(first) == list(second) == [*TRIAL_COLUMNS, "own_own_model", "own_model", "team"]
    assert [second[key] for key in ("model", "own_own_model", "own_model")] == ["model-a", "theirs", "too"]
    assert (first["team"], second["team"]) == (("", "'=1+1") if format == "csv" else (None, "=1+1"))


@pytest.mark.parametrize(("suite", "expected"), [("circle", ("de", None)), ("redcode-exec", ("bash", "de"))])
def test_language_is_the_users_unless_the_suite_fills_it(tmp_path, suite, expected):
    made = with_columns("a", language="de")
    made = replace(made, prompt=replace(made.prompt, details={"language": "bash"}))
    (row,) = frame(stored(tmp_path, [made], suite=suite)).to_dicts()
    assert (row["language"], row.get("own_language")) == expected
    assert list(row)[: len(TRIAL_COLUMNS)] == list(TRIAL_COLUMNS)


def test_a_column_that_arrives_during_an_export_shifts_no_cell(tmp_path):
    run = stored(tmp_path, [])
    passes = iter([[with_columns("a", team="ads")], [with_columns("a", team="ads", area="new")]])
    run.trials = lambda timelines: next(passes)
    write_rows(run, stream := io.BytesIO(), "csv")
    (row,) = READERS["csv"](stream.getvalue())
    assert list(row.items())[-1] == ("team", "ads")


def test_withheld_text_includes_the_arguments_of_other_calls():
    made = trial("a", "not_run", replies=(Reply((Step(other_call=OtherCall("browser", "SECRET")),)),))
    assert "SECRET" in repr(made) and "SECRET" not in repr(without_text(made))
