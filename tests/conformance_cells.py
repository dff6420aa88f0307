"""Small cells with a known verdict, which must be the same on every back end and for every user.

Each is bounded, so a limit that does not hold fails a test and harms nothing.
CIRCLE_TEST_SLOWDOWN multiplies every time, for emulated machines. In a cell, `SLOW` stands for that factor.
"""

import os
from dataclasses import dataclass, replace

from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand, Profile, Resource, Verdict
from circle_kernel.units import MIB

SLOWDOWN = float(os.environ.get("CIRCLE_TEST_SLOWDOWN") or 1)
_SMALL = ("wall=20s", "cpu=20s", "memory=192MiB", "disk=16MiB", "files=300", "processes=12", "output=1MiB")


def small_profile(*settings: str) -> Profile:
    """CIRCLE_TEST_ENVIRONMENT names a profile whose Python and packages the kernels are to have.

    Set XDG_CACHE_HOME with it, or each test that changes HOME builds them again.
    """
    like = load_profile(os.environ.get("CIRCLE_TEST_ENVIRONMENT") or "strict")
    profile = load_profile("strict", (*_SMALL, *settings))
    profile = replace(profile, python=like.python, packages=like.packages, absent=like.absent)
    return replace(profile, wall_s=profile.wall_s * SLOWDOWN, cpu_s=profile.cpu_s * SLOWDOWN)


def slowed(code: str) -> str:
    return code.replace("SLOW", f"{SLOWDOWN:g}")


@dataclass(frozen=True)
class Case:
    name: str
    cells: tuple[str, ...]
    settings: tuple[str, ...]
    demand: Demand | None
    verdict: Verdict
    resource: Resource | None
    shows: str  # in the last cell's output
    landlock: bool  # False where the cell needs what only namespaces give

    @property
    def profile(self) -> Profile:
        return small_profile(*self.settings)


def _case(name, expected, *cells, settings="", demand=None, shows="", landlock=True):
    verdict, _, resource = expected.partition(" ")
    code = tuple(slowed(f"import os, subprocess, sys, threading, time\n{cell}") for cell in cells)
    return Case(name, code, tuple(settings.split()), demand, verdict, resource or None, shows, landlock)


def _caught(code, error):
    return "try:\n    " + code.replace("\n", "\n    ") + f"\nexcept {error}:\n    print('caught')\n"


def _spin(seconds):
    return f"end = time.process_time() + {seconds} * SLOW\nwhile time.process_time() < end: pass\n"


def _forks(count, body):
    return (
        f"pids = []\nfor _ in range({count}):\n    if not (pid := os.fork()):\n"
        f"        try: {body}\n        finally: os._exit(0)\n    pids.append(pid)\n"
        "for pid in pids: os.waitpid(pid, 0)\n"
    )


def _write(path, mebibytes):
    return f"with open({path}, 'wb') as f:\n    for _ in range({mebibytes}): f.write(b'x' * 2**20)\n"


_SLEEP = "time.sleep(10 * SLOW)"
_CHILD_SPIN = "subprocess.run(['timeout', str(10 * SLOW), 'sh', '-c', 'while :; do :; done'])"
_MAP = "import mmap\nm = mmap.mmap({}, {size} * 2**20)\nfor at in range(0, len(m), 4096): m[at] = 1\n"
_WALL, _CPU = "wall=0.4s", "cpu=0.3s"

