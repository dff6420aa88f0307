import re
import subprocess
import sys
from pathlib import Path

from loopback import Loopback

import circle_kernel

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def test_every_name_loads_and_is_documented():
    for name in circle_kernel.__all__:
        assert getattr(circle_kernel, name).__name__ == name
        assert f"`{name}`" in PAGE.read_text()
    assert not hasattr(circle_kernel, "absent")


def test_importing_the_package_loads_none_of_it():
    code = "import sys, circle_kernel; print([name for name in sys.modules if 'circle_kernel.' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['circle_kernel.moved']\n"


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Loopback() as server:
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(example, {"base_url": server.base_url})
    printed = capsys.readouterr().out
    assert "200 MiB" in printed and printed.count(" not_run\n") == 2 and Path("report.html").is_file()
