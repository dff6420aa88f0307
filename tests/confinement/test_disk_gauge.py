"""The gauge on a real folder and real counters, with the warden held up at the worst moment."""

import os
from types import SimpleNamespace

import psutil
from confined import confined, run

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


def test_rewrites_in_one_cell_do_not_hide_a_reservation_in_the_next():
    rewrite = "for _ in range(8):\n    with open('same', 'wb') as file: file.write(bytes(2**20))"
    reserve = "import os; os.posix_fallocate(os.open('big', os.O_CREAT | os.O_RDWR), 0, 2**21)"
    first, second = run(confined(), rewrite, reserve).measurement.cells
    assert first.disk_written_bytes > 7 * MIB and 2 * MIB <= second.disk_written_bytes < 3 * MIB
