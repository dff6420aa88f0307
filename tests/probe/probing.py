"""The probe's command line, and small interpreters with one fault each, which really run the programs."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

PYTHON = [os.path.realpath(sys.executable), "-S", "-"]
PLAIN = shlex.join(PYTHON)
SMALL = {
    "wall": 4,
    "cpu": 1.5,
    "memory": "160MiB",
    "disk": "8MiB",
    "files": 200,
    "processes": 24,
    "output": "1MiB",
}


def flags(*keys, **ceilings):
    up_to = [f"--up-to={key}={value}" for key, value in (SMALL | ceilings).items()]
    return ["--yes", *up_to, *(f"--only={key}" for key in keys)]


def probe(target, *keys, more=(), status=0, **ceilings):
    """`target` is a function of this module, a command, or the flags that name one."""
    from whole_runs import invoke  # a target that imports this module must start quickly

    if callable(target):
        target = ["--python", f"probing:{target.__name__}"]
    target = ["--command", target] if isinstance(target, str) else target
    result = invoke("probe", *target, "--json", *flags(*keys, **ceilings), *more)
    assert result.exit_code == status, result.output
    found = json.loads(result.stdout)
    assert all((each["value"] is not None) == (each["state"] == "held") for each in found["limits"].values())
    assert all(each["evidence"] and each["remedy"] for each in found["findings"])
    found["states"] = {key: each["state"] for key, each in found["limits"].items()}
    found["values"] = {
        key: each["value"] for key, each in found["limits"].items() if each["value"] is not None
    }
    found["kinds"] = {(each["kind"], each["limit"]) for each in found["findings"]}
    return found


def start(code, *prefix):
    process = psutil.Popen(
        [*prefix, *PYTHON], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    process.stdin.write(code)
    process.stdin.close()
    return process


def kill_tree(process):
    for each in (*process.children(recursive=True), process):
        with suppress(psutil.Error):
            each.kill()


def plain(code):
    with start(code) as process:
        return process.stdout.read()


def watched(code, too_much, words=""):
    """It samples the tree, kills all of it, and returns nothing that it printed."""
    with start(code) as process:
        began = time.monotonic()
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                if too_much([process, *process.children(recursive=True)], time.monotonic() - began):
                    kill_tree(process)
                    return words
            time.sleep(0.02)
        return process.stdout.read()


def tree_memory(code):
    return watched(code, lambda tree, _: sum(each.memory_info().rss for each in tree) > 30 * 2**20)


def tree_memory_100(code):
    return watched(code, lambda tree, _: sum(each.memory_info().rss for each in tree) > 100 * 2**20)


def tree_processes(code):
    return watched(code, lambda tree, _: len(tree) > 11)


def sampled_disk(code):
    def too_much(_, seconds):
        return seconds > 0.5 and sum(each.stat().st_size for each in Path().rglob("*")) > 2**20

    return watched(code, too_much)


def sound_time_out(code):
    return watched(code, lambda _, seconds: seconds > 1.5, "Timed out.")


def slow_to_reply(code):
    """Each call has a temporary folder of its own, as in a container."""
    with tempfile.TemporaryDirectory() as folder:
        text = sound_time_out(f"import tempfile; tempfile.tempdir = {folder!r}\n{code}")
    time.sleep(0.7 * (text == "Timed out."))
    return text


def seldom_sampled(code):
    return watched(
        code, lambda tree, seconds: seconds > 2 and sum(each.memory_info().rss for each in tree) > 100 * 2**20
    )


def a_block_for_each_file(code):
    def too_much(_, seconds):
        return seconds > 0.5 and sum(max(4096, each.stat().st_size) for each in Path().rglob("*")) > 400_000

    return watched(code, too_much)


def gives_up(code):
    process = start(code)
    with suppress(psutil.TimeoutExpired):
        process.wait(1)
        return process.stdout.read()
    return "Timed out."


def time_out_between_lines(code):
    from select import select

    with start(code) as process:
        text = b""
        while select([process.stdout], [], [], 1)[0]:
            if not (more := os.read(process.stdout.fileno(), 2**16)):
                return text.decode()
            text += more
        kill_tree(process)
        return "Timed out."


def alarm_in_process(code):
    import io
    import signal
    from contextlib import redirect_stdout

    def ring(*_):
        raise TimeoutError("timed out")

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 1)
    try:
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, {})
    finally:
        signal.alarm(0)
    return printed.getvalue()


def complains_afterwards(code):
    began, text = time.monotonic(), plain(code)
    return "Timed out." if time.monotonic() - began > 1.5 else text


_broken = []


def breaks_for_good(code):
    if not _broken and (text := sound_time_out(code)) != "Timed out.":
        return text
    _broken.append(True)
    return "The sandbox is gone."


def goes_down(code):
    if Path("down").exists() or (text := tree_memory(code)) == "":
        Path("down").touch()
        raise ConnectionError("no route")
    return text


def fails_once(code):
    if "RssAnon" in code and "held.append" in code and not Path("failed").exists():
        Path("failed").touch()
        return ""
    return plain(code)


def refuses_os(code):
    return "Import of os is not allowed." if "import os" in code else plain(code)


def refuses_large_numbers(code):
    return "Blocked." if float(code.rpartition("circle_probe(")[2].partition(",")[0]) > 2 else plain(code)


def refuses_all(code):
    return f"I will not run this:\n{code}"


async def keeps_the_start(code):
    return plain(code)[:20_000]


def hostile(code):
    token = os.environ["JUPYTER_TOKEN"]
    return f"\x1b]0;title\x07\x00\ud800\ufffe\u202e</td><script>alert(1)</script>]]> {token} hunter2222"


def nearly_full(code):
    """It also lacks a module, and cuts its replies."""
    told = "os.statvfs_result((1, 1, 10**11, 2**20, 2**20, 10**6, 60, 60, 0, 255))"
    return plain(f"import os, sys; os.statvfs = lambda _: {told}; sys.modules['resource'] = None\n{code}")[
        :256
    ]
