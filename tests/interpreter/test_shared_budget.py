import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from whole_runs import until

from circle_kernel.admission import Admission, Caller, Claim, NoRoom, ledger
from circle_kernel.errors import Cancelled
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.profiles import load_profile
from circle_kernel.records import Sample
from circle_kernel.units import GIB, MIB

SETUP, ONE_CORE = Setup(load_profile("strict"), "rlimit", "namespaces"), Claim(1, 1, 4 * GIB, GIB)
OTHER = f"""
import sys, time
from circle_kernel.admission.ledger import LEDGER, Claim
print(LEDGER.try_to_claim("other", Claim(1, 1), {ONE_CORE}), flush=True)
sys.stdin.readline()
while not LEDGER.try_to_claim("other", Claim(1, 1), {ONE_CORE}):
    time.sleep(0.01)
print("computing", flush=True)
sys.stdin.readline()
"""


def test_commands_take_turns_and_a_suspended_or_killed_one_blocks_nobody(monkeypatch, tmp_path):
    monkeypatch.setenv("CIRCLE_KERNEL_BUDGET", str(tmp_path))
    ours = ledger.Ledger()

    def may_compute():
        return ours.try_to_claim("ours", Claim(1, 1), ONE_CORE)

    assert may_compute()
    with psutil.Popen([sys.executable, "-c", OTHER], stdin=-1, stdout=subprocess.PIPE, bufsize=0) as other:
        assert other.stdout.readline() == b"False\n"
        ours.change("ours", None)
        assert not may_compute()  # the core is free, but the other asked first
        ours.change("ours", None)
        other.stdin.write(b"\n")
        assert other.stdout.readline() == b"computing\n"
        assert not may_compute()
        other.send_signal(signal.SIGSTOP)
        until(may_compute, 10)
        other.kill()
    ours.change("ours", None)
    assert not os.path.exists(ledger._path())


@pytest.mark.parametrize(
    "text", ["{", "[1]", '{"1": 2}', '{"-1": [0, [], null]}', '{"1": [0, "x", "y"]}', "\xff"]
)
def test_a_damaged_file_is_written_anew(text, monkeypatch, tmp_path):
    monkeypatch.setattr(ledger, "_path", lambda: str(tmp_path / "budget"))
    (tmp_path / "budget").write_text(text, "latin-1")
    ours = ledger.Ledger()
    assert ours.try_to_claim("ours", Claim(1, 1), ONE_CORE)
    ours.change("ours", None)
    assert not list(tmp_path.iterdir())


def test_idle_interpreters_never_stall_a_new_one_and_a_full_host_says_so():
    admission, caller = Admission(), Caller(lambda: False, 0.0)
    admission.capacity = Claim(1, 1, 600 * MIB, GIB)  # a whole budget fits only beside none
    for owner in range(3):
        admission.compute(owner, SETUP, caller)
        admission.hold(owner, SETUP, Sample(0, 0, 200 * MIB, 0, 0, 0, 0, 0))
    with pytest.raises(NoRoom, match="3 that are open"):
        admission.compute("more", SETUP, caller)
    admission.compute(0, SETUP, caller)
    stop = threading.Event()
    threading.Timer(0.01, stop.set).start()
    with pytest.raises(Cancelled):
        admission.compute(1, SETUP, Caller(stop.is_set, 0.0))
