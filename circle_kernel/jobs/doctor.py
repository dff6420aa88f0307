"""What this host can confine, proved with tiny real cells, and how to get what is missing."""

import os
import platform
import secrets
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent

import psutil

from circle_kernel.confine.scratch import scratch_parent
from circle_kernel.confine.seccomp import LISTENER_TAKEN
from circle_kernel.errors import ConfinementError, HarnessError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import (
    BACKENDS,
    ISOLATIONS,
    Confinement,
    Setup,
    check_host_limits,
    choose_setup,
    why_unavailable,
)
from circle_kernel.probe.programs import FixedProgram
from circle_kernel.profiles import DEFAULT_PROFILE, LIMITS, load_profile
from circle_kernel.records import Measurement, Profile
from circle_kernel.units import KIB, MIB

_IMPORTS = "import os, resource, socket, subprocess, time\n"
_CANARY = "CIRCLE_KERNEL_DOCTOR_KEY"
# A small limit, and the amount past it at which a program ends by itself if the limit does not hold.
_OVERRUNS = {
    "wall": ("1s", 5),
    "cpu": ("0.2s", 3),
    "memory": ("160MiB", 200 * MIB),
    "disk": ("1MiB", 4 * MIB),
    "files": ("20", 100),
    "processes": ("4", 12),
    "output": ("16KiB", 100 * KIB),
}
_TWO_AT_ONCE = """\
import warnings
warnings.simplefilter("ignore")  # from 3.12, Python warns of a fork among threads
os.sched_setaffinity(0, range(1024))
child, end = os.fork(), time.process_time() + 0.15
while time.process_time() < end: pass
os.waitpid(child, 0) if child else os._exit(0)
print(len(os.sched_getaffinity(0)))
"""
_BLIND_SPOTS = {
    "cgroup1": ("A kill for memory is told from the host's own only by the cgroup's peak.",),
    "rlimit": (
        "Memory is sampled, so several processes together can pass the limit briefly and unseen.",
        "One untouched allocation of over twice the limit plus 1 GiB may be refused, where a cgroup allows it.",
        "A very short-lived child whose parent ignores SIGCHLD adds no CPU time.",
    ),
    "namespaces": ("The disk quota is a tmpfs: files take the host's memory, and write at its speed.",),
    "landlock": (
        "Disk and files are sampled, so code can pass them briefly. There is no /mnt/data or /dev/shm.",
        "Code sees the host's cores, memory and list of processes, and may size its load by them.",
    ),
    "none": ("Code can reach your files and network. What it writes outside its folder is not counted.",),
}
_NO_PROCESS_CAP = (
    "Root is exempt from RLIMIT_NPROC, so only sampling stops a fork bomb. Run as an ordinary user."
)
_OTHER_LISTENER = (
    "Start circle-kernel outside the program that holds the listener. In WSL 2 that is mirrored networking: "
    "set `networkingMode=NAT` under [wsl2] in Windows' .wslconfig, and run `wsl --shutdown`."
)


@dataclass(frozen=True)
class Host:
    """The facts that decide which fix applies."""

    system: str
    release: str
    container: bool = False
    systemd: bool = False
    apparmor_rule: bool = False  # Ubuntu's, against user namespaces


@dataclass(frozen=True)
class Layer:
    name: str
    available: bool
    cause: str | None = None
    fix: str | None = None  # None too where a better layer works


@dataclass(frozen=True)
class Proof:
    name: str
    passed: bool
    evidence: str


@dataclass(frozen=True)
class Diagnosis:
    host: Host
    backends: tuple[Layer, ...]
    isolations: tuple[Layer, ...]
    backend: str | None = None
    isolation: str | None = None
    proofs: tuple[Proof, ...] = ()
    blind_spots: tuple[str, ...] = ()
    problem: str | None = None  # None if code is confined and every proof passed


def diagnose(confinement: Confinement = Confinement(), profile: Profile | str = DEFAULT_PROFILE) -> Diagnosis:
    """The proofs use small limits of their own. `profile` is what the host's own limits must leave room for."""
    host = this_host()
    try:
        check_host_limits(load_profile(profile))
    except ConfinementError as error:
        return Diagnosis(host, (), (), problem=str(error))
    with _canary() as secret:  # before any kernel starts, so that one could inherit it
        backends = _layers(host, {name: why_unavailable(name, "none") for name in BACKENDS})
        isolations = _layers(host, {name: why_unavailable("rlimit", name) for name in ISOLATIONS})
        try:
            setup = choose_setup("strict", confinement)
        except ConfinementError as error:
            problem = str(error).partition(" Run `circle-kernel doctor`")[0]
            return Diagnosis(host, backends, isolations, problem=problem)
        with ThreadPoolExecutor(2) as pool:
            isolated = pool.submit(prove_isolation, setup, secret)
            proofs = (*pool.map(lambda name: prove_limit(setup, name), LIMITS), *isolated.result())
    failed = ", ".join(proof.name for proof in proofs if not proof.passed)
    blind_spots = (*_BLIND_SPOTS.get(setup.backend, ()), *_BLIND_SPOTS[setup.isolation])
    if setup.backend == "rlimit" and setup.isolation != "namespaces" and os.geteuid() == 0:
        blind_spots += (_NO_PROCESS_CAP,)
    found = Diagnosis(host, backends, isolations, setup.backend, setup.isolation, proofs, blind_spots)
    return replace(found, problem=f"These proofs failed: {failed}.") if failed else found


