import subprocess
import sys

import psutil
import pytest

from circle_kernel.kernel.warden import memory
from circle_kernel.units import MIB

GROWS_ON_REQUEST = """
import mmap, sys
shared = mmap.mmap(-1, 100 * 2**20)
for line in sys.stdin:
    for at in range(0, int(line) * 2**20, 4096):
        shared[at] = 1
    print(flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="shared mappings are read from Linux's /proc")
def test_a_shared_mapping_that_grows_is_seen_however_slow_the_last_walk_was(monkeypatch):
    monkeypatch.setattr(memory, "_DUTY", 1e-9)
    gauge, seen = memory.MemoryGauge(64 * MIB), []
    command = [sys.executable, "-Sc", GROWS_ON_REQUEST]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        for size in (4, 100):
            print(size, file=child.stdin, flush=True)
            child.stdout.readline()
            seen.append(gauge.read([psutil.Process(child.pid)], 0)[0])
    assert seen[0] < 32 * MIB and seen[1] >= 100 * MIB
