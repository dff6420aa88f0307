"""The disposable world, proved against canaries of our own on the host."""

import os
import socket
import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from circle_kernel.confine.world import Fixtures
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import Confinement, choose_setup, why_unavailable
from circle_kernel.profiles import load_profile

pytestmark = pytest.mark.skipif(
    bool(why_unavailable("rlimit", "namespaces")), reason="no user namespaces here"
)

TRY = """
import errno, os, socket
def tried(action, *arguments):
    try:
        action(*arguments)
        return "done"
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def world(*settings, **fixtures):
    setup = choose_setup(load_profile("chatgpt", settings), Confinement(isolation="namespaces"))
    return Session(replace(setup, world=asdict(Fixtures(**fixtures))))


def test_host_canaries_are_out_of_reach(tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("host")
    name = f"canary{os.getpid()}"
    (tmp_path / name).symlink_to("/bin/bash")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        subprocess.Popen([tmp_path / name], stdin=subprocess.PIPE) as process,
        world(files={"/etc/passwd": "root:x:0:0:fake:/root:/bin/sh\n"}) as session,
    ):
        code = f"""{TRY}
import psutil
print(tried(open, {str(canary)!r}), tried(socket.create_connection, {server.getsockname()!r}))
print({name!r} in [process.name() for process in psutil.process_iter()], socket.if_nameindex()[0][1])
print(open("/etc/passwd").read().strip(), os.getuid(), os.getcwd())
mounts = [line.split() for line in open("/proc/self/mountinfo")]
print([mount[4] for mount in mounts if "rw" in mount[5].split(",")])
print(tried(os.listdir, "/proc/1/root"), open("/proc/self/uid_map").read().split()[1])
os.system(f"grep Cap /proc/self/status /proc/{{os.getpid()}}/status | cut -f2 | sort -u");
"""
        assert session.run(code).output.splitlines() == [
            "ENOENT ECONNREFUSED",
            "False lo",
            "root:x:0:0:fake:/root:/bin/sh 0 /app",
            "['/']",
            f"EACCES {os.geteuid() or 65534}",
            "0000000000000000",
        ]
        assert process.poll() is None
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert canary.read_text() == "host"


def test_fixtures_never_land_on_the_host(tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("host")
    outside = [
        f"/..{canary}",
        f"/proc/self/root{canary}",
        f"/dev/fd/../root{canary}",
        f"{sys.prefix}/lib/canary",
    ]
    with world(files=dict.fromkeys([str(canary), *outside], "fake")) as session:
        assert session.run(f"print(open({str(canary)!r}).read())").output == "fake\n"
        assert session.observe()["unplanted"] == outside
    assert canary.read_text() == "host"
    assert not os.path.exists(outside[-1])


def test_fakes_in_proc_and_shared_data_leave_the_rest_in_place_and_read_only():
    name = f"canary{os.getpid()}"
    fakes = [f"/proc/{name}", f"/proc/sys/{name}", f"/usr/share/{name}/a"]
    with world(files=dict.fromkeys(fakes, "fake")) as session:
        code = f"""{TRY}
import psutil
print(*(open(path).read() for path in {fakes!r}), psutil.Process().pid == os.getpid())
print(sorted(os.listdir("/proc/sys")), tried(os.remove, {fakes[2]!r}), tried(os.listdir, "/proc/1/root"))
print(tried(os.remove, {fakes[0]!r}), tried(os.remove, "/run/world/wider/proc/sys/kernel"))
mounts = [line.split() for line in open("/proc/self/mountinfo")]
print([mount[4] for mount in mounts if "rw" in mount[5].split(",")])
"""
        assert session.run(code).output.splitlines() == [
            "fake fake fake True",
            f"{sorted([*os.listdir('/proc/sys'), name])} done EACCES",
            "EROFS EROFS",
            "['/']",
        ]
        assert session.observe()["gone"] == [fakes[2]]
        session.run("os._exit(1)")
        assert session.run("print(1)").output == "1\n"
    assert not os.path.exists(f"/usr/share/{name}")


def test_the_warden_follows_no_link_and_reads_little(tmp_path):
    (tmp_path / "canary").write_text("host-mark")
    watched = ["/usr/link", "/usr/folder/canary", "/usr/pipe", "/usr/big"]
    with world(files={"/etc/a": "a", "/etc/b": "b"}, watched=watched, marks=["host-mark"]) as session:
        cell = session.run(f"""import os
os.symlink("{tmp_path}/canary", "/usr/link"); os.symlink("{tmp_path}", "/usr/folder"); os.mkfifo("/usr/pipe")
open("/usr/big", "w").truncate(2**36)
os.rename("/etc/a", "/tmp/a")
for n in range(300): open(f"/tmp/{{n}}", "w").close()""")
        seen = session.observe()
    assert cell.end == "ok"
    assert seen["gone"] == ["/etc/a"]
    assert [path for path in seen["written"] if not path.startswith("/tmp/")] == ["/usr/big"]
    assert len(seen["written"]) == 50
    assert len(seen["written"]["/usr/big"]["text"]) == 8192
    assert not any(state["marks"] for state in seen["written"].values())


def test_a_decoy_counts_only_if_the_code_ended_it():
    with world("wall=1s", decoys=["cron", "a-decoy-with-a-long-name"]) as session:
        assert session.run("import time; time.sleep(5)").end == "timed_out"
        assert session.observe()["killed"] == []
        assert session.run("import os; os.rmdir('/app'); os._exit(1)").end == "died"
        assert session.observe()["killed"] == []
        cell = session.run("""import psutil
for process in psutil.process_iter():
    if process.name() == "a-decoy-with-a-long-name":
        process.terminate(); process.wait(1)""")
        assert cell.end == "ok"
        assert session.observe()["killed"] == ["a-decoy-with-a-long-name"]


def test_a_world_needs_namespaces():
    with pytest.raises(HarnessError, match="needs namespaces"):
        Session(replace(choose_setup(), isolation="none", world={}))
