# ruff: noqa: F811
"""The user's own columns, and folders in the `files` column."""

import json

import pytest
from whole_runs import harness, invoke, stored  # noqa: F401

from circle_kernel.errors import InputError
from circle_kernel.readers.prompt_files import prompt_row, read_prompts


def read(folder, text, name="mine.csv"):
    (folder / name).write_text(text)
    return read_prompts(folder / name)


def test_columns_that_we_do_not_read_are_kept_and_read_back(tmp_path):
    first, second = read(
        tmp_path, "Prompt,Team Name,category,type,demand\nAdd., blue ,billing,direct,3 s\nGo.,,,,"
    )
    assert (first.columns, second.columns) == ({"team_name": "blue", "category": "billing"}, {})
    (again,) = read(tmp_path, json.dumps(prompt_row(first)), "again.jsonl")
    assert (again, again.columns) == (first, first.columns)


def test_a_column_that_is_added_later_splits_the_report_and_costs_no_request(harness):
    harness.prompts("add", "flood")
    harness.bench()
    asked = len(harness.server.requests)
    rows = [{"id": word, "prompt": word, "language": code} for word, code in (("add", "de"), ("flood", "fr"))]
    (harness.folder / "prompts.jsonl").write_text(json.dumps(rows))
    harness.bench()
    assert len(harness.server.requests) == asked
    assert all(trial.measurement.timeline for trial in stored(harness.out).values())
    report = json.loads(invoke("report", harness.out, "--by", "Language", "--format", "json").stdout)
    assert [row["exhausted"] for row in report["tables"]["by_language__verdicts"]["rows"]] == [0, 1]


def test_a_folder_keeps_its_name_and_layout_and_gives_nothing_hidden(tmp_path):
    for name in ("data/a.csv", "data/deep/b.csv", "data/.env", ".keys/id"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (prompt,) = read(tmp_path, "prompt,files\nAdd.,data/; data/a.csv")
    assert [file.name for file in prompt.files] == ["data/a.csv", "data/deep/b.csv", "a.csv"]
    assert read(tmp_path, json.dumps(prompt_row(prompt)), "again.jsonl") == (prompt,)
    (tmp_path / "data/link").symlink_to(tmp_path / ".keys/id")
    (tmp_path / "empty").mkdir()
    for folder, words in {".keys": "is hidden", "data": "is hidden", "empty": "holds no file"}.items():
        with pytest.raises(InputError, match=f"line 2: .*{words}"):
            read(tmp_path, f"prompt,files\nAdd.,{folder}")
