"""Environments that uv really builds. The one that works stays in the user's cache, so it is built once."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.errors import HarnessError, InputError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.sandbox import kernel_packages
from circle_kernel.kernel.client.setup import choose_setup
from circle_kernel.profiles import load_profile
from circle_kernel.profiles.environments import cache_folder, environment_of

LISTING = (
    "import importlib.metadata as m, re\n"
    "print(*sorted(re.sub('[_.]', '-', each.name.lower()) for each in m.distributions()))"
)


@pytest.fixture(scope="module")
def small():
    profile = load_profile("strict", ["packages=tabulate", "absent=psutil"])
    try:
        environment_of(profile)
    except HarnessError as error:
        pytest.skip(f"uv reaches no package index: {error}")
    return profile


def test_a_kernel_has_its_packages_and_none_of_ours(small):
    cells = run_cells(
        [
            "import tabulate; print(tabulate.__version__)",
            LISTING,
            *(f"import {name}" for name in ("psutil", "numpy", "openai", "click")),
            "import subprocess, sys\n"
            "print([subprocess.call([python, '-c', f'import {name}'], stderr=subprocess.DEVNULL)\n"
            "       for python in (sys.executable, 'python') for name in ('tabulate', 'psutil')])",
            "held = b'x' * 450_000_000",
        ],
        choose_setup(small),
    ).measurement.cells
    recorded = kernel_packages(small)
    assert cells[0].output.strip() == recorded["tabulate"]
    assert cells[1].output.split() == sorted(recorded.keys() - {"python"})
    assert [cell.error for cell in cells[2:6]] == ["ModuleNotFoundError"] * 4
    assert cells[6].output == "[0, 1, 0, 1]\n"
    assert cells[7].breach.resource == "memory"


def test_extra_packages_join_a_replicas_list(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        'like = "gemini-2025-06"\nextra_packages = ["NumPy==2.0.0", "psutil"]'
    )
    replica, mine = load_profile("gemini-2025-06"), load_profile(path, ["extra_packages=cowsay"])
    kept = [each for each in replica.packages if not each.startswith("numpy==")]
    assert mine.packages == (*kept, "NumPy==2.0.0", "psutil", "cowsay") and len(kept) < len(replica.packages)
    assert "psutil" in replica.absent and "psutil" not in mine.absent


@pytest.mark.slow
@pytest.mark.usefixtures("small")
def test_extra_packages_go_above_our_own_where_there_is_no_list():
    code = "import cowsay, pandas; print('both')"
    ends = [
        run_cells([code], choose_setup(load_profile("strict", settings))).measurement.cells[0].error
        for settings in ([], ["extra_packages=cowsay"])
    ]
    assert ends == ["ModuleNotFoundError", None]


def test_what_is_built_needs_no_index_again(small, tmp_path):
    (path := tmp_path / "mine.toml").write_text('packages = ["tabulate"]\nabsent = ["psutil"]')
    done = subprocess.run(
        [sys.executable, "-m", "circle_kernel", "kernels", "build", "--packages", path],
        env=os.environ | {"UV_OFFLINE": "1", "UV_NO_CACHE": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert environment_of(small).python in done.stdout and "    tabulate==" in done.stdout


def test_a_python_that_has_a_kernel_is_used_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    profile = load_profile("strict", [f"python={sys.executable}"])
    (cell,) = run_cells(["import sys; print(sys.executable)"], choose_setup(profile)).measurement.cells
    assert cell.output.strip() == sys.executable
    assert not cache_folder().exists()


def test_a_failed_build_is_one_error_and_leaves_nothing(tmp_path, monkeypatch):
    for name, value in {"XDG_CACHE_HOME": str(tmp_path), "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}.items():
        monkeypatch.setenv(name, value)
    (cache_folder() / "0123.99.draft").mkdir(parents=True)  # as a killed build leaves it
    result = CliRunner().invoke(cli, ["exec", "-", "--set", "packages=tabulate"], input="1")
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: Cannot build the environment of chatgpt: ")
    assert list(cache_folder().iterdir()) == []


@pytest.mark.parametrize(
    ("python", "words"), [("/no/such/python", "cannot be run"), ("true", "does not answer")]
)
def test_what_is_no_python_is_refused(python, words):
    with pytest.raises(InputError, match=words):
        choose_setup(load_profile("strict", [f"python={python}"]))
