"""The gauge on a real folder and real counters, with the warden held up at the worst moment."""

import os
from types import SimpleNamespace

import psutil

from circle_kernel.kernel.warden.disk import DiskGauge
from circle_kernel.units import MIB


def test_a_write_just_after_the_counters_were_read_is_not_lost(tmp_path):
    pending = [tmp_path / "f"]

    class HeldUp(psutil.Process):
        def io_counters(self):
            counters = super().io_counters()
            if pending:
                (path := pending.pop()).write_bytes(bytes(8 * MIB))
                path.unlink()
            return counters

    isolation = SimpleNamespace(root=str(tmp_path), writable=(), shared=None, hard_quota=False)
    notes = SimpleNamespace(piped_bytes=0, held_bytes=0)
    tree = SimpleNamespace(init=psutil.Process(), members={})
    gauge = DiskGauge(isolation, quota := os.open(tmp_path, os.O_RDONLY), tree, notes)
    gauge._only_streams = lambda *_: False  # pytest's own descriptors are not the code's
    gauge.read_writes([])
    tree.init = HeldUp()
    gauge.read_writes([])
    gauge.read_writes([])
    os.close(quota)
    assert 8 * MIB <= gauge.written_bytes < 9 * MIB
