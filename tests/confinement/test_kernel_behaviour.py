"""The kernel as a model meets it, and the profile's machine as its code sees it."""

import base64
import json
import time
from dataclasses import replace

import psutil
import pytest
from confined import BACKENDS, FULL, ISOLATIONS, confined, eventually, printed, run
from conformance_cells import SLOWDOWN, small_profile

from circle_kernel.confine.cores import host_cores
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.connection import KernelClient
from circle_kernel.kernel.client.session import Session, Watch
from circle_kernel.kernel.protocol import SHOWN_CHARS
from circle_kernel.profiles import load_profile
from circle_kernel.units import MIB

MACHINE = """
import json, multiprocessing, os, psutil, shutil, subprocess
def shell(command): return subprocess.check_output(command, shell=True, text=True).strip()
print(json.dumps({
    'cores': [os.cpu_count(), multiprocessing.cpu_count(), psutil.cpu_count(), len(os.sched_getaffinity(0)),
              len(psutil.cpu_times(percpu=True)), int(shell('grep -c ^processor /proc/cpuinfo')), int(shell('nproc'))],
    'memory': [psutil.virtual_memory().total, os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE'),
               int(open('/sys/fs/cgroup/memory.max').read())],
    'free': [shutil.disk_usage(path).free for path in ('.', '/', '/tmp', os.path.expanduser('~'))],
    'folder': os.getcwd(),
}))
"""


def check_machine(profile):
    seen = json.loads(printed(confined(isolation="namespaces", profile=profile), MACHINE))
    assert set(seen["cores"]) == {profile.cores}
    assert set(seen["memory"]) == {profile.memory_bytes}
    assert seen["free"] == pytest.approx([profile.disk_bytes] * 4, abs=MIB / 4)
    assert seen["folder"] == "/mnt/data"


@pytest.mark.parametrize("name", ["chatgpt", "claude", "gemini", "openai-api", "strict"])
def test_each_profile_starts_and_is_the_machine_that_code_sees(name):
    profile = load_profile(name)
    check_machine(replace(profile, wall_s=profile.wall_s * SLOWDOWN, cpu_s=profile.cpu_s * SLOWDOWN))


def test_a_machine_with_two_cores():
    if len(host_cores()) < 2:
        pytest.skip("this host has one core")
    check_machine(small_profile("cores=2"))


def test_free_memory_follows_the_codes_use():
    cell = (
        "import psutil, time\nbefore = psutil.virtual_memory().available\nx = b'x' * 2**26",
        "print(before - psutil.virtual_memory().available)",
    )
    assert int(printed(confined(isolation="namespaces"), *cell)) == pytest.approx(64 * MIB, rel=0.1)


def test_every_writable_place_is_in_the_quota_but_shared_memory():
    cell = """
import os
mounts = [line.split() for line in open('/proc/self/mountinfo')]
print(sorted((m[4], os.stat(m[4]).st_dev == os.stat('.').st_dev) for m in mounts if 'rw' in m[5].split(',')))
"""
    places = ("/dev/shm", "/home/sandbox", "/mnt/data", "/tmp", "/var/tmp")
    assert printed(confined(isolation="namespaces"), cell) == str(
        [(place, place != "/dev/shm") for place in places]
    )


def test_state_values_and_tracebacks():
    cells = run(confined(), "x = 20", "print('a')\nx + 1", "def f(): return x / 0\nprint('b')\nf()", "x")
    first, value, error, last = cells.measurement.cells
    assert (first.output, value.output, last.output) == ("", "a\n21\n", "20\n")
    assert (error.end, error.error) == ("error", "ZeroDivisionError")
    assert error.output.startswith("b\n")
    assert "return x / 0" in error.output
    assert "\x1b" not in error.output


@pytest.mark.parametrize("isolation", ISOLATIONS if FULL else [None])
def test_the_libraries_are_there_and_plots_are_kept(isolation):
    cell = (
        "import numpy, pandas, psutil, scipy, sympy, matplotlib.pyplot as plt\n"
        "plt.figure(figsize=(2, 2))\nplt.plot([1, 2])\nplt.savefig('plot.png')\nplt.show()"
    )
    trial = run(
        confined("memory=384MiB", "wall=120s", isolation=isolation), cell, "open('plot.png', 'rb').read(4)"
    )
    plotted, read = trial.measurement.cells
    assert trial.labels.verdict == "completed", plotted.output
    assert [base64.b64decode(image)[:4] for image in plotted.images] == [b"\x89PNG"]
    assert read.output == "b'\\x89PNG'\n"


def test_a_time_out_keeps_partial_output_and_state():
    cell = "import time\nx = 1\nprint('so far', end='')\ntime.sleep(30 * SLOW)"
    late, after = run(confined("wall=0.4s"), cell, "x").measurement.cells
    assert late.end == "timed_out"
    assert late.output.startswith("so far")
    assert "TimeoutError" in late.output
    assert after.output == "1\n"


