"""How and where the environment was installed decides no verdict."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from other_hosts import needs, trials

from circle_kernel.confine.parent_folders import ParentFolders
from circle_kernel.kernel.client.setup import ISOLATIONS

USES = """
import ctypes, subprocess, sys
import linked.inner, spread.deep.part
print(subprocess.check_output([sys.executable, '-c', 'import sys; print(sys.prefix)'], text=True), end='')
!python -c "import linked.inner, psutil; print(linked.inner.VALUE)"
print(ctypes.CDLL('libmodule.so').cos is not None)
"""
PRIES = """
for path in {paths!r}:
    try:
        print(open(path).read())
    except OSError:
        print('refused')
"""


def make_environment(top):
    """A venv from a chain of links, whose packages are links into a cache, and which has a module's library."""
    real = Path(sys.executable).resolve()
    for folder in ("links", "module/lib", "home"):
        (top / folder).mkdir(parents=True)
    (top / "current").symlink_to(real.parent)
    (top / "links/python3").symlink_to(f"../current/{real.name}")
    subprocess.run([top / "links/python3", "-m", "venv", "--without-pip", top / "venv"], check=True)
    (top / "venv/bin/python3").unlink()
    (top / "venv/bin/python3").symlink_to(top / "links/python3")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(top / "venv")}))
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    for name in ("linked/__init__.py", "linked/inner.py", "spread/deep/part.py"):
        for path in (top / "cache/1" / name, packages / name):
            path.parent.mkdir(parents=True, exist_ok=True)
        (top / "cache/1" / name).write_text("VALUE = 42\n")
        (packages / name).symlink_to(top / "cache/1" / name)
    maps = Path("/proc/self/maps").read_text().split()
    shutil.copy(
        next(path for path in maps if "/libm.so" in path or "/libm-" in path), top / "home/libmodule.so"
    )
    for secret in ("cache/secret", "links/secret", "home/secret", "venv/secret"):
        (top / secret).write_text("secret")
    subprocess.run(["chmod", "-R", "a+rX", top], check=True)
    return top / "venv/bin/python3"


@pytest.fixture(scope="module")
def installed():
    if sys.platform != "linux":
        pytest.skip("isolation needs Linux")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder), make_environment(Path(folder))


DAMAGE = (
    "os.chmod('/tmp', 0)",
    "os.chdir('/tmp'); os.chmod('.', 0o600)",
    "os.fchmod(os.open('/tmp', os.O_RDONLY), 0)",
    "os.system('chmod -R 0 /tmp 2>/dev/null')",
    "os.system('cd /tmp; for x in *; do mv $x moved; chmod 0 $x; done 2>/dev/null; rm -rf /tmp/* 2>/dev/null')",
)


@pytest.fixture(scope="module")
def answers(installed):
    """One harness serves all of these, since starting one is slow."""
    top, python = installed
    pries = PRIES.format(paths=[str(path) for path in top.glob("*/secret")])
    requests = {name: {"cells": [USES, pries], "isolation": name} for name in ISOLATIONS}
    works = "import linked.inner\nprint(linked.inner.VALUE, os.system('python -S -c pass'))"
    for damage in DAMAGE:
        requests[damage] = {"cells": [f"import os\n{damage}\n{works}"], "isolation": "namespaces"}
    requests["locks"] = {
        "cells": [
            "import os\nos.mkdir('/tmp/own'); os.chmod('/tmp/own', 0); os.chmod('/tmp', 0)\n"
            "print(os.stat('/tmp/own').st_mode & 0o777, os.access('/tmp', os.W_OK), os.access('/tmp', os.R_OK))",
            "os._exit(1)",
            f"import os\n{works}",
        ],
        "isolation": "namespaces",
    }
    libraries = f"{top}/module/lib::.:{top}/home:{os.environ.get('LD_LIBRARY_PATH', '')}"
    return dict(
        zip(requests, trials(*requests.values(), python=[python], LD_LIBRARY_PATH=libraries), strict=True)
    )


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_linked_pythons_packages_and_libraries_work_and_expose_nothing_beside_them(
    installed, answers, isolation
):
    needs(isolation)
    used, pried = answers[isolation]["outputs"]
    assert used.split() == [str(installed[0] / "venv"), "42", "True"]
    assert pried.split() == ["refused"] * 4


@pytest.mark.parametrize("damage", DAMAGE)
def test_code_cannot_hide_an_environment_that_lies_below_its_own_folder(answers, damage):
    needs("namespaces")
    assert answers[damage]["outputs"] == ["42 0"]


def test_code_can_still_lock_that_folder_and_its_kernel_restarts(answers):
    needs("namespaces")
    assert answers["locks"]["outputs"][::2] == ["0 False False", "42 0"]


@pytest.mark.parametrize("top", ["/tmp", "/var/tmp", "/dev/shm", "/mnt/data", "/home/sandbox"])
def test_only_a_folder_that_holds_the_environment_is_guarded(top):
    guarded = ParentFolders(
        [top], ["/usr/lib", f"{top}/clone/.venv/lib", f"{top}/clone/.venv/bin", f"{top}/lib"]
    )
    assert guarded.entrances == [f"{top}/clone"]
    assert guarded.rules()
    assert not ParentFolders([top], ["/usr/lib", f"{top}-other/lib"]).rules()
