import asyncio
import os
import sys
from pathlib import Path

import pytest

from circle_kernel import Confinement, choose_setup, load_profile
from circle_kernel.errors import ConfinementError, InputError

pytestmark = pytest.mark.slow

SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
WAITING = {"test_exec_timeout", "test_exec_timeout_kills_process", "test_exec_timeout_kills_child_processes"}
ISOLATIONS = pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
SOLUTIONS = {
    "right": "def add(a, b): return a + b",
    "wrong": "def add(a, b): return a - b",
    "broken": "def add(",
}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    pytest.importorskip("inspect_ai", reason="the `inspect` extra is not installed")
    # `python -m pytest` adds the checkout, whose egg-info hides from Inspect that the package is installed.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if not Path(entry, "setup.cfg").exists()])
    monkeypatch.chdir(tmp_path)
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))


def working_setup(isolation, settings=()):
    try:
        return choose_setup(load_profile("strict", settings), Confinement(isolation=isolation))
    except ConfinementError as error:
        pytest.skip(str(error))


def with_sandbox(play, *settings, isolation="namespaces"):
    from circle_kernel.inspect_plugin import CircleSandbox

    setup = working_setup(isolation, settings)

    async def run():
        sandbox = CircleSandbox(setup)
        try:
            await play(sandbox)
        finally:
            await CircleSandbox.sample_cleanup("test", None, {"default": sandbox}, False)

    asyncio.run(run())


def test_inspects_own_checks_pass_but_for_those_that_need_a_second_user():
    """CIRCLE_TEST_FULL=1 adds the three that only wait, for 16 s."""
    from inspect_ai.util import SandboxUserUnsupportedError
    from inspect_ai.util._sandbox import self_check

    async def play(sandbox):
        for name in sorted(
            set(self_check.__all__) - (set() if os.environ.get("CIRCLE_TEST_FULL") else WAITING)
        ):
            if name in SECOND_USER:
                with pytest.raises(SandboxUserUnsupportedError, match="one user"):
                    await getattr(self_check, name)(sandbox)
            else:
                await getattr(self_check, name)(sandbox)

    with_sandbox(play, "output=10MiB")


def test_each_limit_is_named_and_the_sandbox_goes_on():
    async def play(sandbox):
        await sandbox.write_file("kept", "still here")
        hog = "import time; held = b'x' * 300 * 2**20; time.sleep(2)"
        for command, resource in (
            (["python3", "-c", hog], "memory"),
            (["sh", "-c", "head -c 9000000 /dev/zero > large"], "disk"),
            (["sh", "-c", "rm large; head -c 3000000 /dev/zero; sleep 0.5"], "output"),
        ):
            assert f"{resource} limit was reached" in (await sandbox.exec(command)).stderr
        for timeout, words in ((0.2, "after 0.2 seconds"), (60, "wall limit")):
            with pytest.raises(TimeoutError, match=words) as late:
                await sandbox.exec(["sh", "-c", "echo begun; sleep 14 & sleep 14"], timeout=timeout)
            assert late.value.truncated_output == "begun\n"
        assert (
            "14"
            not in (await sandbox.exec(["sh", "-c", "cat /proc/[0-9]*/cmdline | grep -a 'slee[p]'"])).stdout
        )
        assert (await sandbox.exec(["absent"])).returncode == 127
        with pytest.raises(PermissionError):
            await sandbox.write_file("/usr/new", "")
        assert await sandbox.read_file("kept") == "still here"

    with_sandbox(play, "memory=200MiB", "disk=4MiB", "wall=2s")


# Each way to leave the command's group prints a pid. So does the earlier server, for a daemon that it starts now.
ESCAPES = """
held='echo $$; exec sleep 60'
timeout 60 sh -c "$held" &
setsid sh -c "$held" &
(env -i setsid sh -c "$held" &)
echo > ask; cat answer > daemon; echo ready
"""
SERVER = "mkfifo ask answer; (while read _ < ask; do (setsid sleep 60 & echo $! > answer); done) > /dev/null 2>&1 &"


@ISOLATIONS
def test_a_time_out_ends_all_that_the_command_started_and_nothing_else(isolation):
    async def play(sandbox):
        async def lives(pid):
            return (await sandbox.exec(["sh", "-c", f"kill -0 {pid}"])).success

        server = (await sandbox.exec(["sh", "-c", f"{SERVER} echo $!"])).stdout
        for timeout in (0.4, 2, 10):  # until it is long enough for this host to start them all
            with pytest.raises(TimeoutError) as late:
                await sandbox.exec(["sh", "-c", ESCAPES], timeout=timeout)
            if len(printed := (late.value.truncated_output or "").split()) == 4:
                break
        printed.remove("ready")
        assert len(printed) == 3
        gone = f"for pid in {' '.join(printed)}; do while kill -0 $pid; do sleep 0.02; done; done"
        await sandbox.exec(["sh", "-c", gone], timeout=15)
        assert await lives(server) and await lives(await sandbox.read_file("daemon"))

    with_sandbox(play, "wall=30s", isolation=isolation)


def fetch_from_a_server(family, address):
    """Commands that leave a server behind, and that ask it."""
    start = f"import os, socket; s = socket.socket(socket.{family}); "
    serve = f"s.bind({address!r}); s.listen(); os.fork() and exit(); os.closerange(0, 3); s.accept()[0].send(b'hi')"
    return ["python3", "-c", start + serve], [
        "python3",
        "-c",
        f"{start}s.connect({address!r}); print(s.recv(2))",
    ]


