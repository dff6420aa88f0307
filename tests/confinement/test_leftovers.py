"""However a harness ends, its processes, cgroups, mounts and folders go with it."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from confined import BACKENDS, FULL, ISOLATIONS, confined, eventually, printed, run
from conformance_cells import slowed
from other_harness import cgroup_parents, child_cgroups, other_harness

from circle_kernel.confine.linux import stat_fields
from circle_kernel.confine.scratch import make_scratch, remove_tree
from circle_kernel.kernel.client.session import Session

# A daemon, a file, and a kernel that no signal but SIGKILL can end.
STUBBORN = """
import os, signal, time
open('kept', 'w').write('x')
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
os.system('setsid sleep %d &' % (60 * SLOW))
"""
ENDINGS = ("SIGINT", "SIGTERM", "SIGKILL", "SIGKILL-with-warden")
# Each needs a harness of its own, which takes seconds to start. No back end is named: the first that works.
_SOME = [
    (None, "landlock", "SIGINT"),
    (None, "namespaces", "SIGTERM"),
    (None, "landlock", "SIGKILL"),
    (None, "namespaces", "SIGKILL-with-warden"),
]
_ALL = [(backend, isolation, end) for backend in BACKENDS for isolation in ISOLATIONS for end in ENDINGS]


def running(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def family_with_daemon(pid):
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(pid).children(recursive=True)
        return family if any(process.name() == "sleep" for process in family) else []


def folders(parents):
    return [path for parent in parents for path in Path(parent).glob("circle-kernel-[0-9]*")]


def mounts_below(folder):
    return [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if folder in line]


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_normal_end(backend, isolation):
    with Session(confined(backend=backend, isolation=isolation)) as session:
        session.run(slowed(STUBBORN + "time.sleep(0.1 * SLOW)"))
        folder = Path(session._sandbox.folder)
        warden = psutil.Process(int(folder.name.split("-")[3]))
        family = family_with_daemon(warden.pid)
        made = [folder, *(Path(parent, folder.name) for parent in cgroup_parents(backend)[:2])]
        assert len(family) == 3  # init, the kernel and the daemon
        assert all(path.is_dir() for path in made)
    assert running(family) == []
    assert [path for path in made if path.exists()] == []
    assert mounts_below(str(folder)) == []
    assert eventually(lambda: not running([warden]))


@pytest.mark.parametrize(("backend", "isolation", "ending"), _ALL if FULL else _SOME)
def test_a_harness_that_is_signalled(backend, isolation, ending):
    chosen = confined("wall=60s", backend=backend, isolation=isolation)
    with child_cgroups(chosen.backend) as cgroups, other_harness(cgroups=cgroups) as harness:
        places = [harness.scratch, *cgroups]
        harness.start(run, chosen, STUBBORN + "time.sleep(50 * SLOW)")
        family = eventually(lambda: family_with_daemon(harness.process.pid), 60)
        assert len(family) == 5  # the template, the warden, init, the kernel and the daemon
        assert len(folders(places)) == len(places)
        if with_warden := ending.endswith("warden"):
            warden = psutil.Process(int(folders(places)[0].name.split("-")[3]))
            assert warden in family
            warden.suspend()  # so that it has no moment in which to clear up
        os.killpg(harness.process.pid, signal.Signals[ending.partition("-")[0]])
        if with_warden:
            warden.kill()
        harness.process.wait()
        eventually(lambda: not running(family))
        assert running(family) == []
        if with_warden:
            assert len(folders(places)) == len(places)
            with other_harness(cgroups=[_leaf(path) for path in cgroups], scratch=harness.scratch) as later:
                assert later.call(printed, chosen, "6 * 7") == "42"
        assert folders(places) == []
        assert mounts_below(harness.scratch) == []


def _leaf(cgroup):
    """A cgroup v2 folder that has been divided holds no process itself."""
    return next(map(str, Path(cgroup).glob("circle-kernel-harness")), cgroup)


def test_a_new_start_removes_only_what_is_abandoned(tmp_path):
    namespace = os.stat("/proc/self/ns/pid").st_ino
    parent = os.getppid()
    living = tmp_path / f"circle-kernel-{namespace}-{parent}-{stat_fields(parent)[19]}"
    reused_pid = tmp_path / f"circle-kernel-{namespace}-{parent}-{int(stat_fields(parent)[19]) + 1}"
    other_container = tmp_path / f"circle-kernel-{namespace + 1}-{parent}-0"
    unrelated = tmp_path / "circle-kernel-results"
    for folder in (living, reused_pid, other_container, unrelated):
        (folder / "inner").mkdir(parents=True)
    link = tmp_path / f"circle-kernel-{namespace}-{parent}-{int(stat_fields(parent)[19]) + 2}"
    link.symlink_to(unrelated)
    own = Path(make_scratch(str(tmp_path)))
    assert set(tmp_path.iterdir()) == {living, other_container, unrelated, link, own}
    assert (unrelated / "inner").is_dir()


def test_a_deep_or_locked_tree_is_removed(tmp_path):
    (tmp_path / "top").mkdir()
    descriptor = os.open(tmp_path / "top", os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("d", dir_fd=descriptor)
        descriptor, parent = os.open("d", os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(parent)
    os.close(descriptor)
    (tmp_path / "top" / "d").chmod(0)
    remove_tree(str(tmp_path / "top"))
    assert list(tmp_path.iterdir()) == []
