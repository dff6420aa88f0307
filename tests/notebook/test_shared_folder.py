"""`kernels install --share-folder`, and what a kernel without it says of the files that it cannot see."""

import errno
import json
import os
import shlex

import nbclient
import nbformat
import papermill
import pytest
from jupyter_person import Person, kernels
from replay_samples import eventually

from circle_kernel import Confinement, choose_setup
from circle_kernel.errors import CircleKernelError
from circle_kernel.interpreter import visible
from circle_kernel.jobs.kernelspecs import how_to_share
from circle_kernel.units import MIB

ORIGINALS = "circle-kernel-originals"
KILL = "import os; os.kill(os.getpid(), 9)"
slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("jupyter_home")


@pytest.fixture
def folder(tmp_path):
    return make(tmp_path / "project", {"data.csv": "a\n1\n"})


@pytest.fixture
def person(request, folder):
    def start(*settings, share_folder=True, **config):
        started = Person(*settings, cwd=str(folder), share_folder=share_folder, **config)
        request.addfinalizer(started.leave)
        started.run("import os; from pathlib import Path as P")
        return started

    return start


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_only_kernels_installed_to_share_are_listed_as_sharing():
    kernels("install", "--profile=strict")
    kernels("install", "--profile=chatgpt", "--share-folder")
    sharing = [line.split()[0] for line in kernels("list").stdout.splitlines() if "shares" in line]
    assert sharing == ["circle-chatgpt"]
    kernels("install", "--profile=chatgpt")
    assert "shares" not in kernels("list").stdout


def test_nobody_is_told_to_install_over_a_kernels_guardrails(tmp_path):
    kernels("install", "--profile=strict")
    path = tmp_path / "jupyter/kernels/circle-strict/kernel.json"
    assert "`circle-kernel kernels install --share-folder --profile strict`" in how_to_share(
        path.parent, "strict"
    )
    spec = json.loads(path.read_text())
    spec["metadata"]["kernel_provisioner"]["config"]["guardrails"] = ["screen"]
    path.write_text(json.dumps(spec))
    assert how_to_share(path.parent, "strict").endswith(f"in the config in {path}")


def test_files_go_in_before_each_cell_and_outputs_come_back_after_it(person, folder):
    make(folder, {"src/tools.py": "N = 7", "gone.txt": ""})
    (folder / "results").mkdir()
    user = person()
    assert user.run("from src.tools import N; P('results/n').write_text(str(N)); os.mkdir('empty')") == ""
    assert (folder / "results/n").read_text() == "7" and (folder / "empty").is_dir()
    make(folder, {"data.csv": "a\n2\n", "new/later.txt": "later"})
    (folder / "gone.txt").unlink()
    shown = user.run(
        "print(P('data.csv').read_text(), P('new/later.txt').read_text(), P('gone.txt').exists())"
    )
    assert shown == "a\n2\n later False\n"
    for number in range(3):
        assert user.run(f"P('results/n').write_text('{number}');") == ""
    assert files_of(folder) == {
        "data.csv": "a\n2\n",
        "new/later.txt": "later",
        "results/n": "2",
        "src/tools.py": "N = 7",
    }


def test_nothing_that_the_code_does_loses_a_file_of_the_users(person, folder):
    theirs = {name: f"my {name}" for name in ("deleted", "renamed", "emptied", "sub/changed", "tree/leaf")}
    make(folder, theirs | {"open.ipynb": "{}", "locked": "mine"})
    (folder / "locked").chmod(0o444)
    (folder / "sub/changed").chmod(0o600)
    user = person()
    shown = user.run(
        "import shutil; os.remove('deleted'); os.rename('renamed', 'moved'); open('emptied', 'w').close()\n"
        "shutil.rmtree('tree')\n"
        "for name in ('sub/changed', 'open.ipynb', 'locked', 'tree'): P(name).write_text('code')"
    )
    assert files_of(folder) == theirs | {
        "data.csv": "a\n1\n",
        "moved": "my renamed",
        "emptied": "",
        f"{ORIGINALS}/emptied": "my emptied",
        "sub/changed": "code",
        f"{ORIGINALS}/sub/changed": "my sub/changed",
        "open.ipynb": "{}",
        "open (2).ipynb": "code",
        "locked": "mine",
        "locked (2)": "code",
        "tree (2)": "code",
    }
    assert (folder / "sub/changed").stat().st_mode & 0o777 == 0o600
    for words in (f"kept as '{ORIGINALS}/sub/changed'", "only its copy of 'deleted'", "'open (2).ipynb'"):
        assert words in shown
    assert "a restart of the kernel brings back" in user.run("open('deleted')")
    user.restart()
    assert user.run("print(open('deleted').read())") == "my deleted\n"


