"""Without its listener, every call that the warden is asked about fails with ENOSYS."""

import os
from types import SimpleNamespace

from circle_kernel.kernel.warden.server import Warden


def test_the_listener_outlives_a_withdrawn_call_and_closes_when_all_have_ended():
    listener, sandbox = os.pipe()  # it polls as a listener does
    warden = SimpleNamespace(_questions=listener)
    Warden._answer(warden)
    assert warden._questions == listener
    os.close(sandbox)
    Warden._answer(warden)
    assert warden._questions is None
