import os
import tempfile

import pytest

from circle_kernel.confine.inotify import Changes


def test_a_file_in_a_folder_below_is_seen(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    changes = Changes([str(tmp_path)])
    (tmp_path / "a" / "b" / "file").write_text("x")
    assert (changes.drain(), changes.made) == ((True, True), 1)


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="/dev/shm is not a mount of its own here")
def test_a_file_system_mounted_below_is_not_watched():
    changes = Changes(["/dev"])
    with tempfile.NamedTemporaryFile(dir="/dev/shm"):
        changes.drain()
    assert changes.made == 0