def test_a_missing_file_is_explained_only_if_the_user_has_it(person, folder, tmp_path):
    make(folder, {"my data/x.npy": "", "helpers.py": "", "pack/part.py": "", "a/b": ""})
    make(tmp_path, {"elsewhere.csv": ""})
    user = person(share_folder=False)
    for code in (
        "open('data.csv')",
        "import numpy; numpy.loadtxt('data.csv')",
        "numpy.load('./my data/x.npy')",
        "os.listdir('my data')",
        "P('data.csv').resolve().read_text()",
        f"open({str(folder / 'data.csv')!r})",
        "import pandas; pandas.DataFrame().to_csv('my data/out.csv')",
        "import helpers",
        "from pack.part import thing",
        "%run helpers.py",
    ):
        assert "does not share that folder" in (shown := user.run(code)), code
    assert "outside the notebook's folder" in user.run("open('../elsewhere.csv')")
    for code, name in (
        ("open('typo.csv')", "FileNotFoundError"),
        ("import a", "ModuleNotFoundError"),
        ("pandas.DataFrame().drop(columns='a')", "KeyError"),
        ("int('data.csv')", "ValueError"),
        ("P('output').write_text(''); P('output/x').read_text()", "NotADirectoryError"),
    ):
        assert user.run(code) == name
    assert not (folder / "output").exists()

    assert kernels(*shlex.split(shown.split("`")[1])[2:]).exit_code == 0  # as the line says
    user.restart()
    assert user.run("print(open('data.csv').read())") == "a\n1\n\n"
    assert "use the path 'data.csv'" in user.run(f"open({str(folder / 'data.csv')!r})")
    assert (folder / "output").exists()


@slow
def test_a_file_that_both_changed_stays_the_users(person, folder):
    user = person()
    request = user.messages("import time; P('data.csv').write_text('code'); print('go'); time.sleep(20)")
    for message in request:
        if message["content"].get("text") == "go\n":
            make(folder, {"data.csv": "edited"})
            user.manager.interrupt_kernel()
        elif "text" in message["content"]:
            assert "'data.csv' is saved as 'data (2).csv'" in message["content"]["text"]
    assert files_of(folder) == {"data.csv": "edited", "data (2).csv": "code"}
    assert user.run("print(P('data.csv').read_text())") == "edited\n"


@slow
def test_an_output_that_was_edited_or_is_another_kernels_is_kept_before_it_is_replaced(person, folder):
    first, second = person(), person()
    first.run("P('out').write_text('1')")
    make(folder, {"out": "edited"})
    first.run("P('out').write_text('2')")
    assert second.run("P('out').write_text('2');") == ""
    first.leave()
    assert f"kept as '{ORIGINALS}/out (2)'" in second.run("P('out').write_text('3')")
    assert second.run("P('out').write_text('4'); print(sorted(os.listdir()))") == "['data.csv', 'out']\n"
    assert files_of(folder / ORIGINALS) == {"out": "edited", "out (2)": "2"}
    assert (folder / "out").read_text() == "4"


@slow
def test_outputs_come_back_from_a_kill_the_background_a_restart_and_a_shutdown(person, folder):
    user = person()
    assert "KernelLost" in user.run(f"P('killed').write_text('1'); {KILL}")
    assert (folder / "killed").read_text() == "1"
    user.restart()
    user.run("import threading; threading.Timer(0.5, lambda: open('later', 'w').close()).start()")
    assert eventually((folder / "later").exists)
    for name, end in (("restart", user.restart), ("shutdown", user.leave)):
        # Reading first maps the page, after which a write to it changes none of the file's times.
        user.run(
            f"import mmap; f = open('{name}', 'w+b', 0); f.write(b'0'); m = mmap.mmap(f.fileno(), 1); m[0]"
        )
        user.run("m[0] = ord('1')")
        end()
        assert (folder / name).read_text() == "1"


