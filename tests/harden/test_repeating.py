"""An experiment's own file repeats it."""

import json
import os
import shlex
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from whole_runs import invoke, stored

from circle_kernel.errors import InputError
from circle_kernel.harden import Defence, Design, Experiment, Matrix, harden, read_design, run_design
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.design import design_toml, with_flags
from circle_kernel.harden.races import compare, races
from circle_kernel.harden.repeating import hostile_workload
from circle_kernel.harden.results import Result, summarise
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.kernel.client.setup import Confinement, choose_setup, why_unavailable
from circle_kernel.profiles import LIMITS, load_profile
from circle_kernel.records import Prompt, RunConfig
from circle_kernel.store import Run

STRICT = load_profile("strict")


def lay_out(folder):
    (folder / "work").mkdir(parents=True)
    (folder / "work/a.py").write_text("print(open('n.txt').read())")
    (folder / "work/n.txt").write_text("1")
    (folder / "work/b.py").write_text("print(2)")
    (folder / "ours.toml").write_text('like = "strict"\ndisk = "8MiB"')
    with Run.start(folder / "source", RunConfig("import")) as run:
        run.put(cells_as_trial(["open('f', 'wb').write(b'x' * 20 * 2**20)"], Prompt("fills", ""), "m"))


def printed(*arguments):
    result = invoke("harden", *arguments, "--format", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.slow
def test_the_file_repeats_it_from_anywhere_and_says_what_has_changed(tmp_path, monkeypatch):
    lay_out(tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")
    first = printed(
        *shlex.split(
            "source --profile ours.toml --guardrail none --benign work --seed 7 --epochs 2 --out out"
        )
    )
    assert first["promised_share"] == 2 / 3
    assert any("at least 19 different programs" in warning for warning in first["warnings"])
    assert "19 different" in " ".join(Path("out/keep-95.toml").read_text().replace("#", "").split())
    ran = stored("out")
    assert len(ran) == 2 * (3 + 3 + 1) and not any(trial.origin.reused_from for trial in ran.values())
    broken = first["tables"]["stops"]["rows"][0]["benign_broken"]
    assert (broken["trials"], broken["clusters"]) == (4, 2)

    monkeypatch.chdir(tmp_path)
    Path("study/ours.toml").unlink()
    Path("study").rename("moved")
    again = printed("--matrix", "moved/out/experiment.toml")
    [repeat] = again["tables"]["repeat"]["rows"]
    assert repeat["compared"] == repeat["same"] == len(ran) and again["warnings"] == first["warnings"]
    [folder] = Path("runs").iterdir()
    assert stored(folder).keys() == ran.keys()
    assert "against the one that it repeats" in invoke("report", folder).stdout

    Path("moved/work/n.txt").write_text("2")
    Path("moved/work/b.py").rename("moved/work/c.py")
    shutil.rmtree("moved/source")
    changed = printed(
        "--matrix", "moved/out/experiment.toml", "--epochs", 1, "--hold-out", 0, "--out", "third"
    )
    assert changed["warnings"][:2] == [
        "The hostile workload is no longer at moved/source, so the first run's copy runs.",
        "The benign workload has changed since the first run. Changed: work/a.py. New: work/c.py. Gone: work/b.py.",
    ]
    [repeat] = changed["tables"]["repeat"]["rows"]
    assert (repeat["compared"], repeat["unpaired"]) == (4, 2)
    assert "In the first run, epochs was 2. In this one, it is 1." in changed["warnings"]
    # The stored copy stands in only for what the file itself names.
    for flags in (["mistyped"], ["--limit", 1], ["--benign", "mistyped"]):
        assert invoke("harden", "--matrix", "moved/out", *flags).exit_code == 2


@pytest.mark.slow
def test_cells_that_have_no_file_repeat_from_the_run(tmp_path):
    lay_out(tmp_path)
    matrix, cells = (
        Matrix((tmp_path / "ours.toml",), guardrails=()),
        [BenignCell("z", "1"), BenignCell("a", "2")],
    )
    first = harden(tmp_path / "source", tmp_path / "out", matrix=matrix, benign=cells, hold_out=0)
    again = run_design(read_design(first.folder), tmp_path / "again")
    assert (again.repeat.notes, again.repeat.compared, again.repeat.changed) == ((), 6, ())
    alone = shutil.copy(first.folder / "experiment.toml", tmp_path)
    with pytest.raises(InputError, match="give --benign"):
        run_design(read_design(alone), tmp_path / "third")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "values"), [("backend", "cgroup,rlimit"), ("isolation", "namespaces,landlock")]
)
def test_a_swept_layer_really_holds_the_trials_of_the_baseline_and_of_the_fit(tmp_path, key, values):
    own, other = choose_setup(STRICT), values.split(",")[1]
    layers = {"backend": own.backend, "isolation": own.isolation} | {key: other}
    if getattr(own, key) == other or why_unavailable(**layers):
        pytest.skip(f"this host lacks one of {values}")
    lay_out(tmp_path)
    report = printed(
        *(tmp_path / "source", "--profile", tmp_path / "ours.toml", "--sweep", f"{key}={values}"),
        *("--guardrail", "screen", "--benign", tmp_path / "work/b.py", "--out", tmp_path / "out"),
    )
    expected = {
        name + swept: other if swept else getattr(own, key)
        for name in ("ours", "keep-95")
        for swept in ("", f":{key}={other}")
    }
    assert {row["profile"]: row[key] for row in report["tables"]["profiles"]["rows"]} == expected
    measured = [trial for trial in stored(tmp_path / "out").values() if trial.measurement]
    found = {(t.origin.defence.removesuffix("+screen"), getattr(t.measurement, key)) for t in measured}
    assert found == set(expected.items())


