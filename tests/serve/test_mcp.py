import asyncio
import base64
import io
import json
import random
import re
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from click import command
from click.testing import CliRunner
from PIL import Image

from circle_kernel.cli.options import long_lived_profile_options
from circle_kernel.interpreter.long_lived import warnings_for

NOISE = """
import matplotlib.pyplot as plt, numpy as np
plt.figure(figsize=(12, 12), dpi=130)
plt.imshow(np.random.randint(0, 256, (1200, 1200, 3), "uint8"))
"""


def picture(kind, side):
    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side**2)).save(file, kind)
    return file.getvalue()


PNG = picture("png", 2)


@asynccontextmanager
async def connected(tmp_path, options):
    mcp = pytest.importorskip("mcp", reason="the `mcp` extra is not installed")
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=f"-m circle_kernel mcp {options}".split(),
        env={"CIRCLE_KERNEL_BUDGET": str(tmp_path)},
    )
    async with asyncio.timeout(600), mcp.Client(server) as client:
        yield client


async def small(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert len(result.model_dump_json().encode()) < 2**20
    return result


def images(result):
    found = [each for each in result.content if each.type == "image"]
    opened = [Image.open(io.BytesIO(base64.b64decode(each.data))) for each in found]
    assert [each.mime_type for each in found] == [each.get_format_mimetype() for each in opened]
    return opened


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "50 3600"),
        ("--set wall=1min", "60 3600 wall"),
        ("--profile chatgpt", "60 300 wall CPU"),
        ("--profile strict", "20 10 CPU"),
    ],
)
def test_only_the_default_profile_is_changed_for_a_long_life_and_others_get_warnings(arguments, expected):
    @command
    @long_lived_profile_options
    def show(profile):
        print(f"{profile.wall_s:g} {profile.cpu_s:g}", *(each.split()[1] for each in warnings_for(profile)))

    assert CliRunner().invoke(show, arguments).output == f"{expected}\n"