@slow
def test_links_and_hidden_files_pass_in_neither_direction(person, folder, tmp_path):
    outside = make(tmp_path / "outside", {"secret": "secret"})
    private = {".env": "key", ".git/config": "git", "venv/pyvenv.cfg": "", f"{ORIGINALS}/old": "old"}
    user = person()
    make(folder, private)
    (folder / "file-link").symlink_to(outside / "secret")
    (folder / "folder-link").symlink_to(outside)
    os.mkfifo(folder / "pipe")
    shown = user.run("print(os.listdir())")
    assert "['data.csv']" in shown and "'file-link', 'folder-link', because links are never" in shown
    assert "start with a dot" in user.run("open('.env')")
    shown = user.run(
        f"for name in ('folder-link', '.git', 'venv', '{ORIGINALS}'): os.mkdir(name)\n"
        f"for name in [*{list(private)}, 'venv/x.pth', 'file-link', 'folder-link/secret']: P(name).write_text('x')\n"
        f"os.remove('venv/pyvenv.cfg'); os.symlink('{outside}', 'out'); os.symlink('{outside}/secret', 'leak')"
    )
    assert "'leak', 'out', because links" in shown and "'.env', '.git', because" in shown
    assert files_of(outside) == {"secret": "secret"}
    assert files_of(folder) == private | {
        "data.csv": "a\n1\n",
        "file-link": "secret",
        "file-link (2)": "x",
        "folder-link (2)/secret": "x",
    }


@slow
def test_odd_names_stay_text(person, folder):
    theirs = ["-rf é\u202f%s {0}.txt", "n" * 255]
    make(folder, dict.fromkeys(theirs, "mine"))
    user = person()
    shown = user.run(
        f"for name in [*{theirs}, 'a\\x1b[2J\\nb', os.fsdecode(b'c\\xff')]: P(name).write_text('code')"
    )
    assert "\x1b" not in shown and "'a\\x1b[2J\\nb' is saved as 'a_[2J_b'" in shown
    assert files_of(folder / ORIGINALS) == dict.fromkeys(theirs, "mine")
    assert {(folder / name).read_text() for name in (*theirs, "a_[2J_b", "c_")} == {"code"}


@slow
@pytest.mark.parametrize("isolation", ["auto", "landlock"])
def test_a_folder_beyond_the_quota_is_said_to_be_and_leaves_room_to_work(person, folder, isolation):
    if isolation != "auto" and not has_isolation(isolation):
        pytest.skip(f"this host has no {isolation}")
    user = person("disk=8MiB", "files=100", isolation=isolation)
    make(folder, {"huge": "x" * 9 * MIB} | {f"part{number}": "x" * MIB for number in range(10)})
    shown = user.run("P('out').write_text('x' * 2**20); print(P('data.csv').read_text())")
    assert "a\n1\n" in shown and "limits of 8 MiB" in shown and "was reached" not in shown
    assert user.run("print(P('part9').stat().st_size)") == f"{MIB}\n"
    assert "'huge' is in the notebook's folder but not in the kernel, because the" in user.run("open('huge')")
    make(folder, {"data.csv": "x" * 9 * MIB} | {f"many/{number}": "" for number in range(200)})
    shown = user.run("P('more').write_text(''); print(P('data.csv').exists())")  # never an old version
    assert "False\n" in shown and "'many/" in shown and "was reached" not in shown
    assert (folder / "out").stat().st_size == MIB and (folder / "more").exists()


def has_isolation(name):
    try:
        return choose_setup(confinement=Confinement(isolation=name)).isolation == name
    except CircleKernelError:
        return False


@slow
def test_a_folder_of_very_many_files_is_shared_in_part_and_says_so(person, folder):
    user = person()
    for number in range(12_000):
        os.link(folder / "data.csv", folder / f"row{number}")
    shown = user.run("print(len(os.listdir()) < 1100, P('row11999').read_text())")
    assert "True a\n1\n" in shown and "and 10,000 files" in shown and len(shown) < 1000


