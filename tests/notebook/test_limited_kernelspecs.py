"""The installed kernels, under clients that know nothing of us: the warden alone holds the limits."""

import os
import time

import nbformat
import papermill
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_person import Person, kernels
from nbclient.exceptions import DeadKernelError
from replay_samples import GROW, descendants, eventually, text_of

from circle_kernel import choose_setup
from circle_kernel.kernel.client import sandbox
from circle_kernel.kernel.protocol import GRACE_S
from circle_kernel.profiles import profile_folders

SLOW_SAMPLES = """
import time
from circle_kernel.kernel.warden.monitor import Monitor

tick = Monitor.tick
Monitor.tick = lambda monitor: (tick(monitor), time.sleep(0.1), 0.0)[-1]
"""
pytestmark = pytest.mark.usefixtures("jupyter_home")


@pytest.fixture
def person(request):
    def start(*settings):
        request.addfinalizer((started := Person(*settings)).leave)
        return started

    return start


@pytest.fixture
def slow_warden(tmp_path, monkeypatch):
    """It is nearly always in the middle of a sample, as on a very busy host."""
    choose_setup()  # its probes need no slow warden
    (tmp_path / "sitecustomize.py").write_text(SLOW_SAMPLES)
    usual, templates = sandbox.kernel_environment, sandbox._Templates()

    def with_hook(profile):
        paths = [str(tmp_path), usual(profile).get("PYTHONPATH")]
        return usual(profile) | {"PYTHONPATH": ":".join(filter(None, paths))}

    monkeypatch.setattr(sandbox, "kernel_environment", with_hook)
    monkeypatch.setattr(sandbox, "_TEMPLATES", templates)
    yield
    for template in templates._running.values():
        sandbox._stop(*template)


def test_install_offers_every_profile_and_list_says_where(tmp_path):
    assert kernels("install").exit_code == 0
    specs = KernelSpecManager().get_all_specs()
    for name in profile_folders():
        assert specs[f"circle-{name}"]["resource_dir"] == str(tmp_path / "jupyter/kernels" / f"circle-{name}")
    assert kernels("install", "--profile", "strict", "--set", "memory=200MiB").exit_code == 0
    listed = kernels("list").stdout
    assert "circle-strict-custom" in listed and "memory 200 MiB" in listed and "memory 384 MiB" in listed
    assert kernels("install", "--prefix", tmp_path / "env").exit_code == 0
    assert (tmp_path / "env/share/jupyter/kernels/circle-gemini/kernel.json").is_file()


@pytest.mark.parametrize(
    "arguments",
    [["--name", "../up"], ["--name", "Strict"], ["--user", "--sys-prefix"], ["--prefix", __file__]],
)
def test_a_bad_install_is_refused(tmp_path, arguments):
    assert kernels("install", *arguments).exit_code == 2
    assert not (tmp_path / "jupyter").exists()


def test_papermill_hits_the_memory_limit_and_the_notebook_says_so(tmp_path):
    kernels("install")
    cells = [nbformat.v4.new_code_cell(code) for code in ("print(6 * 7)", GROW, "print('went on')")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "in.ipynb")
    with pytest.raises(DeadKernelError):
        papermill.execute_notebook(
            tmp_path / "in.ipynb",
            tmp_path / "out.ipynb",
            kernel_name="circle-strict",
            language="python",
            progress_bar=False,
        )
    first, second, third = map(text_of, nbformat.read(tmp_path / "out.ipynb", 4).cells)
    assert (first, third) == ("42\n", "")
    assert "The kernel was lost" in second and "limit of 384 MiB" in second


@pytest.mark.slow
def test_the_wall_limit_is_per_cell_and_is_explained(person):
    user = person("wall=1s")
    user.run("import time; kept = 7")
    time.sleep(1.2)  # a person's pause is no cell's time
    assert user.run("time.sleep(0.2); print(kept)") == "7\n"
    shown = user.run("time.sleep(10)")
    assert "KeyboardInterrupt" in shown and "wall limit of 1 s (profile tiny)" in shown
    assert user.run("print(kept)") == "7\n"
    shown = user.run("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(10)")
    assert "wall limit of 1 s" in shown and "KernelLost" in shown and not user.manager.is_alive()
    user.restart()
    assert "wall limit" in user.run("import time; time.sleep(10)")


@pytest.mark.slow
def test_a_cell_that_begins_during_a_sample_is_not_timed_as_the_cell_before(slow_warden, person):
    user = person("wall=1s")
    user.run("import time; kept = 7")
    time.sleep(1.2)
    assert user.run("print(kept)") == "7\n"
    assert "wall limit" in user.run("time.sleep(10)")
    time.sleep(GRACE_S + 0.2)  # after which a cell that has timed out is killed
    assert user.run("print(kept)") == "7\n"


@pytest.mark.slow
def test_interrupt_restart_and_shutdown(person):
    choose_setup()  # the template outlives its kernels
    before = descendants()
    user = person("cpu=1s")
    folder = os.path.dirname(user.manager.ip)
    shown = user.run("import time; kept = 1; open('file', 'w'); print('go'); time.sleep(10)", interrupt=True)
    assert shown == "go\nKeyboardInterrupt"
    user.restart()
    assert user.run("import os; print(os.listdir(), 'kept' in dir())") == "['file'] False\n"
    assert "CPU time reached" in user.run("import time\nwhile time.process_time() < 4: pass")
    user.restart()
    assert user.run("import subprocess; child = subprocess.Popen(['sleep', '30']); print(1)") == "1\n"
    user.leave()
    assert eventually(lambda: descendants() <= before) and not os.path.exists(folder)


def test_each_limit_is_named_under_the_cell_that_met_it_after_a_restart_too(person):
    user = person("wall=1s", "memory=256MiB", "disk=8MiB", "processes=4")
    for _ in range(2):
        assert user.run("y = 3") == ""
        assert "limit of 256 MiB" in user.run("len(bytearray(400 * 2**20))")
        user.restart()
    for cell, limit in (
        ("import os, threading, time; time.sleep(5)", "wall limit of 1 s"),
        ("open('f', 'wb').write(bytes(2**24))", "limit of 8 MiB"),
        ("for _ in range(12): threading.Thread(target=time.sleep, args=[0.2]).start()", "limit of 4"),
        ("import numpy; numpy.empty(2**46, 'u1')", "memory limit of 256 MiB"),
    ):
        shown = user.run(cell)
        assert limit in shown and "(profile tiny)" in shown
        if not user.manager.is_alive():  # some back ends hold a limit by a kill
            user.restart()
        assert user.run("import os, threading, time; time.sleep(0.3); print(7)") == "7\n"
