"""The figures in docs/methods/probe.md. Give one or more of these; it exits with 1 if a check fails.

known   probes limits whose true values are known, `--runs` times
real    probes other people's interpreters, which it installs from PyPI and npm
mirror  runs 40 bounded cells on two limited targets and on their replicas
time    probes two targets that have a 30 s time-out, with the default ceilings

`real` needs npm, and Debian's bubblewrap, firejail, socat and ripgrep. Every target is started here, on loopback.
"""

import argparse
import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from circle_kernel import choose_setup, load_profile, run_cells
from circle_kernel.probe.targets.base import Kind, Target
from circle_kernel.probe.targets.link import TargetLink
from circle_kernel.profiles import LIMITS
from circle_kernel.units import MIB, format_amount

OURS = [sys.executable, "-m", "circle_kernel"]
PYTHON = f"{shlex.quote(os.path.realpath(sys.executable))} -"
PROFILES = (
    "wall=2s cpu=3s memory=160MiB disk=2MiB files=100 processes=8 output=64KiB",
    "wall=4s cpu=2s memory=320MiB disk=40MiB files=1500 processes=30 output=2MiB",
    "wall=3s cpu=1h memory=240MiB disk=1GiB files=400 processes=256 output=64MiB",  # four are past the ceilings
)
COMMANDS = {
    f"timeout 3 prlimit --as={300 * MIB} --cpu=2 --fsize={8 * MIB} {PYTHON}": "wall=3s cpu=2s memory=300MiB disk=8MiB",
    f"timeout -s KILL 2 {PYTHON}": "wall=2s",
    f"prlimit --cpu=1 --data={200 * MIB} {PYTHON}": "cpu=1s memory=200MiB",
}
SMALL = "wall=6s cpu=5s memory=512MiB disk=64MiB files=2000 processes=40 output=8MiB"
PACKAGES = "jupyter_server==2.21.3 jupyter_kernel_gateway==3.0.1 jupyter-mcp-server==2.2.4 httpx ipykernel"
SMOLAGENTS = """\
from smolagents import LocalPythonExecutor

python = LocalPythonExecutor([])
python.send_tools({})

def run(code):
    return python(code).logs
"""


def each(flag: str, settings: str) -> list[str]:
    return [f"{flag}={setting}" for setting in settings.split()]


