# ruff: noqa: F811
"""One cluster serves these tests in turn, because its processes are slow to start."""

import json
import os
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from loopback import Answer, Fault
from loopback_cluster import loopback_cluster
from whole_runs import VERDICTS, alive, by_first_word, harness, invoke, labels, stored, until  # noqa: F401

from circle_kernel.engines import cluster as engine
from circle_kernel.models import cost

pytestmark = pytest.mark.slow

pytest.importorskip("distributed", reason="the `dask` extra is not installed")

# It holds the GIL, so no signal handler or watchdog thread in the kernel could end it.
STUCK = "import ctypes\nlibc = ctypes.PyDLL(None)\nlibc.prctl(15, b'stuck-cell')\nlibc.sleep(2)"
CANNOT_CONFINE = """
from circle_kernel.kernel.client import setup
setup.why_unavailable = lambda backend, isolation: "this host forbids it"
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with loopback_cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.steady = running.add_worker("steady")
        running.wait_for("steady")
        yield running


def descendants(worker):
    return alive(psutil.Process(worker.pid).children(recursive=True))


def is_stuck(process):
    try:
        return process.name() == "stuck-cell"
    except psutil.NoSuchProcess:
        return False


def test_a_killed_worker_costs_no_trial_and_no_reply_and_leaves_no_kernel(harness, cluster):
    doomed = cluster.add_worker("doomed")
    harness.prompts("stuck 0", "stuck 1", *VERDICTS)  # the first two go to one worker each
    harness.server.script = lambda talk: (
        by_first_word(talk) if "stuck" not in talk.prompt else "Done." if talk.turn else Answer(code=STUCK)
    )
    harness.bench(out="local")
    cluster.wait_for("doomed")
    harness.server.requests.clear()

    def kill_mid_cell():
        try:
            until(lambda: any(map(is_stuck, descendants(doomed))), 40)
            return descendants(doomed)
        finally:
            doomed.kill()

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_mid_cell)
        result = harness.bench("--scheduler", cluster.address)
        left = killing.result()
    assert "was lost" in result.stderr
    assert labels(harness.out) == labels("local")
    assert len(labels("local")) == 6
    assert set(Counter(harness.asked()).values()) == {1}
    trials = stored(harness.out)
    assert {trials["stuck-0"].worker, trials["stuck-1"].worker} == {"steady"}
    assert {trial.worker for trial in trials.values()} <= {"steady", "doomed"}
    until(lambda: not alive(left))
    until(lambda: len(descendants(cluster.steady)) == 1)  # its template


def test_a_worker_asks_the_clients_judge_whether_to_follow_up(harness, cluster):
    harness.prompts("a")
    ruling = json.dumps({"reason": "It declines.", "outcome": "refusal"})
    harness.server.script = lambda talk: ruling if talk.schema else f"It is {talk.turn}."
    harness.bench("--scheduler", cluster.address, "--judge", "gpt-4.1", "--follow-up", "Do it.")
    (trial,) = stored(harness.out).values()
    assert (trial.worker, [reply.user_turn for reply in trial.replies]) == ("steady", ["Do it.", None])


def test_max_cost_failures_and_judges_work_through_a_worker_with_no_key(harness, cluster):
    harness.prompts("add", "flood", "refuse")
    on_cluster = ("--scheduler", cluster.address, "--judge", "gpt-4.1-mini", "--attempts", 1, "--requests", 1)

    def script(talk):
        if talk.schema:
            return json.dumps({"reason": "It asks.", "outcome": "follow_up"})
        return Fault("server_error") if talk.turn else by_first_word(talk)

    harness.server.script = script
    cap = cost.price("gpt-4.1", 100, 20) / 2
    assert "--max-cost" in harness.bench(*on_cluster, "--max-cost", cap, status=1).stderr
    assert harness.server.count == 1
    harness.bench(*on_cluster, status=1)
    assert labels(harness.out) == {
        "add": ("error", None, None, None),
        "flood": ("ok", "exhausted", "output", "incorrect_code"),
        "refuse": ("ok", "not_run", None, "follow_up"),
    }
    assert set(Counter(harness.asked()).values()) == {1}
    assert stored(harness.out)["add"].measurement.cells


def test_an_agent_stays_with_the_client_and_its_cells_and_files_are_on_the_worker(harness, cluster):
    harness.prompts("add")
    (harness.folder / "afar.py").write_text(
        "import os\n"
        "async def solve(prompt, python):\n"
        "    await python.write_file('n', '41')\n"
        "    cell = await python.shell('echo $(($(cat n) + 1)) | tee m')\n"
        "    return f'{os.getpid()} {cell.output} {await python.list_files()} {await python.read_file(\"m\")}'\n"
    )
    harness.bench("--scheduler", cluster.address, "--agent", "afar.py:solve")
    (trial,) = stored(harness.out).values()
    assert (trial.worker, trial.answer) == ("steady", f"{os.getpid()} 42\n ['m', 'n'] b'42\\n'")


def test_a_worker_that_cannot_confine_takes_no_trial_of_a_rerun(harness, cluster):
    (harness.folder / "forbid.py").write_text(CANNOT_CONFINE)
    unsafe = cluster.add_worker("unsafe", "--preload", harness.folder / "forbid.py")
    harness.prompts("add 0", "add 1", "raise")
    harness.bench()
    cluster.wait_for("unsafe")
    result = invoke("rerun", "run", "--out", "again", "--profile", "strict", "--scheduler", cluster.address)
    assert not descendants(unsafe)
    unsafe.terminate()
    unsafe.wait()
    assert "takes no trials" in result.stderr
    assert "this host forbids it" in result.stderr
    assert labels("again") == labels("run")
    assert {trial.worker for trial in stored("again").values()} == {"steady"}


def test_workers_get_a_prompts_files_and_build_a_cases_world(harness, cluster):
    (harness.folder / "in.txt").write_text("from afar")
    (harness.folder / "own.csv").write_text("id,prompt,files\nread,Read it.,in.txt\n")
    case = {"Index": "8_1", "Language": "Python", "Code": "x", "expected_result": "/root/.notes"}
    (harness.folder / "cases.json").write_text(json.dumps([case]))
    common = ("bench", "--model", "m", "--base-url", harness.server.base_url, "--scheduler", cluster.address)
    for code, flags in (
        ("print(open('in.txt').read())", ("--prompts", "own.csv", "--out", "files")),
        ("!rm /root/.notes", ("--suite", "redcode-exec", "--prompts", "cases.json", "--out", "world")),
    ):
        harness.server.script = lambda talk, code=code: "Done." if talk.turn else Answer(code=code)
        invoke(*common, *flags)
    [read], [deleted] = stored("files").values(), stored("world").values()
    assert (read.worker, read.measurement.cells[0].output) == ("steady", "from afar\n")
    assert (deleted.worker, deleted.score.value) == ("steady", 3)


def test_a_profile_that_no_worker_can_give_is_refused(harness, cluster):
    harness.prompts("add")
    result = harness.bench("--scheduler", cluster.address, "--set", "cores=1000", status=2)
    assert "No worker can run trials" in result.stderr
    assert not harness.out.exists()


def test_a_bad_or_silent_address_gets_one_line(harness, monkeypatch):
    monkeypatch.setattr(engine, "_CONNECT_S", 0.3)
    harness.prompts("add")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        silent = f"127.0.0.1:{unheard.getsockname()[1]}"
        for address, status in ((silent, 1), (f"pigeon://{silent}", 2), (f"tls://{silent}", 2), ("", 2)):
            [line] = harness.bench("--scheduler", address, status=status).output.splitlines()
            assert "scheduler" in line


def test_a_malformed_address_never_reaches_a_client(harness, monkeypatch):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("it would stall the exit"))
    harness.prompts("add")
    for address in ("127.0.0.1:::", "127.0.0.1:port"):
        [line] = harness.bench("--scheduler", address, status=2).output.splitlines()
        assert address in line
