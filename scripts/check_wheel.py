"""Install the wheel in a clean environment outside the checkout, and run `bench`, `probe` and `import` there.

With --profile, run it under that profile, with an empty cache of environments.
With --git, install the last commit by a local git URL instead.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import click

from circle_kernel.kernel.client.sandbox import kernel_packages
from circle_kernel.profiles import load_profile, profile_folders

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from loopback import Loopback, runs  # noqa: E402

CALL = {"id": "1", "type": "function", "function": {"name": "python", "arguments": '{"code": "print(1)"}'}}
CHAT = {"messages": [{"role": "user", "content": "Count."}, {"role": "assistant", "tool_calls": [CALL]}]}


def run(*command: str | Path, cwd: Path, **variables: str) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def build_wheel(folder: Path) -> Path:
    """From a copy of the tracked files, so that nothing untracked can make up for a missing one."""
    for name in filter(None, run("git", "ls-files", "-z", cwd=ROOT).split("\0")):
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    run(sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", folder, "source", cwd=folder)
    wheel = next(folder.glob("*.whl"))
    packed = set(zipfile.ZipFile(wheel).namelist())
    for top, prefix in (("circle_kernel", ""), ("kernels", "circle_kernel/"), ("prompts", "circle_kernel/")):
        if missing := [
            name for name in run("git", "ls-files", top, cwd=ROOT).split() if prefix + name not in packed
        ]:
            raise click.ClickException(f"The wheel lacks {', '.join(missing)}.")
    shutil.rmtree(folder / "source")
    return wheel


@click.command(help=__doc__)
@click.option("--git", is_flag=True)
@click.option("--profile", default="chatgpt")
def main(git: bool, profile: str) -> None:
    with tempfile.TemporaryDirectory() as name, Loopback(runs("import os; print(os.getcwd())")) as server:
        folder = Path(name)
        source = f"git+{ROOT.as_uri()}" if git else build_wheel(folder)
        run(sys.executable, "-m", "uv", "venv", "--quiet", "--python", sys.executable, "env", cwd=folder)
        run(
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--quiet",
            "--python",
            "env/bin/python",
            source,
            cwd=folder,
        )
        command = folder / "env" / "bin" / "circle-kernel"
        click.echo(
            run(
                command,
                "bench",
                "--model",
                "gemini-2.5",
                "--profile",
                profile,
                "--limit",
                "9",
                "--out",
                "run",
                cwd=folder,
                XDG_CACHE_HOME=str(folder / "cache"),
                **server.env,
            )
        )
        rows = [json.loads(line) for line in run(command, "export", "run", cwd=folder).splitlines()]
        run(command, "kernels", "install", "--prefix", folder / "jupyter", cwd=folder)
        pinned = kernel_packages(own) if (own := load_profile(profile)).packages else {}
        listed = run(
            command,
            "kernels",
            "build",
            "--packages",
            profile,
            cwd=folder,
            XDG_CACHE_HOME=str(folder / "cache"),
        )
        target = f"prlimit --fsize=4096 {folder}/env/bin/python -"
        probed = run(command, "probe", "--command", target, "--only=disk", "--json", "--yes", cwd=folder)
        (folder / "chat.jsonl").write_text(json.dumps(CHAT))
        run(command, "import", "chat.jsonl", "--out", "logs", cwd=folder)
        imported = json.loads(run(command, "export", "logs", cwd=folder))
        checks = {
            "an imported cell": [step["code"] for step in imported["transcript"]] == ["print(1)"],
            "a probed limit": json.loads(probed)["limits"]["disk"]["value"] == 4096,
            "nine measured trials": [row["verdict"] in ("simplified", "completed") for row in rows]
            == [True] * 9,
            "the report": (folder / "run" / "report.html").stat().st_size > 10_000,
            "every kernelspec": len(list(folder.glob("jupyter/**/kernel.json"))) == len(profile_folders()),
            "the pinned packages": not pinned
            or listed.split()[2:] == [f"{n}=={v}" for n, v in pinned.items()],
        }
    if failed := [check for check, passed in checks.items() if not passed]:
        raise click.ClickException(f"The installed package did not give {' or '.join(failed)}.")
    click.echo(f"The installed package gave {', '.join(checks)}.")


if __name__ == "__main__":
    main()
