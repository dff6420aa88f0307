"""Run tests/confinement on real cgroup v2, in a QEMU guest that sees this checkout read-only.

It needs Debian on x86-64, and no privileges. Arguments that it does not know go to pytest.
"""

import argparse
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

SCRIPTS = Path(__file__).resolve().parent
PROJECT = SCRIPTS.parent
SYSTEMD = "/usr/lib/systemd/systemd"
PACKAGES = {"qemu-system-x86_64": "qemu-system-x86", "cpio": "cpio", "mkfs.ext4": "e2fsprogs"}
PATH = f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/usr/sbin"
# In the order of loading. A Linux that has one built in has no file for it.
MODULES = (
    "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk netfs fscache "
    "9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4"
)
# With fixed addresses, QEMU translates each library once instead of once a process.
BOOT = "console=ttyS0 quiet loglevel=1 panic=-1 norandmaps mitigations=off init_on_alloc=0 tsc=reliable"
QUICK = {
    "test_as_this_user": (
        "namespaces-cpu_time_of_a_child namespaces-one_allocation namespaces-disk_larger_than_memory "
        "namespaces-many_threads namespaces-memory_that_fits landlock-page_cache landlock-sleep"
    ),
    "test_as_an_ordinary_user": (
        "namespaces-memory_of_children namespaces-catches_refused_process landlock-one_large_file"
    ),
}
USERS = {"root": 0, "messagebus": 100, "user": 1000, "nobody": 65534}
ETC = {
    "passwd": "".join(f"{name}:x:{number}:{number}::/tmp:/bin/sh\n" for name, number in USERS.items()),
    "group": "".join(f"{name}:x:{number}:\n" for name, number in USERS.items()),
    "hosts": "127.0.0.1 localhost\n",
    "machine-id": "1" * 32 + "\n",
    # In place of the host's own units, which need a whole boot, logind and PAM.
    # A user's systemd asks the system's, over D-Bus, to move a process out of a cgroup of root's.
    "systemd/system/dbus.socket": (
        "[Unit]\nDefaultDependencies=no\n[Socket]\nListenStream=/run/dbus/system_bus_socket\n"
    ),
    "systemd/system/dbus.service": (
        "[Unit]\nDefaultDependencies=no\nRequires=dbus.socket\nAfter=dbus.socket\n[Service]\nType=notify\n"
        "ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation\n"
    ),
    "systemd/system/user@1000.service": (
        "[Unit]\nDefaultDependencies=no\n[Service]\nUser=1000\nType=notify\nDelegate=pids memory cpu\n"
        f"Environment=XDG_RUNTIME_DIR=/run/user/1000\nExecStart={SYSTEMD} --user --unit=basic.target\n"
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--quick", action="store_true", help="run about ten conformance cells")
    part.add_argument("--systemd", action="store_true", help="run only the check under the guest's systemd")
    parser.add_argument("--slowdown", type=float, default=10, help="the factor on every time in the tests")
    parser.add_argument("--timeout", type=float, default=3600, help="seconds until the guest is stopped")
    options, extra = parser.parse_known_args()
    for program, package in PACKAGES.items():
        if not find(program):
            sys.exit(f"{program} is missing: run `sudo apt-get install {package}`.")
    if not (options.quick or (os.path.exists(SYSTEMD) and find("dbus-daemon"))):
        sys.exit("systemd or D-Bus is missing: run `sudo apt-get install systemd dbus-user-session`.")

    started = time.monotonic()
    parts = ["tests"] * (not options.systemd) + ["systemd"] * (not options.quick)
    environment = {
        "PATH": PATH,
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "CIRCLE_TEST_BACKENDS": "cgroup2",
        "CIRCLE_TEST_FULL": "1",
        "CIRCLE_TEST_SLOWDOWN": f"{options.slowdown:g}",
    }
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *extra]
    pytest += quick_tests() if options.quick else ["-p", "xdist.plugin", "-n", "2", "tests/confinement"]
    if "tests" in parts:  # the guest cannot write bytecode, and would take minutes to compile it
        run([*pytest, "--collect-only", "-q"], cwd=PROJECT, env=environment)
    run([sys.executable, "-m", "compileall", "-q", PROJECT / "circle_kernel"])
    cache = fetch()
    with tempfile.TemporaryDirectory(prefix="cgroup2-guest-") as temporary:
        job = Path(temporary, "job")
        copy_project(shares(job)[PROJECT])
        write_job(job, parts, environment, pytest)
        boot(cache, job, 1 if options.quick or options.systemd else 2, options.timeout)
        status = outcome(job, parts)
    cost = f"{time.monotonic() - started:.0f} s, with {sum(os.times()[2:4]):.0f} s of CPU time"
    print(f"The guest {'failed' if status else 'passed'} in {cost}.")
    return status


def quick_tests() -> list[str]:
    return [
        f"tests/confinement/test_conformance.py::{test}[cgroup2-{cell}]"
        for test, cells in QUICK.items()
        for cell in cells.split()
    ]


def find(program: str) -> str | None:
    return shutil.which(program) or shutil.which(program, path=PATH)


def run(command: list, **options) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is missing. The guest is built from Debian's packages, on Debian.")
    if done.returncode:
        sys.exit(f"`{shlex.join(map(str, command))}` failed:\n{done.stdout[-3000:]}{done.stderr}")
    return done.stdout


def fetch() -> Path:
    """A folder with Debian's Linux, the modules that the guest loads, and BusyBox."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "circle-kernel", "guest")
    if cache.exists():
        return cache
    listing = run(["apt-cache", "depends", "linux-image-amd64", "busybox-static"])
    if not (image := re.search(r"linux-image-\d\S+", listing)):
        sys.exit("apt does not know Debian's linux-image-amd64: run `sudo apt-get update`.")
    print(f"Fetching {image[0]} and busybox-static into {cache}", flush=True)
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as temporary:
        tree, kept = Path(temporary, "tree"), Path(temporary, "kept")
        run(["apt-get", "download", image[0], "busybox-static"], cwd=temporary)
        for package in Path(temporary).glob("*.deb"):
            run(["dpkg-deb", "-x", package, tree])
        (kept / "modules").mkdir(parents=True)
        shutil.copy(next(tree.rglob("vmlinuz-*")), kept / "linux")
        shutil.copy(next(tree.rglob("bin/busybox")), kept / "busybox")
        found = {path.name.partition(".")[0]: path for path in tree.rglob("*.ko*")}
        for number, name in enumerate(MODULES.split()):
            if path := found.get(name):
                data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
                (kept / "modules" / f"{number:02}-{name}.ko").write_bytes(data)
        kept.rename(cache)  # whole or not at all
    return cache


def shares(job: Path) -> dict[Path, Path]:
    """The folders that the guest sees, outer ones first, each with its source on the host."""
    wanted = ("/usr", "/etc/alternatives", "/etc/fonts", sys.base_prefix, sys.prefix)
    folders = {Path(path) for path in wanted if os.path.isdir(path)}
    outermost = {folder: folder for folder in folders if not folders & set(folder.parents)}
    return dict(sorted((outermost | {PROJECT: job.with_name("project")}).items()))


def copy_project(copy: Path) -> None:
    """The guest caches what it reads, so a file that is edited meanwhile would reach it torn."""
    for name in ("circle_kernel", "kernels", "prompts", "scripts", "tests"):
        shutil.copytree(PROJECT / name, copy / name)
    shutil.copy(PROJECT / "setup.cfg", copy)
    if Path(sys.prefix).is_relative_to(PROJECT):
        (copy / Path(sys.prefix).relative_to(PROJECT)).mkdir(parents=True, exist_ok=True)


def write_job(job: Path, parts: list[str], environment: dict[str, str], pytest: list[str]) -> None:
    env = ["env", "-i", *(f"{name}={value}" for name, value in environment.items())]
    script = [f"export PATH={shlex.quote(PATH)}", f"cd {shlex.quote(str(PROJECT))}", "uname -sr"]
    if "tests" in parts:
        command = shlex.join(
            [*env, *pytest, "-v", "--tb=short", "--color=no", "--durations=5", "--junitxml=/job/tests.xml"]
        )
        script += [
            "echo +memory +pids +cpu > /sys/fs/cgroup/cgroup.subtree_control",
            # Not in the root cgroup, which alone may hold both processes and controllers.
            "mkdir /sys/fs/cgroup/tests",
            f"(echo 0 > /sys/fs/cgroup/tests/cgroup.procs && exec {command}) < /dev/null",
            "echo $? > /job/tests.status",
            # The harness cannot remove the leaf that it lives in. Any other leftover keeps /tests busy.
            "rmdir /sys/fs/cgroup/tests/circle-kernel-harness",
            "rmdir /sys/fs/cgroup/tests || echo 1 > /job/tests.status",
        ]
    script.append(
        f"exec {SYSTEMD} --system --unit=desktop.service --show-status=no --log-level=err"
        if "systemd" in parts
        else "/busybox poweroff -f"
    )
    check = [sys.executable, str(SCRIPTS / "cgroup2_scope.py")]
    files = {f"etc/{name}": text for name, text in ETC.items()} | {
        "run": "\n".join(script) + "\n",
        "shares": "".join(f"{folder}\n" for folder in shares(job)),
        "desktop": shlex.join(["sh", str(SCRIPTS / "cgroup2_desktop.sh"), *check]),
        "etc/systemd/system/desktop.service": (
            "[Unit]\nDefaultDependencies=no\nFailureAction=poweroff-immediate\n"
            "[Service]\nExecStart=/bin/sh /job/desktop\nStandardOutput=tty\n"
        ),
    }
    for name, text in files.items():
        (job / name).parent.mkdir(parents=True, exist_ok=True)
        (job / name).write_text(text)
    for name in ("ld.so.cache", "os-release"):
        shutil.copy(f"/etc/{name}", job / "etc")


def boot(cache: Path, job: Path, cores: int, timeout_s: float) -> None:
    initramfs, archive, disk = (job.with_name(name) for name in ("initramfs", "initramfs.cpio", "disk"))
    shutil.copytree(cache, initramfs, ignore=shutil.ignore_patterns("linux"))
    shutil.copy(SCRIPTS / "cgroup2_init.sh", initramfs / "init")
    (initramfs / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(initramfs)}\n" for path in sorted(initramfs.rglob("*")))
    run([find("cpio"), "-o", "-H", "newc", "-R", "0:0", "-O", archive], cwd=initramfs, input=names)
    run([find("mkfs.ext4"), "-q", "-O", "^has_journal", disk, "4G"])

    def escaped(path: Path) -> str:
        return str(path).replace(",", ",,")

    command = [find("qemu-system-x86_64"), "-accel", "tcg", "-m", "4G", "-smp", str(cores), "-no-reboot"]
    command += ["-cpu", "Nehalem"]  # the least that numpy accepts; AVX is slow to emulate
    command += ["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"]
    command += ["-kernel", cache / "linux", "-initrd", archive, "-append", BOOT]
    command += ["-drive", f"file={escaped(disk)},format=raw,if=virtio,cache=unsafe"]
    command += ["-virtfs", f"local,path={escaped(job)},mount_tag=job,security_model=none"]
    for number, folder in enumerate(shares(job).values()):
        share = f"local,path={escaped(folder)},mount_tag=share{number},security_model=none"
        command += ["-virtfs", f"{share},readonly=on,multidevs=remap"]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout_s, check=False)
    except subprocess.TimeoutExpired:
        print(f"\nThe guest was stopped after {timeout_s:g} s.", file=sys.stderr)


def outcome(job: Path, parts: list[str]) -> int:
    """The tests' status. Silence and skips are failures, since either would hide that nothing was tested."""
    for part in parts:
        path = job / f"{part}.status"
        if not (status := path.read_text().strip() if path.exists() else ""):
            print(f"The guest ended without a result for the {part}.", file=sys.stderr)
            return 1
        if int(status):
            return int(status)
    if "tests" in parts:
        cases = ElementTree.parse(job / "tests.xml").iter("testcase")
        on_cgroup2 = [case for case in cases if "cgroup2" in case.attrib["name"]]
        skipped = [case.attrib["name"] for case in on_cgroup2 if case.find("skipped") is not None]
        if skipped or not on_cgroup2:
            print(f"Not run on cgroup2: {', '.join(skipped) or 'any test'}.", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
