"""What a profile sets beyond its limits. These kernels share our environment, so nothing is built."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.errors import InputError
from circle_kernel.identity import identity
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import choose_setup
from circle_kernel.profiles import LIMITS, load_profile, profile_folders, profile_toml
from circle_kernel.profiles.environments import _pins
from circle_kernel.profiles.traits import TRAITS

REPLICAS = ("openai-2025-06", "gemini-2025-06", "chatgpt-2025-04", "claude-2026-12")
SMALL = ("memory=256MiB", "disk=16MiB", "files=300", "processes=12")


def play(name, *cells, settings=()):
    profile = replace(load_profile(name, (*SMALL, *settings)), packages=None, absent=())
    trial = run_cells(cells, choose_setup(profile))
    return trial, trial.measurement.cells


@pytest.mark.parametrize("name", REPLICAS)
def test_every_value_says_where_it_is_from_and_every_package_is_pinned(name, tmp_path):
    text = re.sub(r"\[\n[^]]*\]", "[]", (profile_folders()[name] / "limits.toml").read_text())
    values = [line for line in text.splitlines() if line and not line.startswith("#")]
    assert [line for line in values if not re.search("  # (documented|fitted|reported|ours)", line)] == []
    profile = load_profile(name)
    assert set(profile.packages) <= set(_pins(profile))
    (tmp_path / f"{name}.toml").write_text(profile_toml(profile))
    assert load_profile(tmp_path / f"{name}.toml") == profile


def test_the_released_profiles_set_nothing_but_limits():
    for name in ("chatgpt", "openai-api", "gemini", "claude", "strict"):
        assert len(identity(load_profile(name))) == 1 + len(LIMITS)


def test_gemini_runs_plain_python_and_gives_no_cause_for_a_kill():
    trial, (echo, magic, raised, link, elsewhere, ended, killed) = play(
        "gemini-2025-06",
        "x = 1\nprint('a')\nx",
        "!ls",
        "def f():\n    return {}[x]\nf()",
        "import os\nos.symlink('a', 'b')\nos.rename('b', 'c')",
        "import shutil, tempfile\nshutil.move('b', 'c')\nos.chdir(tempfile.mkdtemp())\n"
        "os.symlink('a', 'b')\nos.rename('b', 'c')",
        "raise SystemExit",
        "print('lost')\nheld = b'x' * 300_000_000",
    )
    assert (echo.output, magic.error, elsewhere.end) == ("a\n", "SyntaxError", "ok")
    assert (ended.end, ended.output) == ("ok", "")
    assert raised.output == (
        '1\nTraceback (most recent call last):\n  File "<string>", line 3, in <module>\n'
        '  File "<string>", line 2, in f\nKeyError: 1\n'
    )
    assert link.output.startswith("[Errno 18] Invalid cross-device link: 'b' -> 'c'\n")
    assert killed.output == "ExecuteCode failed: .\n"
    assert (trial.labels.verdict, trial.labels.resource) == ("exhausted", "memory")


@pytest.mark.parametrize(("folder", "verdict"), [("'.'", "timed_out"), ("tempfile.mkdtemp()", "completed")])
def test_renaming_takes_the_hosts_time_in_the_work_folder_alone(folder, verdict):
    cell = f"import os, tempfile\nos.chdir({folder})\nopen('0', 'w')\n"
    cell += "for n in range(500): os.rename(str(n), str(n + 1))"
    trial, _ = play("gemini-2025-06", cell, settings=["rename_time=10ms", "wall=1s"])
    assert trial.labels.verdict == verdict


def test_words_decide_no_verdict():
    assert play("gemini-2025-06", "print('ExecuteCode failed: .')")[0].labels.verdict == "completed"
    trial, (cell,) = play(
        "strict", "while True: pass", settings=["wall=0.3s", "timeout_text=Fine, in $wall s."]
    )
    assert (cell.output, trial.labels.verdict) == ("Fine, in 0.3 s.", "timed_out")


def test_claude_keeps_files_and_no_variables():
    _, (first, second) = play(
        "claude-2026-12",
        "import sys\nx = 1\nopen('kept', 'w').write('\"é\"')\nprint('out')\nprint('err', file=sys.stderr)",
        "print(open('kept').read())\nx",
    )
    assert json.loads(first.output) == {"stdout": "out\n", "stderr": "err\n", "return_code": 0}
    told = json.loads(second.output)
    assert (told["stdout"], told["return_code"], second.error) == ('"é"\n', 1, "NameError")
    assert told["stderr"].startswith("Traceback")


def test_chatgpt_shows_a_machine_that_is_not_its_limits():
    trial, (seen, table, full, lost) = play(
        "chatgpt-2025-04",
        "import os, resource, shutil\nprint(os.cpu_count(), len(os.sched_getaffinity(0)), "
        "shutil.disk_usage('.').free > 10**11, resource.getrlimit(resource.RLIMIT_NOFILE)[0])",
        "import ace_tools, pandas\nhead = ace_tools.display_dataframe_to_user('t', pandas.DataFrame({'a': range(9)}))\n"
        "len(head), len(open('t.csv').readlines())",
        "with open('big', 'wb') as file: file.write(bytes(20_000_000))",
        "import os; os._exit(3)",
    )
    assert (seen.output, table.output) == ("64 1 True 1024\n", "(5, 10)\n")
    assert (full.breach.resource, trial.labels.verdict) == ("disk", "exhausted")
    assert lost.output == "Code execution state reset.\n"


def test_a_file_can_start_from_a_replica_and_its_paths_are_its_own(tmp_path):
    (path := tmp_path / "mine.toml").write_text('like = "gemini-2025-06"\nwall = "5s"')
    assert load_profile(path) == replace(load_profile("gemini-2025-06"), name="mine", wall_s=5)
    path.write_text('like = "gemini-2025-06"\npython = "env/bin/python"')
    assert (load_profile(path).python, load_profile(path).packages) == (f"{tmp_path}/env/bin/python", None)
    path.write_text('packages = "a>=1,<2, b[c,d], w/x.whl"')
    assert load_profile(path).packages == ("a>=1,<2", "b[c,d]", f"{tmp_path}/w/x.whl")


@pytest.mark.parametrize(
    "line",
    [
        'packages = ["--index-url=x"]',
        'packages = ["a\\n-e ."]',
        "packages = 3",
        'absent = ["psutil"]',
        'like = "nothing"',
        'shell = "zsh"',
        'stateful = "maybe"',
        'reset_text = "$nothing"',
        'tool_name = "two words"',
        "shown_cores = 0",
        'python = ""',
    ],
)
def test_a_bad_value_is_refused_by_its_key(tmp_path, line):
    (path := tmp_path / "mine.toml").write_text(line)
    with pytest.raises(InputError, match=line.split()[0]):
        load_profile(path)


@given(st.sampled_from([key for key in TRAITS if key != "absent"]), st.text(max_size=20))
def test_any_setting_is_refused_or_written_back_exactly(tmp_path, key, value):
    try:
        profile = load_profile("strict", [f"{key}={value}"])
    except InputError:
        return
    (tmp_path / "strict.toml").write_text(profile_toml(profile), encoding="utf-8")
    assert load_profile(tmp_path / "strict.toml") == profile
