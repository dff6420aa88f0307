"""The commands on a page of the manual."""

import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def commands(page):
    """Those that install are run by scripts/check_wheel.py."""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if words[:2] == ["make", "bench"]:
                make = ["make", "-n", "bench", "MODEL=gemini-2.5", "LIMIT=2", "ARGS=", *words[2:]]
                words = _made(make)
            if words and words[0].endswith("circle-kernel"):
                yield words[1:]
            else:  # a command that is written in another way must not be passed over unseen
                assert words[:2] in ([], ["pip", "install"]), line


def _made(make):
    recipe = subprocess.check_output([*make, "--no-print-directory"], cwd=ROOT, text=True).replace(
        "\\\n", " "
    )
    return shlex.split(recipe.splitlines()[-1])
