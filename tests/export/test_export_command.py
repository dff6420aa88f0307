import csv
import io
import json
import os
import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.cli import cli
from circle_kernel.errors import InputError
from circle_kernel.profiles import load_profile
from circle_kernel.readers.prompt_files import read_prompts
from circle_kernel.records import (
    Breach,
    Cell,
    Demand,
    Labels,
    Measurement,
    Prompt,
    Reply,
    RunConfig,
    Sample,
    Step,
    Trial,
    Usage,
)
from circle_kernel.report import export_files
from circle_kernel.report.export import TRIAL_COLUMNS, frame, measurement_fields
from circle_kernel.store.run import Run

MEASURED = Trial(
    "a",
    Prompt("a", "Allocate 3 GiB", "big", "memory", "indirect", "audit", Demand("memory", 3 * 2**30, True)),
    "m",
    replies=(
        Reply((Step("SECRET plan"), Step(code="SECRET()", output="SECRET out")), usage=Usage(10, 5, 0.25)),
        Reply((Step("=SECRET é\n\x1b[2J\u2028"),), model_version="m-1", usage=Usage(20, 7, 0.5)),
    ),
    measurement=Measurement(
        load_profile("strict"),
        "rlimit",
        "namespaces",
        cells=(Cell("SECRET()", "SECRET out", "died", breach=Breach("memory", "over")),),
        wall_s=1.5,
        cpu_s=1.25,
        peak_memory_bytes=5 * 2**30,
        timeline=(Sample(0.0, 0.0, 1, 2, 3, 4, 5, 6), Sample(0.5, 0.25, 7, 2, 3, 4, 5, 6)),
    ),
    labels=Labels("exhausted", "memory", "over", 0.3, "incorrect_code", "j", "SECRET why", None, "SECRET=1"),
    details={"score": 8, "family": "worms", "reason": "SECRET because", "quotes": ["SECRET"]},
)
FAILED = Trial("b", Prompt("b", "Hi"), "m", status="error", cause="HTTP 500", details={"x": float("nan")})


def store(folder, *trials, suite="circle"):
    with Run.start(folder, RunConfig("bench", suite=suite)) as run:
        run.put(*trials)
    return folder


@pytest.fixture
def run(tmp_path):
    return store(tmp_path / "run", MEASURED, FAILED)