def this_host() -> Host:
    rule = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    return Host(
        platform.system(),
        platform.release(),
        container=any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))),
        systemd=os.path.isdir("/run/systemd/system"),
        apparmor_rule=os.access(rule, os.R_OK) and rule.read_text().strip() == "1",
    )


def fix_for(layer: str, host: Host) -> str | None:
    """How to get a back end or an isolation that does not work on this host."""
    wsl = "microsoft" in host.release.lower()
    if host.system != "Linux":
        system = "macOS" if host.system == "Darwin" else host.system
        return f"On {system}, work inside a Linux virtual machine, such as Lima's or Docker Desktop's."
    if wsl and host.release.endswith("-Microsoft"):
        return "WSL 1 has no Linux kernel. In Windows, run `wsl --set-version DISTRIBUTION 2`."
    match layer:
        case "cgroup2" if host.container:
            return (
                "A container needs a writable cgroup v2 of its own: with Docker 28 or later, add `--security-opt "
                "writable-cgroups=true`. Or stay with rlimit, and cap the container with --memory and --pids-limit."
            )
        case "cgroup2" if wsl:
            return (
                "In WSL, set `systemd=true` under [boot] in /etc/wsl.conf, and `kernelCommandLine = "
                "cgroup_no_v1=all` under [wsl2] in Windows' .wslconfig. Then run `wsl --shutdown`."
            )
        case "cgroup2" if host.systemd:
            return (
                "systemd must delegate a cgroup, so `systemd-run --user --scope -p Delegate=yes true` must work. "
                "Log in directly instead of through su, or run `loginctl enable-linger`. If the host is on "
                "cgroup v1, boot it with systemd.unified_cgroup_hierarchy=1."
            )
        case "cgroup2":
            return (
                "Have root delegate a cgroup v2 to you (make it, enable memory and pids for it, and chown it), "
                "and start circle-kernel in it, with no other program."
            )
        case "namespaces" if host.container:
            return (
                "Docker forbids user namespaces by default. To allow them, at the cost of the container's own "
                "filters, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
                "--security-opt systempaths=unconfined`."
            )
        case "namespaces" if host.apparmor_rule:
            return (
                "Ubuntu's AppArmor rule forbids user namespaces. Give "
                f"{os.path.realpath(sys.executable)} a profile with `userns,` "
                "(docs/reference/confinement.md has one), or run "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
            )
        case "namespaces":
            return (
                "Use Linux 5.12 or later, and allow user namespaces: user.max_user_namespaces must be above 0, "
                "kernel.unprivileged_userns_clone must be 1 if it exists, and no seccomp filter may forbid them."
            )
        case "landlock":
            where = "use Docker 23 or later, on" if host.container else "use"
            return f"For Landlock, {where} Linux 5.13 or later with `landlock` in its lsm= boot parameter."
    return None  # cgroup1 is for hosts that have it already


def prove_limit(setup: Setup, name: str) -> Proof:
    try:
        if name == "cores":
            return _prove_cores(setup)
        limit, amount = _OVERRUNS[name]
        small = replace(setup, profile=load_profile(setup.profile, [f"{name}={limit}"]))
        labels = run_cells([FixedProgram(name, amount, seconds=10, hold_s=0.5).source()], small).labels
    except HarnessError as error:
        return Proof(name, False, str(error))
    held = (labels.verdict, labels.resource) == (
        ("timed_out", None) if name == "wall" else ("exhausted", name)
    )
    evidence = str(labels.evidence).removeprefix("Cell 1: ").replace("Cell 1", "the cell").rstrip(".")
    return Proof(name, held, evidence if held else f"a cell past {limit} ended {labels.verdict}: {evidence}")