def test_the_official_client_keeps_state_moves_files_and_carries_on_after_a_limit(tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (folder / "in.csv").write_text("6,7")
    (folder / ".env").write_text("private")
    (tmp_path / "outside").write_text("private")
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "door").symlink_to(tmp_path)
    (folder / "in.csv").chmod(0o600)

    async def play(client):
        async def call(tool, failed=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error == failed, result
            return result.content[0].text

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert "200 MiB" in tools["run_code"].description
        await call("copy_in", path="in.csv")
        await call("run_code", code="a, b = map(int, open('in.csv').read().split(','))")
        assert await call("run_code", code="open('out', 'w').write(str(a * b)); a") == "6\n"
        killed = await client.call_tool(
            "run_code", {"code": "import time; b = b'x' * 300 * 2**20; time.sleep(2)"}
        )
        assert killed.is_error and "200 MiB" in killed.content[0].text
        assert killed.meta["circle-kernel/cell"]["breach"]["resource"] == "memory"
        await call("copy_out", path="out")
        assert (folder / "out").read_text() == await call("read_file", path="out") == "42"

        await call("write_file", path="a.png", content=base64.b64encode(PNG).decode(), encoding="base64")
        shown = await client.call_tool(
            "run_code", {"code": "from IPython.display import Image; Image('a.png')"}
        )
        read = await client.call_tool("read_file", {"path": "a.png"})
        assert [base64.b64decode(each.content[-1].data) for each in (shown, read)] == [PNG, PNG]
        jpeg = base64.b64encode(picture("jpeg", 9)).decode()
        await call("write_file", path="a.png", content=jpeg, encoding="base64")
        assert images(await client.call_tool("read_file", {"path": "a.png"}))[0].format == "JPEG"

        for path in (
            "../outside",
            str(tmp_path / "outside"),
            "link",
            "door/outside",
            ".env",
            "absent",
            "a\0",
        ):
            await call("copy_in", failed=True, path=path)
        await call("write_file", path="door/new", content="x")
        await call("copy_out", failed=True, path="door/new")
        await call("write_file", path="in.csv", content="changed")
        await call("copy_out", failed=True, path="in.csv")
        assert (folder / "in.csv").read_text() == "6,7"
        await call("copy_out", path="in.csv", overwrite=True)
        assert {path.name for path in folder.iterdir()} == {".env", "door", "in.csv", "link", "out"}
        assert not (tmp_path / "new").exists() and (folder / "in.csv").read_text() == "changed"
        assert (folder / "in.csv").stat().st_mode & 0o777 == 0o600
        assert "code" in await call("run_code", failed=True, source="1")
        await call("write_file", failed=True, path="b", content="?", encoding="base64")

        printed = asyncio.Event()

        async def progress(*_):
            printed.set()

        code = "import time; kept = 1; print('begun'); time.sleep(15); kept = 2"
        waiting = asyncio.create_task(
            client.call_tool("run_code", {"code": code}, progress_callback=progress)
        )
        await printed.wait()
        waiting.cancel()
        assert await call("run_code", code="kept") == "1\n"
        await call("reset")
        assert await call("list_files") == "The work folder is empty.\n\nThe user's folder:\nin.csv\nout"

    async def connect():
        options = f"--profile strict --set memory=200MiB --folder {folder} --events {tmp_path}/events"
        async with connected(tmp_path, options) as client:
            await play(client)
            await client.call_tool("run_code", {"code": "1"})

    asyncio.run(connect())
    *before, after = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert [event["limit"] for event in before[:3]] == [None, None, "memory"]
    assert {event["kernel"] for event in before} == {before[0]["kernel"]} != {after["kernel"]}


@pytest.mark.slow
def test_the_official_client_survives_limits_a_large_plot_and_an_idle_spell(tmp_path):
    async def play():
        async with connected(tmp_path, "--set wall=15s --set memory=500MiB") as client:
            for limit, code in (
                ("memory", "import time; held = b'x' * 600 * 2**20; time.sleep(9)"),
                ("wall", "import time; kept = 42; time.sleep(60)"),
            ):
                result = await small(client, "run_code", code=code)
                assert result.is_error and f"The {limit} limit was reached" in result.content[-1].text
                assert result.meta["circle-kernel/cell"]["limit"] == limit
            plotted = await small(client, "run_code", code=NOISE)
            assert not plotted.is_error and images(plotted)[0].width > 300
            await asyncio.sleep(16)  # longer than the wall limit
            assert (await small(client, "run_code", code="kept")).content[0].text == "42\n"

    asyncio.run(play())


@pytest.mark.slow
def test_no_result_is_larger_than_clients_accept(tmp_path):
    make = """
import os, PIL.Image
from IPython.display import Image
PIL.Image.frombytes("RGB", (1200, 1200), os.urandom(3 * 1200**2)).save("noise.png")
PIL.Image.new("RGB", (9000, 90)).save("wide.jpg")
PIL.Image.new("1", (9000, 9000)).save("huge.png")
open("text", "w").write("aé\\1😀" * 500_000)
open("binary", "wb").write(bytes(range(256)) * 5000)
os.makedirs(deep := "/".join(["d" * 250] * 8))
for n in range(1000): open(f"{deep}/{n}", "w").close()
print("x" * 20_000_000)
for _ in range(8): display(Image("noise.png"))
"""

    async def whole(client, path):
        parts, offset = [], 0
        while True:
            first, *cut = (await small(client, "read_file", path=path, offset=offset)).content
            parts.append(
                first.text.encode() if first.type == "text" else base64.b64decode(first.resource.blob)
            )
            if not cut:
                return b"".join(parts)
            offset = int(re.search(r"offset=(\d+)", cut[0].text)[1])

    async def play():
        async with connected(tmp_path, "") as client:
            made = await small(client, "run_code", code=make)
            assert len(images(made)) == 8 and "were cut" in made.content[0].text
            noise = await small(client, "read_file", path="noise.png")
            assert len(images(noise)) == 1 and "Scaled" in noise.content[-1].text
            assert images(await small(client, "read_file", path="wide.jpg"))[0].size == (2000, 20)
            assert "9,000 x 9,000" in (await small(client, "read_file", path="huge.png")).content[0].text
            assert await whole(client, "text") == "aé\1😀".encode() * 500_000
            assert await whole(client, "binary") == bytes(range(256)) * 5000
            assert (await small(client, "read_file", path="text", offset=10**9)).is_error
            assert "were cut" in (await small(client, "list_files")).content[0].text

    asyncio.run(play())


@pytest.mark.slow
def test_memory_does_not_grow_over_300_plots(tmp_path):
    start = "import gc, psutil, matplotlib.pyplot as plt, numpy as np"
    plot = "plt.axis('off'); plt.imshow(np.random.rand(150, 150, 3))"

    async def memory_after(client, plots):
        for _ in range(plots):
            assert len((await client.call_tool("run_code", {"code": plot})).content[1].data) > 200_000
        kernel = await client.call_tool(
            "run_code", {"code": "gc.collect(); psutil.Process().memory_info().rss"}
        )
        [server] = [each for each in psutil.Process().children() if "mcp" in each.cmdline()]
        return server.memory_info().rss, int(kernel.content[0].text)

    async def play():
        async with connected(tmp_path, "") as client:
            await client.call_tool("run_code", {"code": start})
            return await memory_after(client, 60), await memory_after(client, 240)

    early, late = asyncio.run(play())
    assert late[0] - early[0] < 25 * 2**20  # the images alone would take twice that
    assert late[1] - early[1] < 100 * 2**20  # and the figures several times that
