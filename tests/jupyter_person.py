"""Someone at a limited kernel, through a client that knows nothing of us."""

import queue
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from jupyter_client.manager import KernelManager

from circle_kernel.cli import cli


def kernels(*arguments):
    return CliRunner().invoke(cli, ["kernels", *map(str, arguments)])


@contextmanager
def installing_in(folder):
    """Kernels are installed and found there, and not among the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_DATA_DIR", "JUPYTER_PATH"):
            patch.setenv(name, str(folder))
        yield


class Person:
    def __init__(self, *settings, cwd=None, **config):
        assert kernels("install", "--name", "tiny", *(f"--set={one}" for one in settings)).exit_code == 0
        self.manager = KernelManager(kernel_name="circle-tiny")
        self.manager.kernel_spec.metadata["kernel_provisioner"]["config"] |= config
        self.manager.start_kernel(cwd=cwd)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def run(self, code, interrupt=False):
        """All that the cell shows."""
        shown = ""
        for content in (message["content"] for message in self.messages(code)):
            shown += content.get("text", "") + content.get("ename", "")
            if interrupt and "text" in content:
                self.manager.interrupt_kernel()
        return shown

    def messages(self, code):
        """Until the cell ends or its kernel does."""
        request = self.client.execute(code, stop_on_error=False)
        for _ in range(300):
            alive = self.manager.is_alive()
            try:
                message = self.client.get_iopub_msg(timeout=0.1)
            except queue.Empty:
                if alive:
                    continue
                return
            if message["parent_header"].get("msg_id") == request:
                yield message
                if message["content"].get("execution_state") == "idle":
                    return
        raise AssertionError(f"the cell did not end: {code}")

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(60)

    def leave(self):
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel()