@ISOLATIONS
def test_a_server_in_the_background_answers_or_the_refusal_is_explained(isolation):
    async def play(sandbox):
        for family, address in (("AF_UNIX", "socket"), ("AF_INET", ("127.0.0.1", 8123))):
            served, asked = [await sandbox.exec(command) for command in fetch_from_a_server(family, address)]
            if isolation == "landlock" and family == "AF_INET":
                assert "no network, not even a loopback" in served.stderr.splitlines()[-1]
            else:
                assert (asked.stdout, asked.stderr) == ("b'hi'\n", "")
        logged = await sandbox.exec(["sh", "-c", "echo > /tmp/circle-test-task.log"])
        assert logged.success if isolation == "namespaces" else "Use $TMPDIR" in logged.stderr

    with_sandbox(play, isolation=isolation)


def evaluate_with(solve, setup=None, **config):
    from inspect_ai import Task
    from inspect_ai import eval as run_eval
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import solver
    from inspect_ai.util import SandboxEnvironmentSpec

    from circle_kernel.inspect_plugin import CircleConfig

    async def played(state, generate):
        await solve()
        return state

    ours = SandboxEnvironmentSpec("circle", CircleConfig(**config))
    task = Task([Sample("Go.", setup=setup)], solver=solver(name="played")(lambda: played)(), sandbox=ours)
    [log] = run_eval(task, "mockllm/model", display="none")
    assert log.status == "success", log.error.traceback


@ISOLATIONS
def test_a_setup_script_and_inspects_own_tools_work(isolation):
    from inspect_ai.tool import bash_session, text_editor
    from inspect_ai.util import sandbox

    async def solve():
        await text_editor()(command="str_replace", path="notes", old_str="one", new_str="two")
        assert await sandbox().read_file("notes") == "two\n"
        await text_editor()(command="undo_edit", path="notes")
        assert await sandbox().read_file("notes") == "one\n"
        await bash_session()(action="type_submit", input="tty > name; mv name terminal")
        await sandbox().exec(["sh", "-c", "until [ -e terminal ]; do sleep 0.05; done"], timeout=30)
        assert (await sandbox().read_file("terminal")).startswith("/dev/pts/")

    working_setup(isolation)
    evaluate_with(solve, "#!/bin/bash\necho one > notes", isolation=isolation)


def test_early_stop_ends_a_command_and_a_guardrail_that_cannot_act_is_refused():
    from inspect_ai.util import sandbox

    from circle_kernel.inspect_plugin import CircleConfig, CircleSandbox

    async def solve():
        climb = "import time\nfor n in range(400): open(str(n), 'w'); time.sleep(0.05)"
        result = await sandbox().exec(["python3", "-c", climb])
        assert result.returncode == 137 and "was stopped: Use of files has risen" in result.stderr
        assert (await sandbox().exec(["true"])).success

    evaluate_with(solve, settings=["files=300"], guardrails=["early-stop"])
    with pytest.raises(InputError, match="not Python"):
        asyncio.run(CircleSandbox.task_init("test", CircleConfig(guardrails=["screen"])))


def code_task(sandbox):
    from inspect_ai import Task
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import Score, accuracy, scorer
    from inspect_ai.solver import solver
    from inspect_ai.tool import bash
    from inspect_ai.util import sandbox as current

    @solver
    def write():
        async def solve(state, generate):
            await bash()(command=f"echo '{SOLUTIONS[state.sample_id]}' > solution.py")
            return state

        return solve

    @scorer(metrics=[accuracy()])
    def tested():
        async def score(state, target):
            result = await current().exec(["python3", "checks/run.py"], env={"PYTHONPATH": "."}, timeout=30)
            return Score(value=int(result.success), answer=result.stdout)

        return score

    files = {
        "checks/run.py": "from solution import add\nprint(add(2, 3), open('ready').read())\nassert add(2, 3) == 5"
    }
    samples = [Sample("Add.", id=name, files=files, setup="echo yes > ready") for name in SOLUTIONS]
    return Task(samples, solver=write(), scorer=tested(), sandbox=sandbox)


def test_a_task_for_the_local_sandbox_gives_the_same_scores_with_measurements_in_the_log():
    from inspect_ai import eval as run_eval
    from inspect_ai.log import read_eval_log
    from inspect_ai.util import SandboxEnvironmentSpec

    from circle_kernel.inspect_plugin import CircleConfig

    ours = SandboxEnvironmentSpec("circle", CircleConfig(profile="strict", settings=["memory=200MiB"]))
    local, circle = (
        read_eval_log(run_eval(code_task("local"), "mockllm/model", display="none", sandbox=kind)[0].location)
        for kind in (None, ours)
    )
    for log in (local, circle):
        scores = {
            each.id: (each.scores["tested"].value, each.scores["tested"].answer) for each in log.samples
        }
        assert scores == {"right": (1, "5 yes\n\n"), "wrong": (0, "-1 yes\n\n"), "broken": (0, "")}
    sample = circle.samples[0]
    totals = sample.store["circle_kernel:sandbox"]
    assert totals["profile"]["memory_bytes"] == 200 * 2**20 and totals["cpu_s"] > 0
    assert [event.data["command"] for event in sample.events if event.event == "info"][
        -1
    ] == "python3 checks/run.py"


def test_a_task_that_needs_an_image_is_refused():
    from inspect_ai import eval as run_eval

    Path("Dockerfile").write_text("FROM scratch\n")
    try:
        [log] = run_eval(
            code_task(("docker", "Dockerfile")), "mockllm/model", display="none", sandbox="circle"
        )
        words = log.error.message
    except Exception as error:  # which of the two depends on Inspect's version
        words = str(error)
    assert "runs no image" in words
