import asyncio
import base64
import sys

import pytest

PNG = b"\x89PNG\r\n\x1a\n\0"


def test_the_official_client_keeps_state_moves_files_and_carries_on_after_a_limit(tmp_path):
    mcp = pytest.importorskip("mcp", reason="the `mcp` extra is not installed")
    (folder := tmp_path / "shared").mkdir()
    (folder / "in.csv").write_text("6,7")
    (folder / ".env").write_text("private")
    (tmp_path / "outside").write_text("private")
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "door").symlink_to(tmp_path)
    arguments = f"-m circle_kernel mcp --profile strict --set memory=200MiB --folder {folder}".split()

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
        server = mcp.StdioServerParameters(
            command=sys.executable, args=arguments, env={"CIRCLE_KERNEL_BUDGET": str(tmp_path)}
        )
        async with asyncio.timeout(120), mcp.Client(server) as client:
            await play(client)

    asyncio.run(connect())