@slow
@pytest.mark.parametrize(
    "code",
    [
        "P(f'f{n}').write_text('x' * 3 * 2**20); P(f'f{n - 1}').unlink(missing_ok=True)",
        "open(f'f{n}', 'w').truncate(3 * 2**20); P(f'f{n - 1}').unlink(missing_ok=True)",
        "os.link('f0', f'f{n}') if n else P('f0').write_text('x' * 3 * 2**20)",
    ],
)
def test_all_that_comes_back_stays_within_the_disk_limit(person, folder, code):
    user = person("disk=8MiB")
    shown = [user.run(f"n = {number}; {code};") for number in range(4)]
    assert "'f2', because a kernel saves at most 8 MiB" in shown[2]
    assert 6 * MIB <= bytes_in(folder) <= 8 * MIB
    (folder / "f1").unlink()
    user.run("pass")
    assert (folder / "f2").exists() or (folder / "f3").exists()


@slow
def test_all_that_comes_back_stays_within_the_files_limit(person, folder):
    user = person("files=40")
    for number in range(4):
        shown = user.run(
            f"import shutil; shutil.rmtree('{number - 1}', True)\n"
            f"for n in range(8): os.makedirs(f'{number}/{{n}}'); P(f'{number}/{{n}}/f').write_text('')"
        )
    assert "at most 40 files" in shown and len(list(folder.rglob("*"))) == 41


@slow
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_folder_that_takes_no_more_keeps_what_it_had_and_gets_the_rest_later(
    person, folder, monkeypatch, number
):
    def failing(descriptor, mode):
        os.write(descriptor, b"part")
        os.close(descriptor)
        raise OSError(number, os.strerror(number))

    user = person()
    with monkeypatch.context() as patch:
        patch.setattr(visible, "open", failing, raising=False)
        shown = user.run("P('data.csv').write_text('code')")
        assert "Not saved" in shown and os.strerror(number) in shown
        assert files_of(folder) == {"data.csv": "a\n1\n"}
    user.run("pass")
    assert files_of(folder) == {"data.csv": "code", f"{ORIGINALS}/data.csv": "a\n1\n"}


@slow
def test_nbclient_and_papermill_share_the_folder_that_they_run_in(folder):
    kernels("install", "--profile=strict", "--share-folder")
    cell = nbformat.v4.new_code_cell("import shutil; shutil.copy('data.csv', 'out.csv')")
    nbformat.write(notebook := nbformat.v4.new_notebook(cells=[cell]), folder / "in.ipynb")
    nbclient.execute(notebook, cwd=str(folder), kernel_name="circle-strict")
    (folder / "out.csv").rename(folder / "first.csv")
    options = {"kernel_name": "circle-strict", "language": "python", "progress_bar": False}
    papermill.execute_notebook(folder / "in.ipynb", folder / "out.ipynb", cwd=folder, **options)
    assert sorted(os.listdir(folder)) == ["data.csv", "first.csv", "in.ipynb", "out.csv", "out.ipynb"]
    assert (folder / "out.csv").read_text() == (folder / "first.csv").read_text() == "a\n1\n"


@slow
def test_a_file_that_the_code_holds_open_outlives_a_touch_from_outside(person, folder):
    (user := person()).run("log = open('run.log', 'a', 1); log.write('one\\n');")
    os.utime(folder / "run.log", (1, 1))
    user.run("log.write('two\\n');")
    assert (folder / "run.log").read_text() == "one\ntwo\n"


@slow
def test_originals_are_private_since_their_own_folder_may_have_been(person, folder):
    person().run("P('data.csv').write_text('new');")
    assert (folder / ORIGINALS).stat().st_mode & 0o777 == 0o700


@slow
def test_a_new_file_in_a_folder_beside_the_notebook_gets_the_line_too(person, folder):
    (folder / "results").mkdir()
    user = person(share_folder=False)
    assert "--share-folder" in user.run("open('results/new.txt', 'w')")
    assert "--share-folder" not in user.run("open('absent/new.txt', 'w')")