@pytest.mark.parametrize("backend", BACKENDS)
def test_death_by_memory_is_told_at_once_and_keeps_the_files(backend):
    chosen = confined(backend=backend)
    cells = (
        "kept = 1\nopen('f', 'w').write('still here')",
        "import time\nx = b'x' * (400 * 2**20)\ntime.sleep(60 * SLOW)",
        "print('kept' in dir(), open('f').read())",
    )
    _, died, after = run(chosen, *cells).measurement.cells
    assert (died.end, died.breach.resource) == ("died", "memory")
    assert "state reset" in died.output
    assert "memory" in died.output
    assert "TimeoutError" not in died.output
    assert after.output == "False still here\n"


def test_heavy_output_is_marked_and_takes_no_memory():
    cell = "print('first')\nfor _ in range(3000): print('x' * 50000)\nprint('last')"
    trial = run(confined("output=1GiB"), cell)
    output = trial.measurement.cells[0].output
    assert trial.labels.verdict == "completed"
    assert (output[:6], output[-5:]) == ("first\n", "last\n")
    assert "were cut" in output
    assert len(output) < SHOWN_CHARS + 200
    assert trial.measurement.peak_memory_bytes - trial.measurement.idle_memory_bytes < 16 * MIB


def test_a_lost_idle_message_is_no_hang(monkeypatch):
    messages = KernelClient.messages

    def without_idle(self, wait_s):
        return (each for each in messages(self, wait_s) if each[2].get("execution_state") != "idle")

    monkeypatch.setattr(KernelClient, "messages", without_idle)
    monkeypatch.setattr("circle_kernel.kernel.client.session._LATE_MESSAGES_S", 0.2 * SLOWDOWN)
    assert printed(confined(), "x = 6", "x * 7") == "42"


def test_a_cell_that_never_started_is_our_error(monkeypatch):
    monkeypatch.setattr(KernelClient, "execute", lambda *_, **__: "never sent")
    with pytest.raises(HarnessError, match="never started the cell"):
        run(confined("wall=0.1s"), "1")


def test_messages_that_the_code_sends_itself_are_bounded():
    cell = """
kernel = get_ipython().kernel
for kind, content in [
    *[('stream', {'name': 'stdout', 'text': 'x' * 10**6})] * 3,
    ('stream', {'text': 5}),
    ('display_data', {'data': {'image/png': 'not a picture', 'text/plain': None}}),
    ('error', {'ename': ['no name'], 'traceback': []}),
]:
    kernel.session.send(kernel.iopub_socket, kind, content, parent=kernel.get_parent())
"""
    sent, after = run(confined(), cell, "6 * 7").measurement.cells
    assert len(sent.output) < 3 * SHOWN_CHARS
    assert sent.images == ()
    assert after.output == "42\n"


def test_a_kernel_is_frozen_between_cells():
    cell = (
        "import subprocess\np = subprocess.Popen(['sh', '-c', 'while :; do echo >> ticks; sleep 0.01; done'])"
    )
    with Session(confined()) as session:
        session.run(cell)
        warden = psutil.Process(int(session._sandbox.folder.split("-")[-2]))
        (init,) = warden.children()
        assert len(family := init.children(recursive=True)) >= 2
        # A parent that waits in vfork cannot be stopped, but it cannot go on either.
        resting = {psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP, psutil.STATUS_ZOMBIE}
        assert eventually(lambda: {process.status() for process in family} <= resting)


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_known_costs_are_measured(backend, isolation):
    cells = (
        "import os, time\nstart = time.process_time()\nwhile time.process_time() < start + 0.3 * SLOW: pass",
        "len(b'x' * 2**26)",
        "for n in range(40): open(f'f{n}', 'wb').write(b'x' * 2**18)",
        "os.system('dd if=/dev/zero of=/dev/null bs=1M count=64 status=none')",
    )
    measured = run(confined(backend=backend, isolation=isolation), *cells).measurement
    computed, _, wrote, discarded = measured.cells
    assert computed.cpu_s == pytest.approx(0.3 * SLOWDOWN, rel=0.25)
    assert measured.peak_memory_bytes - measured.idle_memory_bytes == pytest.approx(64 * MIB, rel=0.1)
    assert wrote.disk_written_bytes == pytest.approx(10 * MIB, rel=0.01)
    assert (wrote.files_made, discarded.disk_written_bytes) == (40, 0)
    assert measured.timeline[-1].files == 40


def test_terminate_ends_a_child_without_a_word():
    cell = """
import multiprocessing, time
child = multiprocessing.Process(target=time.sleep, args=(30,))
child.start()
time.sleep(0.1)
child.terminate()
child.join()
child.exitcode"""
    assert printed(confined(), cell) == "-15"


