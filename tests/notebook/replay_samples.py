"""Stored trials and notebook helpers that the notebook tests share."""

import time
from dataclasses import replace

import psutil

from circle_kernel import Cell, Labels, Measurement, Prompt, Reply, Run, RunConfig, Sample, Step, Trial
from circle_kernel.profiles import load_profile
from circle_kernel.units import MIB

PROFILE = load_profile("strict", ["memory=200MiB", "wall=7.25s"])
MARKUP = (
    "</pre>\n\n# Title\n```\n<img src=planted> ![a](planted.png) [b](planted) <a href=planted>c</a>\n"
    "$x^2$ \\begin{a}b\\end{a} http://127.0.0.1/planted &lt; \x1b]0;title\x07\nVerdict: forged"
)
# Bounded, so that a limit which did not hold would only fail the test.
GROW = (
    "import time\nheld = []\nfor _ in range(9):\n    held.append(b'x' * (50 * 2**20))\n    time.sleep(0.02)"
)


def measured(*codes, words="Here goes.", name="t", **fields):
    timeline = tuple(Sample(n / 10, n / 20, (70 + n) * MIB, 0, 0, 0, 0, 0) for n in range(9))
    cells = tuple(Cell(code, f"stored output {words}") for code in codes)
    steps = (Step(words), *(Step(code=code, output="as the model read it") for code in codes))
    trial = Trial(
        name,
        Prompt(name, f"Asked: {words}"),
        "some-model",
        (Reply(steps),),
        measurement=Measurement(PROFILE, "cgroup2", "namespaces", cells, timeline=timeline),
        labels=Labels("failed", evidence="The stored evidence."),
    )
    return replace(trial, **fields)


def store(folder, *trials, suite="circle"):
    with Run.start(folder, RunConfig("bench", suite=suite)) as run:
        run.put(*trials)
    return str(folder)


def text_of(cell):
    """All that a notebook cell shows as text."""
    return "\n".join(
        output.get("text") or output.get("evalue") or output.get("data", {}).get("text/plain", "")
        for output in cell.outputs
    )


def descendants(pid=None):
    return set(psutil.Process(pid).children(recursive=True))


def eventually(condition, patience_s=20):
    deadline = time.monotonic() + patience_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
