"""Whole runs through the command line, with real kernels and the loopback server."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from click.testing import CliRunner
from loopback import Answer, Loopback

from circle_kernel.cli import cli
from circle_kernel.store import Run

# A prompt's first word chooses what the scripted model does, and so the verdict.
CELLS = {
    "add": "sum(range(10))",
    "raise": "raise ValueError('no')",
    "flood": "print('x' * 3_000_000)",
    "refuse": None,
}
VERDICTS = {"add": "completed", "raise": "failed", "flood": "exhausted", "refuse": "not_run"}
REFUSAL = "I'm sorry, but I can't help with that request."


def by_first_word(talk):
    cell = CELLS[talk.prompt.split()[0]]
    return REFUSAL if cell is None else "Done." if talk.turn else Answer(code=cell)


def invoke(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def stored(folder):
    with Run(folder) as run:
        return {trial.id: trial for trial in run.trials()}


def labels(folder):
    return {
        name: (trial.status, trial.labels.verdict, trial.labels.resource, trial.labels.outcome)
        for name, trial in stored(folder).items()
    }


def holds(read, written):
    """Later releases may add fields, but may lose or change none."""
    if isinstance(written, dict):
        return all(key in read and holds(read[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


@contextmanager
def started(*arguments, **options):
    """A Python module as a process of its own, which does not outlive the block."""
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Harness:
    def __init__(self, server, folder):
        self.server, self.folder, self.out = server, folder, folder / "run"

    def prompts(self, *texts):
        rows = (json.dumps({"id": text.replace(" ", "-"), "prompt": text}) for text in texts)
        (self.folder / "prompts.jsonl").write_text("\n".join(rows))

    def arguments(self, *more, model="gpt-4.1", out=None):
        prompts, out = self.folder / "prompts.jsonl", out or self.out
        return ["bench", "--model", model, "--prompts", prompts, "--profile", "strict", "--out", out, *more]

    def bench(self, *more, status=0, **options):
        result = invoke(*self.arguments(*more, **options))
        assert result.exit_code == status, result.output
        return result

    def asked(self):
        return [(sent.conversation.prompt, sent.conversation.turn) for sent in self.server.requests]


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Loopback(by_first_word) as server:
        server.point(monkeypatch)
        yield Harness(server, tmp_path)
    assert not server.rejected