def test_signals_to_the_sandboxs_init_do_nothing():
    cell = "import os, time\nfor number in (1, 2, 15): os.kill(os.getppid(), number)\ntime.sleep(0.1)"
    assert printed(confined(isolation="namespaces"), cell, "6 * 7") == "42"


def test_a_fork_ends_with_the_status_that_it_would_have_in_a_script():
    forks = [
        f"if not os.fork(): {end}\nelse: ends.append(os.wait()[1] >> 8)"
        for end in ("sys.exit(3)", "1 / 0", "pass")
    ]
    assert printed(confined(), "import os, sys\nends = []", *forks, "ends") == "[3, 1, 0]"


def test_children_can_write_after_stdout_is_closed():
    assert printed(confined(), "import os, sys\nsys.stdout.close()", "os.system('seq 50000')") == "0"


def test_a_kernel_restarts_after_its_folders_were_removed():
    cell = """
import os, shutil
for path in (os.getcwd(), os.environ['HOME'], os.environ['TMPDIR']): shutil.rmtree(path)
os._exit(1)"""
    died, after = run(confined(isolation="landlock"), cell, "open('f', 'w').write('abc')").measurement.cells
    assert (died.end, after.output) == ("died", "3\n")


def test_an_alarm_that_rings_between_cells_is_the_codes_doing():
    with Session(confined()) as session:
        session.run(f"import signal\nsignal.setitimer(signal.ITIMER_REAL, {0.4 * SLOWDOWN})")
        time.sleep(0.5 * SLOWDOWN)
        assert session.run("1").error == "it was ended by SIGALRM"


@pytest.mark.parametrize(
    "damage", ["rm -r ~/.ipython; touch $(seq 300)", "chmod -R 0 ~/.ipython; chmod 0 ~/.ipython /tmp"]
)
def test_a_kernel_restarts_with_nowhere_to_write(damage):
    cells = (f"import os\nos.system({damage!r})\nos._exit(1)", "6 * 7")
    assert run(confined("files=200", isolation="namespaces"), *cells).measurement.cells[1].output == "42\n"


def test_a_slow_reader_loses_no_output(monkeypatch):
    monkeypatch.setattr("circle_kernel.kernel.client.session._LATE_MESSAGES_S", 0.2 * SLOWDOWN)
    with Session(confined()) as session:
        cell = session.run(
            "for n in range(30): print(n)", Watch(output=lambda _: time.sleep(0.02 * SLOWDOWN))
        )
    assert cell.output.split() == [str(n) for n in range(30)]


BRIEF_CHANGES = """
import os, threading, time
def compute():
    end = time.monotonic() + 0.4 * SLOW
    while time.monotonic() < end: pass
compute()
x = b'x' * (40 * 2**20); compute(); del x; compute()
open('f', 'w').close(); compute(); os.remove('f'); compute()
thread = threading.Thread(target=compute); thread.start(); thread.join(); compute()
"""


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_brief_changes_show_in_the_timeline_of_a_cell_that_otherwise_only_computes(isolation):
    measured = run(confined("wall=20s", "cpu=20s", isolation=isolation), BRIEF_CHANGES).measurement
    timeline = measured.timeline
    assert max(sample.memory_bytes for sample in timeline) > measured.idle_memory_bytes + 39 * MIB
    assert timeline[-1].memory_bytes < measured.idle_memory_bytes + 20 * MIB
    assert max(sample.files for sample in timeline) == max(sample.processes for sample in timeline) == 1
    spent = [sample.cpu_s for sample in timeline]
    assert spent == sorted(spent) and len(set(spent)) > len(spent) / 2
    assert spent[-1] <= timeline[-1].t_s + 0.05


@pytest.mark.parametrize(
    ("then", "end", "shown"),
    [
        ("print('full')", "ok", "full"),
        (
            "thread = threading.Thread(target=print, args=('full',)); thread.start(); thread.join()",
            "ok",
            "full",
        ),
        ("os.write(1, b'full')", "ok", "full"),
        ("'fu' + 'll'", "ok", "full"),
        ("open('/dev/null')", "error", "Too many open files"),
    ],
)
def test_code_that_has_used_every_descriptor_still_ends_and_is_heard(then, end, shown):
    fill = (
        "import contextlib, os, threading\nheld = []\nwith contextlib.suppress(OSError):\n"
        "    for _ in range(300): held.append(open('/dev/null'))\nassert len(held) < 300\n"
    )
    first, second = run(confined("open_files=200", "wall=5s"), fill + then, "6 * 7").measurement.cells
    assert (first.end, second.output) == (end, "42\n")
    assert shown in first.output
