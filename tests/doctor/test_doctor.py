import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.errors import HarnessError
from circle_kernel.jobs import doctor
from circle_kernel.jobs.doctor import Host, Proof, fix_for
from circle_kernel.kernel.client.setup import Setup, why_unavailable
from circle_kernel.profiles import LIMITS, load_profile
from circle_kernel.records import Labels, Prompt, Reply, RunConfig, Step, Trial
from circle_kernel.store import Run

PROPERTIES = ["reading", "writing", "network", "sockets", "keys", "signals", "privileges", "cleanup"]


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str


def needs(isolation):
    if cause := why_unavailable("rlimit", isolation):
        pytest.skip(f"isolation by {isolation} does not work here: {cause}")


def on_host_without(calls, **commands):
    if sys.platform != "linux":
        pytest.skip("simulating a host needs Linux's seccomp")
    child = [sys.executable, Path(__file__).with_name("restricted_host.py"), calls, json.dumps(commands)]
    results = json.loads(subprocess.run(child, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    return {name: Done(*result) for name, result in results.items()}


def test_it_proves_every_limit_and_property():
    needs("namespaces")
    environment = dict(os.environ)
    done = CliRunner().invoke(cli, ["doctor"])
    assert done.exit_code == 0, done.output
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert [row[0] for row in rows if row[1:] == ["ok"]] == [*LIMITS, *PROPERTIES]
    assert ["namespaces", "chosen"] in rows
    assert "tmpfs" in done.stdout.partition("cannot see")[2]
    assert dict(os.environ) == environment


@pytest.mark.slow
def test_without_user_namespaces_it_proves_landlock_and_names_the_fix():
    needs("landlock")
    done = on_host_without(
        "unshare",
        auto=["doctor", "--json", "--backend", "rlimit"],
        named=["doctor", "--isolation", "namespaces"],
    )
    found = json.loads(done["auto"].stdout)
    assert [proof for proof in found["proofs"] if not proof["passed"]] == []
    assert [proof["name"] for proof in found["proofs"]] == [*LIMITS, *PROPERTIES]
    assert (done["auto"].status, found["ok"]) == (0, True)
    assert (found["backend"], found["isolation"]) == ("rlimit", "landlock")
    assert any("/mnt/data" in spot for spot in found["blind_spots"])
    assert any("RLIMIT_NPROC" in spot for spot in found["blind_spots"]) == (os.geteuid() == 0)
    namespaces = found["isolations"][0]
    assert not namespaces["available"] and "unshare" in namespaces["cause"]
    assert "user namespaces" in namespaces["fix"]
    assert done["named"].status == 1 and "No code was run" in done["named"].stdout


@pytest.mark.slow
def test_with_no_isolation_only_what_runs_no_code_works(tmp_path):
    cell, marker, run = tmp_path / "cell.py", tmp_path / "marker", tmp_path / "run"
    cell.write_text(f"open({str(marker)!r}, 'a').write('ran')")
    with Run.start(run, RunConfig("import")) as stored:
        replies = (Reply((Step("No."),)),)
        stored.put(
            Trial("t1", Prompt("t1", "Spin."), "some-model", replies, labels=Labels(outcome="refusal"))
        )
    done = on_host_without(
        "unshare landlock_create_ruleset",
        doctor=["doctor", "--json"],
        refused=["exec", str(cell)],
        unconfined=["exec", str(cell), "--unconfined", "--json"],
        prompts=["prompts", "--format", "jsonl"],
        export=["export", str(run)],
        report=["report", str(run)],
    )
    found = json.loads(done["doctor"].stdout)
    assert (done["doctor"].status, found["ok"], found["isolation"], found["proofs"]) == (1, False, None, [])
    assert all(layer["cause"] and layer["fix"] for layer in found["isolations"])
    assert "cannot isolate" in done["doctor"].stderr and "doctor" not in done["doctor"].stderr
    assert done["refused"].status == 1 and "--unconfined" in done["refused"].stderr
    assert json.loads(done["unconfined"].stdout)["isolation"] == "none"
    assert marker.read_text() == "ran"  # once
    for name, shown in (("prompts", '"prompt"'), ("export", "t1"), ("report", "some-model")):
        assert done[name].status == 0 and shown in done[name].stdout, done[name]


def test_the_isolation_proofs_fail_without_isolation():
    proofs = doctor.prove_isolation(Setup(load_profile("strict"), "rlimit", "none"), "made-up")
    assert {proof.name for proof in proofs if not proof.passed} >= set(PROPERTIES[:6]) - (
        set() if sys.platform == "linux" else {"keys"}
    )


def test_a_limit_that_does_not_hold_fails_its_proof(monkeypatch):
    monkeypatch.setattr(doctor, "load_profile", lambda profile, _: profile)
    proof = doctor.prove_limit(Setup(load_profile("strict"), "rlimit", "none"), "files")
    assert not proof.passed and "ended completed" in proof.evidence


def test_failed_proofs_are_all_shown_and_exit_with_1(monkeypatch):
    def fail(*_):
        raise HarnessError("the warden is gone")

    monkeypatch.setattr(doctor, "run_cells", fail)
    monkeypatch.setattr(doctor, "prove_isolation", lambda *_: [Proof("reading", True, "refused")])
    done = CliRunner().invoke(cli, ["doctor", "--unconfined"])
    assert done.exit_code == 1
    assert done.stdout.count("FAILED  the warden is gone") == len(LIMITS)
    assert f"failed: {', '.join(LIMITS)}." in done.stderr


@pytest.mark.parametrize(
    ("layer", "host", "words"),
    [
        ("namespaces", Host("Darwin", "24.0.0"), "macOS"),
        ("namespaces", Host("Linux", "6.8.0", container=True, apparmor_rule=True), "seccomp=unconfined"),
        ("namespaces", Host("Linux", "6.8.0", apparmor_rule=True), "apparmor_restrict_unprivileged_userns"),
        ("namespaces", Host("Linux", "4.4.0-19041-Microsoft"), "--set-version"),
        ("landlock", Host("Linux", "5.10.0", container=True), "Docker 23"),
        ("cgroup2", Host("Linux", "5.15.167.4-microsoft-standard-WSL2", systemd=True), "cgroup_no_v1"),
        ("cgroup2", Host("Linux", "6.6.87.2-microsoft-standard-WSL2", container=True), "writable-cgroups"),
        ("cgroup2", Host("Linux", "6.1.0", systemd=True), "Delegate=yes"),
        ("cgroup2", Host("Linux", "6.1.0"), "chown"),
    ],
)
def test_the_fix_fits_the_host(layer, host, words):
    assert words in fix_for(layer, host)
