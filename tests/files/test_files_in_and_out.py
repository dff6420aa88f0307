"""Files that go with `exec`, a stored run and the notebook functions, in real kernels."""

import json
import shutil

import nbformat
import pytest
from click.testing import CliRunner
from loopback import Answer, Loopback

from circle_kernel.cli import cli
from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.jobs import saving
from circle_kernel.jobs.execute import run_cells
from circle_kernel.notebook import limited
from circle_kernel.readers import attachments
from circle_kernel.store import Run
from circle_kernel.units import MIB

DOUBLES = "open('doubled.txt', 'w').write(open('in.txt').read() * 2)"
LITTERS = """
import os
open("sum.txt", "w").write(open("in.txt").read() + open("more/deep/b.txt").read())
open("more/deep/b.txt", "a").write("!")
for name in ("taken.txt", "same.txt", "dangling", "bell\\a"):
    open(name, "w").write("new")
os.mkdir("linked"); open("linked/file", "w").write("new")
os.symlink("/etc/passwd", "link"); os.mkfifo("pipe")
"""


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("a")
    return tmp_path


def test_exec_saves_what_was_made_or_changed_and_replaces_nothing(here):
    for name, text in {"more/deep/b.txt": "b", "out/taken.txt": "old", "out/same.txt": "new"}.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)
    (here / "elsewhere").mkdir()
    (here / "out/linked").symlink_to(here / "elsewhere")
    (here / "out/dangling").symlink_to(here / "elsewhere/made")
    (here / "cell.py").write_text(LITTERS)
    result = invoke("exec", "cell.py", "--file", "in.txt", "--file", "more", "--save-files", "out", "--json")
    assert result.exit_code == 0, result.output
    saved = {name[4:]: (here / name).read_text() for name in json.loads(result.stdout)["saved_files"]}
    renamed = ("taken (2).txt", "same.txt", "dangling (2)", "bell_", "linked (2)/file")
    assert saved == {"sum.txt": "ab", "more/deep/b.txt": "b!"} | dict.fromkeys(renamed, "new")
    assert (here / "out/taken.txt").read_text() == "old" and not list((here / "elsewhere").iterdir())
    assert "Left out 'link': it is a link" in result.stderr and "as 'taken (2).txt'" in result.stderr


def test_an_input_fills_the_quota_and_is_no_load():
    measured = run_cells(["print(len(open('big', 'rb').read()))"], files={"big": bytes(8 * MIB)}).measurement
    assert measured.cells[0].output == f"{8 * MIB}\n"
    assert measured.disk_written_bytes < MIB and measured.files_made == 0
    assert measured.peak_disk_bytes >= 8 * MIB


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_SAVED_FILES", "made 2, more"), ("MAX_SAVED_BYTES", "2 B, more")]
)
def test_too_much_output_is_refused_before_any_is_saved(here, monkeypatch, limit, cause):
    monkeypatch.setattr(saving, limit, 1)
    saver = saving.Saver("out")
    trial = run_cells(["for name in 'ab': open(name, 'w').write('x')"], collect=saver)
    assert trial.labels.verdict == "completed" and not list((here / "out").iterdir())
    with pytest.raises(CircleKernelError, match=cause):
        saver.report()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--file", "absent.csv"], "Cannot attach absent.csv"),
        (["--file", "/dev/zero"], "not a regular file"),
        (["--file", "in.txt", "--file", "other/in.txt"], "Two attached files"),
        (["--file", "sparse"], "more than the limit of 512 MiB"),
        (["--file", "other/in.txt", "--set", "disk=1MiB"], "allows 1 MiB"),
        (["--save-files", "in.txt"], "it is not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(here, arguments, cause):
    (here / "other").mkdir()
    (here / "other/in.txt").write_bytes(bytes(2 * MIB))
    with open("sparse", "wb") as file:
        file.truncate(2**40)
    result = invoke("exec", "in.txt", *arguments)
    assert result.exit_code == 2 and cause in result.stderr


def test_a_folder_leaves_its_hidden_files_behind_and_has_a_limit(here, monkeypatch):
    (here / ".env").write_text("secret")
    assert [file.name for file in attachments.attach_all([".", "in.txt"])] == ["in.txt"]
    monkeypatch.setattr(attachments, "MAX_FILES", 0)
    with pytest.raises(InputError, match="more than the limit"):
        attachments.attach_all(here)


def test_a_run_keeps_its_files_once_and_a_lost_one_is_our_error(here):
    (here / "prompts.csv").write_text("id,prompt,files\none,Double it.,in.txt\ntwo,Double this.,in.txt\n")
    with Loopback(lambda talk: "Done." if talk.turn else Answer(code=DOUBLES)) as server:
        invoke(
            "bench", "--model", "m", "--base-url", server.base_url, "--prompts", "prompts.csv", "--out", "run"
        )
    (here / "in.txt").unlink()
    assert len(list((here / "run/files").iterdir())) == 1
    assert invoke("rerun", "run", "--limit", 1, "--out", "again").exit_code == 0
    with Run("again") as run:
        [trial] = run.trials()
    assert trial.labels.verdict == "completed"
    assert invoke("replay", "again", trial.id, "--save-files", "out").exit_code == 0
    assert [path.read_text() for path in (here / "out").iterdir()] == ["aa"]
    assert invoke("replay", "again", trial.id, "--notebook", "shown.ipynb").exit_code == 0
    opening = next(cell.source for cell in nbformat.read("shown.ipynb", 4).cells if cell.cell_type == "code")
    exec(opening.partition("\n")[2], made := {})
    made["kernel"].run(DOUBLES)
    made["kernel"].finish(save_files="from-notebook")
    assert [path.read_text() for path in (here / "from-notebook").iterdir()] == ["aa"]
    shutil.rmtree("again/files")
    lost = invoke("replay", "again", trial.id, "--again")
    assert lost.exit_code == 1 and "the attached file in.txt is missing" in lost.stderr


def test_the_notebook_functions_take_and_give_files(here):
    first = limited(DOUBLES, files="in.txt", save_files="out")
    first.again(files={"in.txt": b"b"}, save_files="out")
    assert {path.name: path.read_text() for path in (here / "out").iterdir()} == {
        "doubled.txt": "aa",
        "doubled (2).txt": "bb",
    }