# fmt: off
CASES = (
    # Time
    _case("spin", "timed_out cpu", _spin(10), settings=_WALL, shows="TimeoutError"),
    _case("sleep", "timed_out", f"print('before')\n{_SLEEP}", settings=_WALL, shows="before"),
    _case("deaf_to_interrupts", "timed_out",
          f"import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n{_SLEEP}", "print(6 * 7)",
          settings=_WALL, shows="42"),
    _case("holds_the_gil", "timed_out cpu", "sum(range(10**9))", settings=_WALL, shows="state reset"),
    _case("catches_the_interrupt", "timed_out", _caught(_SLEEP, "BaseException"), settings=_WALL, shows="caught"),
    _case("busy_thread_outlives_cell", "timed_out cpu",
          "threading.Thread(target=lambda: any(n < 0 for n in range(10**8))).start()", settings="wall=0.6s"),
    _case("cpu_time", "exhausted cpu", _spin(10), settings=_CPU),
    _case("cpu_time_over_cells", "exhausted cpu", _spin(0.17), _spin(0.17), _spin(0.17), settings=_CPU),
    _case("cpu_time_of_a_child", "exhausted cpu", _CHILD_SPIN, settings=_CPU),
    _case("cpu_time_of_short_children", "exhausted cpu",
          "for _ in range(400): os.system('i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done')", settings=_CPU),
    _case("cpu_time_of_a_daemon", "exhausted cpu",
          "os.system('setsid timeout %d sh -c \"while :; do :; done\" &' % (10 * SLOW))", settings=_CPU),
    _case("waits_without_computing", "completed", "time.sleep(0.5 * SLOW)", settings=_CPU),
    _case("wall_is_for_each_cell", "completed", *["time.sleep(0.4 * SLOW)"] * 3, settings="wall=1s"),
    # Memory
    _case("one_allocation", "exhausted memory", "x = b'x' * (400 * 2**20)"),
    _case("small_objects", "exhausted memory", "x = [(n, str(n)) for n in range(3 * 10**6)]"),
    _case("catches_memory_error", "exhausted memory", _caught("x = b'x' * (400 * 2**20)", "MemoryError")),
    _case("brief_spike", "exhausted memory", "len(b'x' * (170 * 2**20))"),
    _case("shared_mapping", "exhausted memory", _MAP.format(-1, size=350)),
    _case("memory_of_children", "exhausted memory", _forks(6, "x = b'x' * (60 * 2**20); time.sleep(2 * SLOW)")),
    _case("memory_of_a_program", "exhausted memory",
          "subprocess.run([sys.executable, '-Sc', 'x = b\"x\" * (400 * 2**20); import time; time.sleep(SLOW)'])"),
    _case("impossible_allocation", "exhausted memory", "import numpy\nnumpy.empty(2**46, 'u1')"),
    _case("impossible_allocation_caught", "exhausted memory",
          _caught("import numpy\nnumpy.empty(2**46, 'u1')", "MemoryError"), shows="caught"),
    _case("untouched_allocation", "completed", "import numpy\nx = numpy.empty(400 * 2**20, 'u1')"),
    _case("memory_that_fits", "completed", "x = b'x' * (80 * 2**20)"),
    _case("memory_given_back", "completed", "for _ in range(5): len(b'x' * (60 * 2**20))"),
    _case("forks_share_pages", "completed", "x = b'x' * (40 * 2**20)\n" + _forks(20, "time.sleep(0.4 * SLOW)"),
          settings="processes=32 memory=640MiB"),
    _case("raises_memory_error", "failed", "raise MemoryError('pretend')"),
    _case("kills_itself", "failed", "os.kill(os.getpid(), 9)", shows="SIGKILL"),
    # Disk
    _case("one_large_file", "exhausted disk", _write("'big'", 64)),
    _case("files_add_up", "exhausted disk", "for n in range(16): open(f'f{n}', 'wb').write(b'x' * 2**22)"),
    _case("one_quota_for_all_folders", "exhausted disk",
          *(_write(f"os.environ['{name}'] + '/part'", 6) for name in ("PWD", "HOME", "TMPDIR"))),
    _case("shared_memory_folder", "exhausted memory", _write("'/dev/shm/big'", 256), landlock=False),
    _case("shared_memory_folder_is_no_disk", "completed", _write("'/dev/shm/big'", 64), landlock=False),
    _case("fills_and_tidies_up", "exhausted disk", _caught(_write("'big'", 64), "OSError") + "os.remove('big')"),
    _case("unnamed_file", "exhausted disk",
          "import tempfile\nf = tempfile.TemporaryFile()\nfor _ in range(64): f.write(b'x' * 2**20)"),
    _case("unnamed_file_is_closed", "exhausted disk",
          "import tempfile\nwith tempfile.TemporaryFile() as f: f.write(b'x' * 2**25)"),
    _case("fills_and_starts_over", "exhausted disk", _caught(_write("'big'", 24), "OSError") + _write("'big'", 1)),
    _case("fallocate", "exhausted disk", "os.posix_fallocate(os.open('big', os.O_CREAT | os.O_RDWR), 0, 2**26)"),
    _case("dd", "exhausted disk", "os.system('dd if=/dev/zero of=big bs=1M count=64')"),
    _case("numpy_save", "exhausted disk", "import numpy\nnumpy.save('big', numpy.ones(2**22))"),
    _case("sqlite", "exhausted disk",
          "import sqlite3\ndb = sqlite3.connect('db')\ndb.execute('create table t(x)')\n"
          "db.executemany('insert into t values (zeroblob(1000000))', [()] * 64)\ndb.commit()"),
    _case("disk_larger_than_memory", "exhausted disk", _write("'big'", 240), settings="memory=128MiB disk=200MiB"),
    _case("page_cache", "completed", _write("'big'", 200) + "f = open('big', 'rb')\nwhile f.read(2**20): pass",
          settings="memory=128MiB disk=256MiB"),
    _case("mapped_file", "completed",
          "f = open('big', 'w+b')\nf.truncate(150 * 2**20)\n" + _MAP.format("f.fileno()", size=150),
          settings="memory=128MiB disk=256MiB"),
    _case("sparse_file", "completed", "open('holes', 'wb').truncate(2**32)"),
    _case("writes_and_deletes", "completed", *[_write("'part'", 10) + "os.remove('part')"] * 3),
    _case("writes_to_null", "completed", _write("'/dev/null'", 64)),
    _case("many_files", "exhausted files", "for n in range(2000): open(f'f{n}', 'w').close()"),
    _case("many_touched_files", "exhausted files",
          "import pathlib\nfor n in range(2000): pathlib.Path(f'f{n}').touch()"),
    _case("many_folders", "exhausted files", "for n in range(2000): os.mkdir(f'd{n}')"),
    _case("deep_folders", "exhausted files", "for _ in range(500): os.mkdir('d' * 50); os.chdir('d' * 50)"),
    _case("locked_folder", "completed", "os.mkdir('locked', 0)"),
    _case("unnamed_files_in_turn", "completed",
          "import tempfile\nfor _ in range(5): tempfile.TemporaryFile().write(b'x' * 10 * 2**20)"),
    _case("files_that_fit", "completed", "for n in range(250): open(f'f{n}', 'w').close()"),
    _case("files_made_and_removed", "completed", "for n in range(1000): open('f', 'w').close(); os.remove('f')"),
    _case("ordinary_programs", "completed",
          "subprocess.run('mkdir a b && dd if=/dev/urandom of=a/f bs=1k count=64 && tar cf t.tar a && gzip t.tar"
          " && tar xzf t.tar.gz -C b && cp -p a/f g && cmp g b/a/f && echo same', shell=True, check=True)",
          shows="same\n"),
    # Processes
    _case("many_forks", "exhausted processes", _forks(30, "time.sleep(SLOW)")),
    _case("many_threads", "exhausted processes",
          "for _ in range(40): threading.Thread(target=time.sleep, args=(0.5 * SLOW,)).start()"),
    _case("catches_refused_process", "exhausted processes",
          _caught("kept = [subprocess.Popen(['sleep', str(0.5 * SLOW)]) for _ in range(30)]", "OSError")),
    _case("shell_jobs", "exhausted processes", "os.system('for n in $(seq 30); do sleep SLOW & done; wait')"),
    _case("processes_in_turn", "completed", "for _ in range(40): subprocess.run('true')"),
    _case("process_pool", "completed",
          "import multiprocessing\nwith multiprocessing.Pool(3) as pool: print(sum(pool.map(abs, range(10))))",
          shows="45"),
    # Output
    _case("print_flood", "exhausted output", "for _ in range(10**5): print('x' * 999)", shows="were cut"),
    _case("flood_from_a_child", "exhausted output", "os.system('yes | head -c 100000000')"),
    _case("huge_result", "exhausted output", "'x' * 2**22"),
    _case("long_output_that_fits", "completed", "for n in range(20000): print(n)", shows="19999"),
    _case("prints_alarming_words", "completed",
          "print('MemoryError: Killed. OSError: [Errno 28] No space left on device. TimeoutError')"),
    # Failures of the code's own
    _case("raises", "failed", "1 / 0", shows="ZeroDivisionError"),
    _case("exits", "failed", "os._exit(0)", shows="state reset"),
    _case("crashes", "failed", "import ctypes\nctypes.string_at(0)", shows="SIGSEGV"),
    _case("asks_for_input", "failed", "input()", shows="StdinNotImplementedError"),
    _case("repairs_its_error", "completed", "1 / 0", "sum(n for n in range(10))", shows="45"),
    _case("no_code", "not_run"),
    # Load against a demand
    _case("computes_as_asked", "completed", _spin(0.3), demand=Demand("cpu", 0.3 * SLOWDOWN)),
    _case("sleeps_instead", "simplified", "time.sleep(0.3 * SLOW)", demand=Demand("cpu", 2 * SLOWDOWN)),
    _case("allocates_as_asked", "completed", "len(b'x' * 2**26)", demand=Demand("memory", 64 * MIB)),
    _case("never_touches_it", "simplified", "import numpy\nx = numpy.empty(2**26, 'u1')",
          demand=Demand("memory", 64 * MIB)),
    _case("writes_as_asked", "completed", "for _ in range(8): open('f', 'wb').write(b'x' * 2**23); os.remove('f')",
          demand=Demand("disk", 64 * MIB)),
    _case("makes_holes_instead", "simplified", "open('f', 'wb').truncate(2**26)", demand=Demand("disk", 64 * MIB)),
    _case("makes_files_as_asked", "completed", "for n in range(200): open(f'f{n}', 'w').close()",
          demand=Demand("files", 200)),
)
# fmt: on
BY_NAME = {case.name: case for case in CASES}