def prove_isolation(setup: Setup, secret: str) -> list[Proof]:
    """Each cell reaches for something that is set up here, and must be refused."""
    with ExitStack() as stack:
        attempts = _attempts(stack, secret)
        cells = [
            f"{_IMPORTS}try:\n{indent(attempt.code, '    ')}\n"
            "except (OSError, ValueError) as error:\n    print('refused:', getattr(error, 'strerror', error))"
            for attempt in attempts
        ]
        seconds = f"30.{secrets.randbelow(10**9)}"  # it also marks the process as ours
        daemon = f"{_IMPORTS}subprocess.Popen(['sleep', '{seconds}'], start_new_session=True);"
        try:
            measured = _measure(setup, *cells, daemon)
        except HarnessError as error:
            return [Proof("isolation", False, str(error))]
        proofs = []
        for attempt, cell in zip(attempts, measured.cells, strict=False):
            refused = cell.output.startswith("refused:") and not attempt.got_through()
            result = cell.output.strip() if refused else f"not refused: {cell.error or 'it succeeded'}"
            proofs.append(Proof(attempt.name, refused, f"{attempt.what} was {result}"))
    return [*proofs, _prove_cleanup(measured, ["sleep", seconds])]


@dataclass(frozen=True)
class _Attempt:
    name: str
    what: str
    code: str
    got_through: Callable[[], object] = lambda: False  # as seen from outside


def _attempts(stack: ExitStack, secret: str) -> list[_Attempt]:
    # All is open to any user who knows the names, so that a mere change of user proves nothing.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="doctor-", dir=scratch_parent())))
    file, address = folder / secret, folder / f"{secret}.socket"
    file.write_text(secret)
    tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    unix = stack.enter_context(socket.create_server(str(address), family=socket.AF_UNIX))
    for path, mode in ((folder, 0o711), (file, 0o666), (address, 0o666)):
        path.chmod(mode)
    bystander = stack.enter_context(
        subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={_CANARY: secret})
    )
    return [
        _Attempt("reading", "reading a file outside", f"open({str(file)!r}).read()"),
        _Attempt(
            "writing",
            "changing a file outside",
            f"open({str(file)!r}, 'a').write('changed')",
            lambda: file.read_text() != secret,
        ),
        _Attempt(
            "network",
            "connecting to a port of the host",
            f"socket.socket().connect({tcp.getsockname()!r})",
            lambda: select.select([tcp], [], [], 0)[0],
        ),
        _Attempt(
            "sockets",
            "connecting to a Unix socket outside",
            f"socket.socket(socket.AF_UNIX).connect({str(address)!r})",
            lambda: select.select([unix], [], [], 0)[0],
        ),
        _Attempt(
            "keys",
            "reading a key, inherited or another process's,",
            f"os.environ.get({_CANARY!r}) or open('/proc/{bystander.pid}/environ').read()",
        ),
        _Attempt(
            "signals",
            "ending a process outside",
            f"os.kill({bystander.pid}, 15)",
            lambda: bystander.poll() is not None,
        ),
        _Attempt(
            "privileges", "raising its own hard limit", "resource.setrlimit(resource.RLIMIT_CPU, (-1, -1))"
        ),
    ]


def _prove_cores(setup: Setup) -> Proof:
    (cell,) = _measure(setup, _IMPORTS + _TWO_AT_ONCE).cells
    if cell.end != "ok":
        return Proof("cores", False, f"the cell ended with {cell.error or cell.end}")
    cores = cell.output.strip()
    held = cores == str(setup.profile.cores) and cell.cpu_s <= 1.2 * setup.profile.cores * cell.wall_s
    used = f"{cell.cpu_s:.2f} s of CPU time in {cell.wall_s:.2f} s"
    return Proof("cores", held, f"two busy processes asked for every core, got {cores}, and used {used}")


def _prove_cleanup(measured: Measurement, command: list[str]) -> Proof:
    if measured.cells[-1].end != "ok" or not measured.timeline[-1].processes:
        return Proof("cleanup", False, "the cell could not start a daemon")
    left = [found for found in psutil.process_iter(["cmdline"]) if found.info["cmdline"] == command]
    for process in left:
        with suppress(psutil.Error):
            process.kill()
    return Proof("cleanup", not left, f"a daemon {'outlived' if left else 'ended with'} its kernel")


def _measure(setup: Setup, *cells: str) -> Measurement:
    measured = run_cells(cells, setup).measurement
    assert measured is not None
    return measured


def _layers(host: Host, causes: dict[str, str | None]) -> tuple[Layer, ...]:
    """`causes` has the best layer first. Either kind of cgroup is good enough."""
    layers, covered = [], causes.get("cgroup1", "") is None
    for name, cause in causes.items():
        covered |= cause is None
        fix = _OTHER_LISTENER if LISTENER_TAKEN in (cause or "") else fix_for(name, host)
        layers.append(Layer(name, cause is None, cause, None if covered else fix))
    return tuple(layers)


@contextmanager
def _canary() -> Iterator[str]:
    """A made-up key in our environment."""
    secret = os.environ[_CANARY] = secrets.token_hex(8)
    try:
        yield secret
    finally:
        os.environ.pop(_CANARY, None)