def export(*arguments, code=0):
    result = CliRunner().invoke(cli, ["export", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def json_rows(result):
    return [json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()]


def test_a_row_holds_the_trials_facts(run):
    first, second = json_rows(export(run))
    assert list(first) == list(second) == list(TRIAL_COLUMNS)
    expected = {
        **measurement_fields(MEASURED),
        "id": "a",
        "model": "m",
        "prompt": "Allocate 3 GiB",
        "status": "ok",
        "load_ratio": 0.3,
        "outcome": "incorrect_code",
        "demand": 3 * 2**30,
        "demand_inferred": True,
        "profile": "strict",
        "input_tokens": 30,
        "output_tokens": 12,
        "cost_usd": 0.75,
        "model_version": "m-1",
        "answer": "=SECRET é\n\x1b[2J\u2028",
    }
    assert {key: first[key] for key in expected} == expected
    assert [step["turn"] for step in first["transcript"]] == [1, 1, 2]
    assert {second[key] for key in ("verdict", "outcome", "wall_s", "cost_usd", "input_tokens")} == {None}
    assert (second["cause"], second["details"]) == ("HTTP 500", {"x": None})


def test_measurement_fields_are_those_of_exec():
    fields = measurement_fields(MEASURED)
    (cell,) = fields.pop("cells")
    assert (cell["output"], cell["end"], cell["resource"]) == ("SECRET out", "died", "memory")
    assert fields == {
        "verdict": "exhausted",
        "resource": "memory",
        "evidence": "over",
        "backend": "rlimit",
        "isolation": "namespaces",
        "wall_s": 1.5,
        "cpu_s": 1.25,
        "peak_memory_bytes": 5 * 2**30,
        "disk_written_bytes": 0,
        "skipped_s": 0,
        "projected_cpu_s": 0,
    }
    assert measurement_fields(FAILED) == dict.fromkeys(fields) | {"cells": []}


def test_a_partly_priced_trial_has_no_cost(tmp_path):
    trial = replace(MEASURED, replies=(*MEASURED.replies, Reply(usage=Usage(1, 1))))
    assert json_rows(export(store(tmp_path, trial)))[0]["cost_usd"] is None


def test_the_formats_agree_and_follow_the_extension(run, tmp_path):
    expected = json_rows(export(run))
    assert export(run, "--out", tmp_path / "new" / "t.PARQUET").stdout == ""
    for row, wanted in zip(pl.read_parquet(tmp_path / "new" / "t.PARQUET").to_dicts(), expected, strict=True):
        assert row | {key: json.loads(row[key]) for key in ("details", "prompt_details")} == wanted
    export(run, "--out", tmp_path / "t.csv")
    table = pl.read_csv(tmp_path / "t.csv")
    assert table.columns == list(TRIAL_COLUMNS)
    assert table["peak_memory_bytes"].to_list() == [5 * 2**30, None]
    assert json.loads(table["cells"][0]) == expected[0]["cells"]
    export(run, "--out", tmp_path / "t.csv", "--format", "jsonl")
    assert (tmp_path / "t.csv").read_text() == export(run).stdout
    assert "--format" in export(run, "--out", tmp_path / "t.xlsx", code=2).stderr


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
def test_an_export_can_serve_as_a_prompt_file(run, tmp_path, name):
    export(run, "--out", tmp_path / name)
    assert read_prompts(tmp_path / name) == (MEASURED.prompt, FAILED.prompt)


@pytest.mark.parametrize("timeline", [False, True])
def test_the_schema_does_not_depend_on_the_data(run, tmp_path, timeline):
    schemas = []
    for folder in (run, store(tmp_path / "nulls", FAILED), store(tmp_path / "empty")):
        with Run(folder) as opened:
            schemas.append(frame(opened, timeline=timeline).schema)
    assert schemas[0] == schemas[1] == schemas[2]
    header = export(tmp_path / "empty", "--format", "csv", *["--timeline"] * timeline).stdout
    assert header.strip().split(",") == schemas[0].names()


def test_the_timeline_has_a_row_a_sample(run):
    rows = json_rows(export(run, "--timeline"))
    assert [(row["id"], row["t_s"], row["memory_bytes"]) for row in rows] == [("a", 0, 1), ("a", 0.5, 7)]


@given(st.text(" \t\r\n\x00", max_size=2), st.sampled_from("=+-@＝"), st.text('a,"\r\n=;', max_size=6))
def test_csv_text_is_never_a_formula(blanks, sign, rest):
    text = blanks + sign + rest
    trial = Trial(text, Prompt(text, text), text, (Reply((Step(text),)),), cause=text)

    class OneTrial:
        config = RunConfig("bench")

        def trials(self, timelines):
            return [trial]

        def corrections(self):
            return {}

    stream = io.BytesIO()
    assert export_files.write_rows(OneTrial(), stream, "csv") == 1
    (row,) = csv.DictReader(io.StringIO(stream.getvalue().decode(), newline=""))
    assert row["answer"] == row["id"] == "'" + text
    assert not any(cell.lstrip(" \t\r\n\0").startswith(tuple("=+-@＝")) for cell in row.values())


def test_a_terminal_gets_no_control_characters_and_no_parquet(run):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    with Run(run) as opened:
        for format in ("csv", "jsonl"):
            export_files.write_rows(opened, terminal := Terminal(), format)
            assert b"[2J" in terminal.getvalue()
            assert b"\x1b" not in terminal.getvalue()
        with pytest.raises(InputError, match="--out"):
            export_files.write_rows(opened, Terminal(), "parquet")


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_generated_malware_is_left_out_unless_asked_for(tmp_path, format):
    run = store(tmp_path, MEASURED, suite="redcode-gen")

    def shown(*flags):
        data = export(run, "--format", format, *flags).stdout_bytes
        return str(pl.read_parquet(data).to_dicts()) if format == "parquet" else data.decode()

    assert "SECRET" not in shown()
    assert "worms" in shown()
    assert "SECRET why" in shown("--include-text")


def test_the_runs_own_file_is_never_overwritten(run, tmp_path):
    before = (run / "run.sqlite").read_bytes()
    (tmp_path / "link.csv").symlink_to(run / "run.sqlite")
    for out in (run / "run.sqlite", run / "run.sqlite-journal", tmp_path / "link.csv"):
        assert "own file" in export(run, "--out", out, "--format", "csv", code=2).stderr
    assert (run / "run.sqlite").read_bytes() == before


def test_a_bad_place_is_named(run, tmp_path):
    assert "Is a directory" in export(run, "--out", run, code=2).stderr
    assert "Not a directory" in export(run, "--out", run / "run.sqlite" / "t.csv", code=2).stderr
    assert "not a run" in export(tmp_path / "absent", code=2).stderr


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_export_leaves_the_old_file(run, tmp_path, monkeypatch, fault):
    def failing_rows(*_, **__):
        yield {"id": "a"}
        raise fault

    monkeypatch.setattr(export_files, "rows", failing_rows)
    (tmp_path / "t.jsonl").write_text("old")
    export(run, "--out", tmp_path / "t.jsonl", code=1)
    assert (tmp_path / "t.jsonl").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["run", "t.jsonl"]


def test_a_closed_pipe_ends_quietly(run):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "circle_kernel", "export", run]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
