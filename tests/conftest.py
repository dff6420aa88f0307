import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell ignores SIGINT in its background jobs, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Test processes do not queue behind each other, or behind a run on the same host.
os.environ["CIRCLE_KERNEL_BUDGET"] = f"tests-{os.getpid()}"
os.environ["CIRCLE_KERNEL_SPARE"] = "0"  # few tests would use one; tests/interpreter turns it on


@pytest.fixture(scope="session")
def recorded():
    """The folder of the paper's recorded answers, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "recorded"
    if not folder.is_dir():
        pytest.skip("the recorded answers (../shared/recorded) are absent")
    return folder


@pytest.fixture
def jupyter_home(tmp_path):
    from jupyter_person import installing_in  # it loads the product, which must see the variables above

    with installing_in(tmp_path / "jupyter"):
        yield
