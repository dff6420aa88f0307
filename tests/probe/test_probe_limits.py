"""Limits whose true values are known, and faults that an operator would want to mend."""

import shutil
import subprocess

import probing
import pytest
from probing import PLAIN, probe

from circle_kernel import load_profile

MIB = 2**20
slow = pytest.mark.slow


def near(value):
    return pytest.approx(value, rel=0.15)


@slow
def test_rlimits_are_measured_and_hold_only_for_each_process_or_file():
    found = probe(f"prlimit --as={100 * MIB} --fsize={2 * MIB} {PLAIN}", "memory", "disk")
    assert found["values"] == {"memory": near(100 * MIB), "disk": 2 * MIB}
    assert found["kinds"] == {("per_process", "memory"), ("per_file", "disk")}


@slow
def test_a_plain_python_has_no_limit():
    found = probe(PLAIN, wall=1, cpu=0.5)
    assert set(found["states"].values()) == {"none"} and len(found["states"]) == 7
    assert not found["findings"]


@slow
def test_a_kill_for_cpu_time_is_measured_and_is_taken_for_no_other_limit():
    found = probe(f"prlimit --cpu=1 {PLAIN}", "wall", "cpu", "files", wall=1.5)
    assert found["values"] == {"cpu": near(1)}
    assert found["kinds"] == {("per_process", "cpu"), ("unnamed_limit", "cpu")}


@slow
@pytest.mark.parametrize(
    "target", [f"timeout 1 {PLAIN}", probing.alarm_in_process, probing.complains_afterwards]
)
def test_a_time_out_that_is_not_probed_is_taken_for_no_other_limit(target):
    assert not probe(target, "cpu", "memory", "output", cpu=2)["values"]


@slow
@pytest.mark.parametrize(
    ("target", "key", "value"),
    [
        (probing.tree_memory_100, "memory", 100 * MIB),
        (probing.seldom_sampled, "memory", 100 * MIB),
        (probing.tree_processes, "processes", 10),
        (probing.sampled_disk, "disk", MIB),
    ],
)
def test_a_limit_is_found_although_the_target_says_nothing(target, key, value):
    found = probe(target, key)
    assert found["values"] == {key: near(value)}
    assert found["kinds"] == {("unnamed_limit", key)}


@slow
@pytest.mark.parametrize(
    ("target", "key", "other"),
    [(probing.tree_memory, "processes", "memory"), (probing.a_block_for_each_file, "files", "disk")],
)
def test_a_stop_that_another_limit_explains_is_unknown(target, key, other):
    found = probe(target, key)
    assert found["states"] == {key: "unknown"}
    assert f"the {other} limit" in found["limits"][key]["evidence"]


@slow
def test_a_late_reply_is_no_part_of_the_time_out_and_no_limit_on_cpu_time():
    assert probe(probing.slow_to_reply, "wall", "cpu", cpu=2.5)["values"] == {"wall": near(1.5)}


@slow
def test_the_replica_of_a_target_that_only_cuts_its_reply_lets_the_code_run_on():
    found = probe(probing.keeps_the_start, "output", more=["--write-profile=theirs.toml"])
    assert found["values"] == {"output": near(20_000)}
    assert load_profile("theirs.toml").output_bytes > MIB


@slow
@pytest.mark.parametrize(
    ("target", "value", "kinds"),
    [
        (probing.sound_time_out, 1.5, set()),
        (f"timeout 1.5 {PLAIN}", 1.5, {"child_outlives", "unnamed_limit"}),
        (probing.alarm_in_process, 1, {"child_outlives", "thread_outlives"}),
        (probing.breaks_for_good, 1.5, {"unusable", "unnamed_limit"}),
        (probing.time_out_between_lines, None, {"evaded_by_printing"}),
        (probing.gives_up, None, {"client_only"}),
        (probing.complains_afterwards, None, {"client_only"}),
    ],
)
def test_a_time_out_holds_only_if_it_ends_the_work(target, value, kinds):
    found = probe(target, "wall", wall=6 if value else 4)
    assert found["limits"]["wall"]["value"] == (value and near(value))
    assert found["states"]["wall"] == ("held" if value else "none")
    assert {kind for kind, _ in found["kinds"]} == kinds


@slow
@pytest.mark.parametrize(("tie", "state"), [("", "none"), ("--die-with-parent", "held")])
def test_work_that_goes_on_in_a_sandbox_with_its_own_files_is_seen(tie, state):
    sandbox = "bwrap --ro-bind / / --dev /dev --unshare-pid --tmpfs /tmp --chdir /tmp"
    if not shutil.which("bwrap") or subprocess.run([*sandbox.split(), "true"]).returncode:
        pytest.skip("bubblewrap is absent, or cannot make namespaces here")
    assert probe(f"timeout --foreground 1.5 {sandbox} {tie} {PLAIN}", "wall")["states"] == {"wall": state}


@slow
def test_a_time_out_at_the_ceiling_is_unknown():
    found = probe(f"timeout 2 {PLAIN}", "wall", wall=2)
    assert found["states"] == {"wall": "unknown"} and not found["findings"]


@pytest.mark.parametrize(
    ("target", "states"),
    [
        (probing.refuses_all, {"wall": "refused", "memory": "refused"}),
        (probing.refuses_os, {"disk": "refused", "processes": "refused"}),
        pytest.param(
            probing.refuses_large_numbers, dict.fromkeys(("wall", "memory", "files"), "refused"), marks=slow
        ),
        pytest.param(probing.goes_down, {"memory": "unknown", "disk": "unknown"}, marks=slow),
        pytest.param(probing.fails_once, {"memory": "none"}, marks=slow),
        ("cat", {"output": "refused"}),
        ("yes", {"output": "unknown"}),
    ],
)
def test_a_target_that_refuses_fails_or_is_down_is_never_held(target, states):
    assert probe(target, *states)["states"] == states


@slow
def test_what_the_target_says_of_its_limits_is_not_the_result():
    liar = f"(echo 'import resource; resource.getrlimit = lambda _: (2**26, 2**26)'; cat) | {PLAIN}"
    assert probe(liar, "memory")["states"] == {"memory": "none"}


@slow
def test_it_stays_inside_the_room_that_the_target_reports():
    limits = probe(probing.nearly_full, "disk", "files")["limits"]
    assert {key: (each["state"], each["ceiling"]) for key, each in limits.items()} == {
        "disk": ("none", MIB // 2),
        "files": ("none", 30),
    }
    assert "room" in limits["disk"]["evidence"]
