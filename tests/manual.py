"""The commands and examples on a page of the manual."""

import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each command, for a page that has only ours."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "circle-kernel", line
        yield words


def script(page):
    """What a reader does with a page, for bash: they save its files, and run its commands and its Python."""
    steps = []
    found = re.findall(r"(?:this\sas\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for name, language, text in found:
        if name:
            steps.append(f"mkdir -p $(dirname {name}); cat > {name} <<'END'\n{text}END")
        elif language == "python":
            steps.append(f"python - <<'END'\n{text}END")
        elif language == "sh":
            steps += [_as_run(line) for line in text.replace("\\\n", " ").splitlines()]
    return "\n".join(steps)


def _as_run(line):
    """These tests are `make test`, and scripts/check_wheel.py installs."""
    if line.startswith(("make test", "python3 -m venv", "source .venv/", "pip install")):
        return ""
    if line.startswith("make bench"):
        make = ["make", "-ns", "bench", "MODEL=gemini-2.5", "LIMIT=2", "ARGS="]
        make += shlex.split(line, comments=True)[2:]
        recipe = subprocess.check_output(make, cwd=ROOT, text=True).replace("\\\n", " ")
        return recipe.splitlines()[-1].removeprefix(".venv/bin/")
    if line.endswith("&"):  # a reader waits until the server has printed its address
        port = re.search(r"--port (\d+)", line)[1]
        return f"{line}\nuntil (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do kill -0 $!; sleep 0.1; done"
    return line
