"""A host on which another program holds the one seccomp listener, as WSL 2 does with mirrored networking."""

import subprocess
import sys

import pytest

from circle_kernel.confine.seccomp import LISTENER_TAKEN

TWICE = """
import ctypes
from circle_kernel.confine import seccomp
ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
held = seccomp.install([])
print("held", flush=True)
seccomp.install([])
"""


def test_the_cause_is_named():
    done = subprocess.run([sys.executable, "-c", TWICE], capture_output=True, text=True)
    if "held" not in done.stdout:
        pytest.skip("this host gives no seccomp listener")
    assert LISTENER_TAKEN in done.stderr
