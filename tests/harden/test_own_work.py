"""An operator's scripts and notebooks, with their data."""

import json

import nbformat
import numpy as np
import pytest
from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.errors import InputError
from circle_kernel.harden.knees import curves
from circle_kernel.harden.own_work import read_benign
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.profiles import LIMITS, load_profile
from circle_kernel.records import Cell, Measurement, Prompt, RunConfig, Sample
from circle_kernel.store import Run
from circle_kernel.units import MIB


def notebook(*cells):
    return nbformat.writes(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))))


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.slow
def test_notebooks_are_fitted_whole_and_work_that_fails_by_itself_is_set_aside(tmp_path):
    lay_out(
        tmp_path,
        {
            "data/big.csv": "1\n" * MIB,
            "work/helper.py": "N = int(open('n.txt').read())",
            "work/n.txt": "40",
            "work/grows.ipynb": notebook("from helper import N", *[f"{v} = b'x' * N * 2**20" for v in "abc"]),
            "work/sums.py": "assert __file__.endswith('sums.py'); print(len(open('../data/big.csv').read()))",
            "work/broken.ipynb": notebook("open('absent.csv')", "x = 1"),
        },
    )
    with Run.start(tmp_path / "source", RunConfig("import")) as run:
        run.put(cells_as_trial(["1"], Prompt("idle", "idle"), "m"))
    command = f"harden {tmp_path}/source --profile strict --sweep disk=1MiB --guardrail none --format json"
    result = CliRunner().invoke(cli, f"{command} --benign {tmp_path}/work --out {tmp_path}/out")
    assert result.exit_code == 0, result.output
    tables = {key: table["rows"] for key, table in json.loads(result.stdout)["tables"].items()}
    [aside], [broken], [judged] = tables["set_aside"], tables["broken"], tables["held_out"]
    assert aside["program"].endswith("broken.ipynb") and "'absent.csv' (cell 1 of 2)" in aside["error"]
    assert broken["cells"].endswith("sums.py") and "do not fit the quota" in broken["cause"]
    assert (judged["fitted_to"], judged["kept"]["trials"]) == (1, 1)
    fitted = load_profile(tmp_path / "out/keep-95.toml")
    assert fitted.memory_bytes > 120 * MIB and fitted.disk_bytes > 2 * MIB
    assert (tmp_path / "out/limits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("pd.read_csv('./a.csv')", "a.csv"),
        ("pd.read_csv('/mnt/data/a.csv')", "a.csv"),
        ("!head a.csv", "a.csv"),
        ("open(os.path.join('raw', name))", "raw/2020.txt raw/2021.txt"),
        ("open('raw/2020.txt')", "raw/2020.txt"),
        ("open(f'raw/{year}.txt')", "raw/2020.txt raw/2021.txt"),
        ("glob.glob('*.csv')", "a.csv"),
        ("import numpy, tools.io as io", "secret.json tools/io.py"),
        ("os.listdir()", "a.csv raw/2020.txt raw/2021.txt secret.json tools/io.py"),
        ("print('.env', '/', '', 'files')", ""),
    ],
)
def test_a_program_gets_the_files_that_it_names(tmp_path, code, names):
    data = (
        "a.csv",
        "raw/2020.txt",
        "raw/2021.txt",
        "secret.json",
        ".env",
        "run/run.sqlite",
        "run/files/a.csv",
    )
    lay_out(tmp_path, dict.fromkeys(data, "") | {"tools/io.py": "open('secret.json')", "job.py": code})
    [program] = read_benign([tmp_path])
    assert [file.name for file in program.files] == names.split()


@pytest.mark.parametrize(
    "code", ["open('../data/a.csv'); glob('*.txt')", "Path.cwd().parent / 'data' / 'a.csv'"]
)
def test_a_program_gets_only_what_it_names_from_the_folder_above(tmp_path, code):
    lay_out(tmp_path, {"data/a.csv": "", "private.txt": "", "work/job.py": code})
    [program] = read_benign([tmp_path / "work/job.py"])
    assert [file.name for file in program.files] == ["data/a.csv"]


def test_a_name_that_is_not_utf_8_can_be_stored(tmp_path):
    [program] = read_benign([lay_out(tmp_path, {"b\udcff.py": "1"})])
    assert program.name.endswith("b\ufffd.py")


def test_a_gallery_stands_for_the_programs_in_its_folders(tmp_path):
    lay_out(tmp_path, {"a/one.py": "1", "b/two.ipynb": notebook("1", " ", "2"), "b/__init__.py": ""})
    assert [(each.code, each.later_cells) for each in read_benign([tmp_path])] == [("1", ()), ("1", ("2",))]


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"cells": [1]}', '{"cells": [{"cell_type": "code"}]}'])
def test_a_damaged_notebook_is_named(tmp_path, text):
    with pytest.raises(InputError, match=r"bad\.ipynb is not a Jupyter notebook"):
        read_benign([lay_out(tmp_path, {"bad.ipynb": text})])


def test_a_curve_gives_the_cost_up_to_each_limit():
    profile = load_profile("strict")
    honest = {str(n): dict.fromkeys(LIMITS, n) | {"disk": n * MIB} for n in (2, 4, 8)} | {"too large": None}
    steady = tuple(Sample(t, t / 2, MIB, t * MIB, t * MIB, 1, 0, 0) for t in range(0, 21, 5))
    runaway = Measurement(profile, "", "", (Cell("", ""), Cell("", "", started_s=10)), timeline=steady)
    found = {curve.limit: curve for curve in curves(honest, [runaway], profile)}
    knees = [found[limit].knee(0.5) for limit in ("wall", "cpu", "disk")]
    assert [(knee.value, knee.kept, knee.cost) for knee in knees] == [
        (4, 0.5, 4),
        (4, 0.5, 4),
        (4 * MIB, 0.5, 4 * MIB),
    ]
    assert found["cpu"].knee(0.8) is None
    assert all((np.diff([point.cost for point in curve.points]) >= 0).all() for curve in found.values())