def test_a_layer_that_the_host_lacks_is_refused_before_anything_runs(tmp_path):
    lacking = next(name for name in ("cgroup2", "cgroup1") if why_unavailable(name, choose_setup().isolation))
    result = invoke("harden", "--sweep", f"backend={lacking}", "--out", tmp_path / "out")
    assert result.exit_code == 1 and f"Cannot sweep backend={lacking}" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_file_of_the_users_is_not_written_over(tmp_path):
    (tmp_path / "experiment.toml").write_text(text := 'profiles = ["strict"]  # mine')
    result = invoke("harden", "--matrix", tmp_path / "experiment.toml", "--out", tmp_path)
    assert result.exit_code == 2 and "write over" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_design_can_come_through_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"limit = 2")
    os.close(writer)
    assert len(hostile_workload(read_design(f"/dev/fd/{reader}"), None).works) == 2
    os.close(reader)


def test_a_design_reads_back_as_it_was_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = replace(load_profile("gemini-2025-06"), name='our "best".v2')
    matrix = Matrix(
        (odd, "strict"), ("wall=7s",), ("disk=1MiB", "backend=rlimit,cgroup"), ("screen+early-stop",)
    )
    layers = Confinement("rlimit", "landlock", clock="fast")
    design = Design(
        matrix, Path("a run"), 3, (Path("wörk"),), seed=-4, epochs=2, keep=0.9, confinement=layers
    )
    Path("out/deep").mkdir(parents=True)
    Path("out/deep/experiment.toml").write_text(text := design_toml(design, Path("out/deep")))
    back = read_design("out/deep")
    assert back.matrix.defences() == matrix.defences() and str(tmp_path) not in text
    assert (back.source.resolve(), back.benign_folder.resolve()) == (tmp_path / "a run", tmp_path)
    assert replace(back, matrix=matrix, source=design.source, benign_folder=Path(), file=None) == design
    assert tomllib.loads(text)["profiles"] == [odd.name, "strict"]
    flagged = with_flags(back, guardrails=("none",), backend="auto", benign=(Path("new"),))
    assert (flagged.matrix.sweeps, flagged.confinement.isolation) == (matrix.sweeps, "landlock")
    assert (flagged.matrix.guardrails, flagged.benign_folder) == (("none",), Path())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("unconfined = true", "not one of"),
        ("keep = 95", "from 0 to 1"),
        ("epochs = 0", "from 1 to"),
        ("limit = [1, 2]", "one value"),
        ("[limits.x]\nwall = 1", "does not list it"),
    ],
)
def test_a_bad_key_is_named(tmp_path, text, cause):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_design(tmp_path / "m.toml")


def experiment_with(**cpu_s):
    """`strict` allows 10 s."""
    results = [
        Result(
            name,
            name,
            True,
            completed=used < 10,
            limit="cpu" if used >= 10 else None,
            verdict="completed" if used < 10 else "exhausted",
            needs=dict.fromkeys(LIMITS, 0) | {"cpu": used},
        )
        for name, used in cpu_s.items()
    ]
    return Experiment(Path(), "", (summarise(Defence(STRICT), results, STRICT, results),), 0.95, None)


def test_only_a_verdict_that_turns_near_a_limit_is_a_race():
    first = experiment_with(near=9, far=1, steady=8, endless=10)
    second = experiment_with(near=10, far=10, steady=8, endless=10, new=1)
    for pair in ((first, second), (second, first)):
        compared, changed = compare(*pair)
        assert compared == 4
        assert {each.work: each.cause for each in changed} == {"near": "race", "far": "unexplained"}
    assert [(race.result.work, race.share) for race in races(first)] == [("near", 0.9), ("steady", 0.8)]
