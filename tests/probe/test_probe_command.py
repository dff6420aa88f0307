"""What a user of `circle-kernel probe` sees: the plan, bad input, files for CI, and Ctrl-C."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import probing
import psutil
import pytest
from probing import PLAIN, flags, probe
from whole_runs import invoke, until

from circle_kernel import Run, load_profile, run_cells
from circle_kernel.kernel.client.setup import choose_setup

MIB = 2**20
PROBE = [sys.executable, "-m", "circle_kernel", "probe"]


def test_nothing_is_sent_in_a_dry_run_or_without_consent():
    dry = invoke("probe", "--command", "touch sent", "--dry-run", "--only=disk", "--up-to=disk=3MiB")
    assert dry.exit_code == 0
    assert all(words in dry.stdout for words in ("touch sent", "up to 3 MiB", f"circle_probe({3 * MIB},"))
    unasked = invoke("probe", "--command", "touch sent")
    assert unasked.exit_code == 2 and "--yes" in unasked.stderr and "Worst cost" in unasked.stderr
    assert not Path("sent").exists()


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["y", ""])
def test_a_terminal_is_asked(answer):
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    done = subprocess.run([*PROBE, "--command", "touch sent"], stdin=theirs, capture_output=True, text=True)
    os.close(ours), os.close(theirs)
    assert "[y/N]" in done.stderr
    assert Path("sent").exists() == (answer == "y") == (done.returncode == 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give one target"),
        (["--command=a", "--python=b:c"], "Give one target"),
        (["--command= "], "is empty"),
        (["--command=a", "--tool=b"], "--tool"),
        (["--command=a", "--only=cores"], "is not one of wall"),
        (["--command=a", "--up-to=memory"], "KEY=VALUE"),
        (["--command=a", "--up-to=memory=lots"], "such as 512MiB"),
        (["--command=a", "--up-to=processes=1000000"], "must be from"),
        (["--command=a", "--expect=absent"], "No profile"),
        (["--command=a", "--html=."], "Cannot write"),
        (["--command=a", "--html=/dev/null/a"], "Cannot write"),
        (["--command=a", "--html=a", "--junit=a"], "a file of their own"),
        (["--command=no-such-program -"], "not found"),
        (["--python=probing"], "MODULE:FUNCTION"),
        (["--python=no_such_module:run"], "No module named"),
        (["--python=probing:PLAIN"], "not a function"),
        (["--jupyter=ftp://localhost"], "not an address"),
        pytest.param(["--jupyter=http://127.0.0.1:PORT"], "Cannot reach", marks=pytest.mark.slow),
        pytest.param(["--mcp=http://127.0.0.1:PORT/mcp"], "No MCP server", marks=pytest.mark.slow),
        pytest.param(["--mcp=no-such-program"], "not found", marks=pytest.mark.slow),
    ],
)
def test_bad_input_gets_one_message(arguments, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = invoke(
            "probe", "--yes", *(each.replace("PORT", str(closed.getsockname()[1])) for each in arguments)
        )
    [message] = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert (result.exit_code, result.stdout) == (2, "") and words in message


def test_a_targets_words_stay_text_and_hold_no_token(monkeypatch):
    monkeypatch.setenv("JUPYTER_TOKEN", "a-long-token")
    monkeypatch.setenv("SOME_API_KEY", "hunter2222")
    result = invoke("probe", "--python=probing:hostile", *flags("wall"), "--html=a.html", "--junit=a.xml")
    page, xml = Path("a.html").read_text(), ElementTree.parse("a.xml").find(".//failure").text
    assert "<script>alert" in xml and "<script>" not in page and "&lt;script&gt;" in page
    for text in (result.output, page, xml):
        assert not [each for each in ("\x1b", "\x00", "\u202e", "a-long-token", "hunter2222") if each in text]


def test_a_target_that_is_gone_replaces_an_earlier_result_and_keeps_an_earlier_profile():
    Path("a.xml").write_text("<testsuites/>")
    Path("a.toml").write_text("earlier")
    for target, status in (("no-such-program", 2), ("true", 1)):
        found = probe(target, "wall", more=["--junit=a.xml", "--write-profile=a.toml"], status=status)
        assert not found["values"] and ElementTree.parse("a.xml").getroot().get("failures") == "1"
        assert Path("a.toml").read_text() == "earlier"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expected", "keys", "failed"),
    [
        ("2MiB", ["disk"], []),
        ("4MiB", ["disk"], []),
        ("1MiB", ["disk"], ["disk"]),
        ("2MiB", ["disk", "files"], ["files"]),
    ],
)
def test_only_a_limit_that_held_tightly_enough_meets_an_expectation(expected, keys, failed):
    Path("wanted.toml").write_text(f'disk = "{expected}"')
    more = ["--expect=wanted.toml", "--junit=out/a.xml"]
    found = probe(f"prlimit --fsize={2 * MIB} {PLAIN}", *keys, more=more, status=int(bool(failed)))
    cases = ElementTree.parse("out/a.xml").findall(".//testcase")
    assert [case.get("name") for case in cases] == keys
    assert (
        [case.get("name") for case in cases if case.find("failure") is not None]
        == failed
        == list(found["unmet"])
    )


@pytest.mark.slow
def test_the_replica_ends_code_as_the_target_does_and_its_run_says_which_limits_are_ours(monkeypatch):
    from loopback import Loopback, runs

    target = f"prlimit --as={120 * MIB} {PLAIN}"
    date = probe(target, "memory", "files", more=["--write-profile=theirs.toml"])["date"]
    lines = {line.split()[0]: line for line in Path("theirs.toml").read_text().splitlines()}
    assert f"# measured {date}" in lines["memory"]
    assert "no limit found" in lines["files"] and "not measured" in lines["wall"]
    assert tomllib.loads(lines["stateful"]) == {"stateful": False}
    for size, fits in ((90, True), (125, False)):
        code = f"held = b'x' * {size} * 2**20\nimport time; time.sleep(0.5)"
        assert (subprocess.run(target, shell=True, input=code.encode()).returncode == 0) == fits
        verdict = run_cells([code], choose_setup(load_profile("theirs.toml"))).labels.verdict
        assert verdict == ("completed" if fits else "exhausted")
    probe(target, "memory", more=["--expect=theirs.toml"])

    with Loopback(runs("print(1)")) as server:
        server.point(monkeypatch)
        result = invoke("bench", "--model=gemini-2.5", "--profile=theirs.toml", "--limit=1", "--out=run")
    for text in (result.stdout, invoke("report", "run").stdout, Path("run/report.html").read_text()):
        assert "no limit on files. Code that met such a limit was stopped by us" in " ".join(text.split())
    with Run("run") as run:
        assert run.config.profile == load_profile("theirs.toml")


def ours(folder):
    """The processes that a probe started, however they were orphaned."""
    found = psutil.process_iter(["environ", "status"])
    mine = [each for each in found if (each.info["environ"] or {}).get("PROBE_TEST") == str(folder)]
    return [each for each in mine if each.info["status"] != "zombie"]


def under_way(folder, *arguments):
    process = psutil.Popen(
        [*PROBE, "--json", *arguments],
        env=os.environ | {"PROBE_TEST": str(folder), "PYTHONPATH": os.path.dirname(probing.__file__)},
        stdout=subprocess.PIPE,
        text=True,
    )
    until(lambda: list(folder.glob("circle-probe-*/*")))
    return process


@pytest.mark.slow
@pytest.mark.parametrize("target", [["--command", PLAIN], ["--python", "probing:plain"]])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_probe_that_is_stopped_cleans_up_long_before_its_ceiling(tmp_path, target, stop):
    with under_way(tmp_path, *target, *flags("wall", "disk", wall=60), "--write-profile=a.toml") as process:
        until(lambda: len(ours(tmp_path)) >= 5)
        process.send_signal(stop)
        printed = process.stdout.read()
    until(lambda: not ours(tmp_path), 20)
    assert not Path("a.toml").exists()
    if stop == signal.SIGINT:
        found = json.loads(printed)
        assert process.returncode == 130 and found["interrupted"]
        assert {each["state"] for each in found["limits"].values()} == {"unknown"}


@pytest.mark.slow
def test_ctrl_c_prints_what_is_known(tmp_path):
    with under_way(
        tmp_path, "--command", f"prlimit --fsize={MIB} {PLAIN}", *flags("disk", "cpu", cpu=30)
    ) as process:
        until(
            lambda: any(
                sum(each.cpu_times()[:2]) > 1 for each in ours(tmp_path) if each.cmdline()[-1:] == ["-"]
            )
        )
        process.send_signal(signal.SIGINT)
        limits = json.load(process.stdout)["limits"]
    assert (limits["disk"]["value"], limits["cpu"]["state"]) == (MIB, "unknown")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["wall", "disk", "files"])
def test_a_program_ends_and_tidies_by_itself_if_all_of_the_probe_vanishes(tmp_path, key):
    with under_way(tmp_path, "--command", PLAIN, *flags(key, wall=3)) as process:
        for each in (*process.children(), process):
            each.kill()
    until(lambda: not ours(tmp_path), 20)