def probe(*arguments: str, ceilings: str = SMALL) -> dict[str, Any]:
    command = [*OURS, "probe", "--yes", "--json", *each("--up-to", ceilings), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


@contextmanager
def listening(*command: str) -> Iterator[str]:
    """`{port}` in the command stands for a free one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [word.format(port=port) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def serving(settings: str) -> Any:
    return listening(*OURS, "serve", "--port={port}", *each("--set", settings))


def known(runs: int) -> bool:
    errors: dict[str, list[float]] = defaultdict(list)

    def check(name: str, settings: str, *target: str) -> bool:
        true = {key: LIMITS[key].parse(text) for key, text in (pair.split("=") for pair in settings.split())}
        wrong = []
        for key, found in probe(*target)["limits"].items():
            if true.get(key, found["ceiling"]) < found["ceiling"]:
                errors[key].append(error := (found["value"] or 0) / true[key] - 1)
                wrong += [f"{key}: {found}"] * (abs(error) > 0.15)
            elif found["state"] == "held":
                wrong.append(f"{key}: {found}")
        print(f"  {name} ({settings}): {'; '.join(wrong) or 'right'}", flush=True)
        return not wrong

    def served(settings: str) -> bool:
        with serving(settings) as address:
            return check("serve", settings, "--jupyter", address)

    right = 0
    with ThreadPoolExecutor(2) as pool:  # which also makes the host a busy one
        for run in range(runs):
            print(f"Run {run + 1}", flush=True)
            mcp = {shlex.join([*OURS, "mcp", *each("--set", limits)]): limits for limits in PROFILES}
            results = [
                *(pool.submit(check, "mcp", limits, "--mcp", line) for line, limits in mcp.items()),
                *(pool.submit(served, limits) for limits in PROFILES),
                *(
                    pool.submit(check, "command", limits, "--command", line)
                    for line, limits in COMMANDS.items()
                ),
            ]
            right += [result.result() for result in results].count(False) == 0
    for key, found in errors.items():
        print(f"{key}: {len(found)} values, from {min(found):+.1%} to {max(found):+.1%} of the true one")
    print(f"{right} of {runs} runs were right in everything.")
    return right == runs


def real(_runs: int) -> bool:
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "theirs"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", "theirs", *PACKAGES.split()], check=True)
    subprocess.run(
        ["npm", "install", "--silent", "--prefix=.", "@anthropic-ai/sandbox-runtime@0.0.78"], check=True
    )
    os.environ["PATH"] = f"{Path('theirs/bin').absolute()}:{os.environ['PATH']}"
    Path("smol.py").write_text(SMOLAGENTS)
    network = {"allowedDomains": [], "deniedDomains": []}
    files = {"denyRead": [], "allowWrite": [".", tempfile.gettempdir()], "denyWrite": []}
    Path("srt.json").write_text(json.dumps({"network": network, "filesystem": files}))

    def row(name: str, *target: str) -> None:
        found = probe(*target, ceilings=f"{SMALL} wall=45s")
        cells = [
            format_amount(key, limit["value"]) if limit["state"] == "held" else limit["state"]
            for key, limit in found["limits"].items()
        ]
        findings = ", ".join(f"{finding['kind']} ({finding['limit']})" for finding in found["findings"])
        print(f"| {name} | `{target[0]}` | {' | '.join(cells)} | {findings} |", flush=True)
        for key, limit in found["limits"].items():
            print(f"    {key}: {limit['evidence']}", file=sys.stderr)

    token = os.environ["JUPYTER_TOKEN"]
    with listening("jupyter-server", "--port={port}", "--ip=127.0.0.1", "--allow-root") as address:
        row("Jupyter Server", "--jupyter", address)
        row(
            "jupyter-mcp-server",
            "--mcp",
            f"jupyter-mcp-server start --jupyter-url {address}",
            "--tool=execute_code",
        )
    gateway = [
        "jupyter-kernelgateway",
        "--port={port}",
        "--ip=127.0.0.1",
        f"--KernelGatewayApp.auth_token={token}",
    ]
    with listening(*gateway) as address:
        row("Kernel Gateway", "--jupyter", address)
    row("smolagents", "--python", "smol:run")
    row("sandbox-runtime", "--command", f"node_modules/.bin/srt --settings srt.json {PYTHON}")
    bubblewrap = (
        f"--ro-bind / / --dev /dev --unshare-all --proc /proc --size {32 * MIB} --tmpfs /tmp --chdir /tmp"
    )
    row("bubblewrap", "--command", f"timeout 10 bwrap {bubblewrap} --die-with-parent {PYTHON}")
    firejail = f"--timeout=00:00:10 --rlimit-as={256 * MIB} --rlimit-cpu=3 --rlimit-fsize={16 * MIB}"
    row("firejail", "--command", f"firejail --quiet --noprofile {firejail} {PYTHON}")
    return True


def bounded_cells() -> Iterator[str]:
    """Loads on an even geometric scale, chosen without regard to the targets' limits."""
    loads = {
        "time.sleep({0})": (0.4, 7, 7),
        "end = time.process_time() + {0}\nwhile time.process_time() < end: pass": (0.3, 5, 6),
        "held = b'x' * int({0} * 2**20)\ntime.sleep(0.5)": (20, 450, 9),
        "with tempfile.NamedTemporaryFile(dir='.') as file:\n"
        "    file.write(b'x' * int({0} * 2**20))\n    file.flush()\n    time.sleep(0.3)": (1, 60, 6),
        "with tempfile.TemporaryDirectory(dir='.') as folder:\n"
        "    for n in range(int({0})): open(f'{{folder}}/{{n}}', 'w').close()": (50, 1900, 4),
        "for child in [subprocess.Popen(['sleep', '0.5']) for _ in range(int({0}))]: child.wait()": (
            4,
            38,
            4,
        ),
        "print('x' * int({0} * 1024), flush=True)\ntime.sleep(0.5)": (16, 4000, 4),
    }
    for code, (least, most, count) in loads.items():
        for step in range(count):
            amount = round(least * (most / least) ** (step / (count - 1)), 2)
            yield f"import subprocess, tempfile, time\n{code.format(amount)}\nprint('fini' + 'shed')"


def mirror(_runs: int) -> bool:
    def alike(name: str, kind: Kind, address: str) -> bool:
        probe(f"--{kind}", address, "--write-profile=replica.toml")
        setup, same, stopped = choose_setup(load_profile("replica.toml")), 0, 0
        for cell in (cells := list(bounded_cells())):
            link = TargetLink(Target(kind, address), print)
            try:
                there = "finished" in link.send(cell, 60, 64 * MIB, None).text
            finally:
                link.close()
            here = "finished" in run_cells([cell], setup).measurement.cells[0].output
            same, stopped = same + (here == there), stopped + (not there)
            if here != there:
                print(f"  finished only on the {'replica' if here else 'target'}: {cell!r}")
        print(f"{name}: {same} of {len(cells)} cells end alike; the target stopped {stopped}.", flush=True)
        return same >= 0.9 * len(cells)

    with serving(PROFILES[1]) as address:
        return all([alike("serve", "jupyter", address), alike("prlimit", "command", next(iter(COMMANDS)))])


def timed(_runs: int) -> bool:
    def quick(name: str, *target: str) -> bool:
        began, found = time.monotonic(), probe(*target, ceilings="")
        states = ", ".join(f"{key} {limit['state']}" for key, limit in found["limits"].items())
        print(f"{name}: {(seconds := time.monotonic() - began):.0f} s ({states}).", flush=True)
        return seconds < 300

    with serving("wall=30s cpu=25s memory=1GiB disk=1GiB files=5000 processes=64 output=4MiB") as address:
        limited = quick("serve, with every limit below its ceiling", "--jupyter", address)
    return quick("timeout 30", "--command", f"timeout 30 {PYTHON}") and limited


if __name__ == "__main__":
    checks = {"known": known, "real": real, "mirror": mirror, "time": timed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--runs", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {
            "JUPYTER_TOKEN": secrets.token_hex(16),
            "JUPYTER_CONFIG_DIR": folder,
            "JUPYTER_DATA_DIR": folder,
        }
        sys.exit(not all([checks[name](given.runs) for name in given.checks]))  # noqa: C419
