"""Windows, simulated by its name and by the modules that it lacks."""

import subprocess
import sys

from circle_kernel.cli import cli
from circle_kernel.errors import ON_WINDOWS

# The standard library and click would look for Windows' own modules, so they are loaded first.
AS_WINDOWS = """
import asyncio, ctypes, runpy, subprocess, sys, uuid, click
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "pty", "tty"]))
"""


def on_windows(code):
    return subprocess.run(
        [sys.executable, "-c", AS_WINDOWS + code], capture_output=True, text=True, timeout=60
    )


def test_every_command_points_to_wsl():
    commands = [[], ["--help"], *([name] for name in cli.commands)]
    result = on_windows(f"""
from circle_kernel.cli import main
for sys.argv[1:] in {commands}:
    try:
        main()
    except SystemExit as end:
        print(end)
runpy.run_module("circle_kernel", run_name="__main__")
""")
    line = f"Error: {ON_WINDOWS}\n"
    assert (result.returncode, result.stderr, result.stdout) == (1, line, line * len(commands))
    assert "wsl --install" in line


def test_the_records_load_and_what_needs_linux_points_to_wsl():
    result = on_windows("from circle_kernel import Prompt\nfrom circle_kernel import Run")
    assert result.stderr.splitlines()[-1] == f"ImportError: Run cannot be loaded: {ON_WINDOWS}"
