import os
import subprocess
import sys

import pytest
from whole_runs import invoke

from circle_kernel.cli import bench


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("bench", "--model"),
        ("bench --model m --limit 0", "--limit"),
        ("bench --model m --max-cost nan --dry-run", "--max-cost"),
        ("exec a.py --clock slow", "slow"),
        ("kernels list --all", "--all"),
        ("nothing", "nothing"),
    ],
)
def test_a_wrong_flag_gets_one_line(command, cause):
    result = invoke(*command.split())
    [line] = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (2, "") and cause in line


def test_a_bare_group_still_shows_its_help():
    assert "\n  install" in invoke("kernels").output


def _prompts(tmp_path, stdout, **env):
    (tmp_path / "p.txt").write_text("Count to \u96ea\n", encoding="utf-8")
    command = [sys.executable, "-m", "circle_kernel", "prompts", "--prompts", tmp_path / "p.txt"]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | env, check=False)


def test_a_narrow_encoding_gets_escapes(tmp_path):
    result = _prompts(tmp_path, subprocess.PIPE, PYTHONIOENCODING="latin-1")
    assert result.returncode == 0 and rb"Count to \u96ea" in result.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_gets_no_traceback(tmp_path, unbuffered):
    with open("/dev/full", "wb") as full:
        result = _prompts(tmp_path, full, PYTHONUNBUFFERED=unbuffered)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [b"Error: Cannot write the output: No space left on device."]


def test_the_help_of_bench_has_every_flag_under_a_heading():
    text = invoke("bench", "--help").stdout
    assert all(f"\n{heading}:\n  {flag} " in text for flag, heading in bench._HEADINGS.items())
    assert all(f"\n  {option.opts[0]} " in text for option in bench.command.params)
