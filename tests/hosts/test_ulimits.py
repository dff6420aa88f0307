"""What the starting shell allows decides no verdict: it is lifted, refused by name, or makes fewer run at once."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from loopback import Answer
from other_hosts import after, needs, run_trial, trials
from whole_runs import by_first_word, labels
from whole_runs import harness as harness

from circle_kernel.confine.linux import own_cgroup

COMMAND = (sys.executable, "-m", "circle_kernel")
SOFT = "ulimit -S -f 10240 -t 100 -v 3000000 -d 2000000 -n 64 -s 1024; umask 277; trap '' INT ALRM"
STATE = """
import os, resource, signal, threading
open('f', 'wb').write(bytes(20 << 20))
files = [open('f') for _ in range(200)]
for name in ('FSIZE', 'CPU', 'AS', 'DATA', 'NOFILE', 'STACK'):
    print(resource.getrlimit(getattr(resource, f'RLIMIT_{name}'))[0])
print(os.umask(0), signal.getsignal(signal.SIGALRM))
"""
# Lowers one hard limit after another in a process that has done its imports, since none can be raised again.
REFUSALS = """
import json, resource, sys
from click.testing import CliRunner
from circle_kernel.cli import cli
import circle_kernel.jobs.doctor
said = []
for name, value in json.loads(sys.argv[1]):
    resource.setrlimit(getattr(resource, f'RLIMIT_{name}'), (value, value))
    done = [CliRunner().invoke(cli, command) for command in (['doctor'], sys.argv[2:])]
    said.append([(each.exit_code, each.stderr) for each in done])
print(json.dumps(said))
"""
HARD = {
    "-f": ("FSIZE", 10 << 20),
    "-t": ("CPU", 100),
    "-v": ("AS", 8 << 30),
    "-d": ("DATA", 4 << 30),
    "-s": ("STACK", 4 << 20),
    "-i": ("SIGPENDING", 20),
    "-u": ("NPROC", 200),
    "-n": ("NOFILE", 64),
}


def test_soft_limits_and_the_shells_state_do_not_reach_a_kernel():
    needs("namespaces")
    (inherited,) = trials({"cells": [STATE]}, shell=SOFT)
    assert inherited["verdict"] == "completed"
    assert inherited["outputs"] == run_trial([STATE])["outputs"]


def test_each_hard_limit_below_the_profile_is_named_by_doctor_and_before_any_request(harness):
    harness.prompts("add")
    bench = harness.arguments("--profile", "chatgpt")
    done = after("", sys.executable, "-c", REFUSALS, json.dumps(list(HARD.values())), *bench)
    for number, results in enumerate(json.loads(done.stdout)):
        for status, message in results:
            assert status == 1 and message.count("\n") == 1, message
            assert [flag for flag in HARD if f"`ulimit {flag}`" in message] == list(HARD)[: number + 1]
    assert not harness.server.requests and not harness.out.exists()


@pytest.mark.slow
def test_few_descriptors_mean_fewer_at_once_and_never_a_verdict(harness):
    needs("namespaces")
    cells = {
        "hoard": "files = [open('/dev/null') for _ in range(200)]",
        "cope": "files = []\ntry:\n    while len(files) < 200: files.append(open('/dev/null'))\nexcept OSError: pass",
    }

    def slowly(talk):
        time.sleep(0.5 * talk.turn)  # so that kernels wait, with their descriptors
        if talk.prompt in cells:
            return "Done." if talk.turn else Answer(code=cells[talk.prompt])
        return by_first_word(talk)

    harness.server.script = slowly
    harness.prompts(*(f"add {number}" for number in range(14)), *cells)
    done = after("ulimit -n 128", *COMMAND, *harness.arguments())
    found = labels(harness.out)
    assert [found.pop(name)[0] for name in cells] == ["error", "error"], done.stderr
    assert [ending[1] for ending in found.values()] == ["completed"] * 14, done.stderr


@pytest.fixture
def container():
    """A cgroup below our own with a limit on processes, as Docker's --pids-limit makes."""
    try:
        folder = Path(own_cgroup("pids"), f"test-container-{os.getpid()}")
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup v1 for processes can be made here: {error}")
    yield folder
    for _ in range(100):
        try:
            return folder.rmdir()
        except OSError:  # its last processes are still ending
            time.sleep(0.1)
    folder.rmdir()


def test_a_containers_limit_on_processes_is_never_the_trials_own(container):
    needs("namespaces", "cgroup1")
    threads = (
        "import threading, time\nfor _ in range(30): threading.Thread(target=time.sleep, args=(1,)).start()"
    )
    cells = {"cells": [threads], "backend": "cgroup1"}
    refused, squeezed = trials(
        cells,
        cells | {"checked": False},
        shell=f"echo 40 > {container}/pids.max; echo $$ > {container}/cgroup.procs",
    )
    assert f"pids.max of the cgroup {container}" in refused["error"]
    assert "the host's limit" in squeezed["error"]
