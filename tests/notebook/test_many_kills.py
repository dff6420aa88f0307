"""Jupyter's own restarter, which gives up on a kernel that dies too often."""

import asyncio
import os
import threading

import pytest
from jupyter_client.ioloop import AsyncIOLoopKernelManager
from jupyter_person import kernels
from replay_samples import descendants, eventually
from traitlets.config import Config

from circle_kernel import choose_setup
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.relay import Relay

pytestmark = pytest.mark.slow
FILL = """
open('kept', 'w').close()
try: open('big', 'wb').write(bytes(2**21))
finally: [open(str(number), 'w').close() for number in range(100)]
"""


@pytest.fixture
def manager(jupyter_home):
    kernels("install", "--name=tiny", "--set=files=50", "--set=disk=1MiB")
    choose_setup()  # the template outlives its kernels
    before = descendants()
    yield AsyncIOLoopKernelManager(
        kernel_name="circle-tiny", config=Config(KernelRestarter={"time_to_dead": 3600})
    )
    assert eventually(lambda: descendants() <= before)


async def kill_and_poll(manager):
    """So no poll ever finds it alive."""
    await manager.provisioner.kill()
    await manager.provisioner.wait()
    await manager._restarter.poll()


def test_files_that_fill_the_quota_outlast_any_number_of_kills_and_go_at_shutdown(manager):
    async def life():
        await manager.start_kernel()
        (client := manager.client()).start_channels()
        try:
            await client.wait_for_ready(60)
            await client.execute_interactive(FILL, timeout=60)
            for _ in range(13):
                await kill_and_poll(manager)
                assert await manager.is_alive()
            await client.wait_for_ready(60)
            return await client.execute_interactive("open('kept')", timeout=60), os.path.dirname(manager.ip)
        finally:
            client.stop_channels()
            await manager.shutdown_kernel(now=True)

    reply, sandbox = asyncio.run(life())
    assert reply["content"]["status"] == "ok" and not os.path.exists(sandbox)


def test_a_shutdown_in_the_middle_of_a_restart_leaves_nothing(manager, monkeypatch):
    starting, go_on, start = threading.Event(), threading.Event(), Relay.start

    async def life():
        await manager.start_kernel()
        monkeypatch.setattr(Relay, "start", lambda relay: (starting.set(), go_on.wait(60), start(relay)))
        restart = asyncio.create_task(manager.restart_kernel(now=True))
        await asyncio.to_thread(starting.wait, 60)
        shutdown = asyncio.create_task(manager.provisioner.cleanup())
        await asyncio.sleep(0)
        go_on.set()
        with pytest.raises(HarnessError, match="shut down while it started"):
            await restart
        await shutdown

    asyncio.run(life())
    assert not manager.has_kernel and not os.path.exists(os.path.dirname(manager.ip))
