"""A person's files, in a real JupyterLab."""

import shlex

import pytest
from jupyter_lab import lab, running_lab  # noqa: F401

pytestmark = pytest.mark.slow


def test_files_are_kept_through_six_kills_in_quick_succession(lab):  # noqa: F811
    kernel = lab.install("--name=small", "--set=memory=256MiB")
    cells = [
        "open('mine', 'w').write('still here')",
        "big = b'x' * 400 * 2**20",
        "print(open('mine').read())",
    ]
    notebook = lab.open(kernel, cells)
    notebook.run(0)
    for _ in range(6):
        assert "Files are kept" in notebook.run(1)
    assert notebook.run(2).strip() == "still here"


def test_a_file_beside_the_notebook_is_explained_and_then_shared(lab):  # noqa: F811
    (lab.folder / "data.csv").write_text("a\n20\n22\n")
    cells = [
        "import pandas as pd; table = pd.read_csv('data.csv'); print(table.a.sum())",
        "table.sum().to_csv('sum.csv'); table.head(1).to_csv('data.csv', index=False)",
    ]
    notebook = lab.open(lab.install("--profile=chatgpt"), cells)
    shown = notebook.run(0)
    assert "FileNotFoundError" in shown and "this kernel does not share that folder" in shown

    command = shlex.split(shown.split("`")[1])
    assert command[:4] == ["circle-kernel", "kernels", "install", "--share-folder"]
    assert lab.install(*command[3:]) == "circle-chatgpt"
    notebook.restart()
    assert notebook.run(0).strip() == "42"
    notebook.save()
    assert "kept as 'circle-kernel-originals/data.csv'" in notebook.run(1)
    notebook.shut_down()
    assert {str(path.relative_to(lab.folder)): path.read_text() for path in lab.folder.rglob("*.csv")} == {
        "sum.csv": ",0\na,42\n",
        "data.csv": "a\n20\n",
        "circle-kernel-originals/data.csv": "a\n20\n22\n",
    }
    assert [path.name for path in lab.folder.glob("*.ipynb")] == ["notebook.ipynb"]
