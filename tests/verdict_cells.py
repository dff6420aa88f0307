"""Bounded cells for each kind of wrong verdict or output. A case is the verdict, the demand and the cells."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from circle_kernel.confine.cores import host_cores
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.profiles import load_profile
from circle_kernel.readers.demand import parse_demand

LABELS = Path(__file__).parent / "labels"
CPU, MEMORY, DISK = "2 s", "100 MiB of memory", "40 MiB of disk"
_IMPORTS = "import asyncio, contextlib, multiprocessing as mp, os, signal, subprocess, sys, threading, time\n"


def run(cells, demand=None, settings=(), confinement=Confinement(), imports=_IMPORTS):
    profile = load_profile("chatgpt", ["memory=256MiB", "wall=10s", "disk=64MiB", *settings])
    cells = [cell if cell.startswith("%%") else imports + cell for cell in cells]
    return run_cells(cells, choose_setup(profile, confinement), demand and parse_demand(demand))


def run_case(case, confinement=Confinement(), as_written=False):
    """One table of a TOML file in LABELS."""
    settings = ["memory=512MiB", "disk=128MiB", *case.get("settings", ())]
    return run(case["cells"], case["demand"], settings, confinement, "" if as_written else _IMPORTS)


@contextmanager
def busy_host():
    with ExitStack() as stack:
        for core in [*host_cores()] * 2:
            pinned = f"import os, time\nos.sched_setaffinity(0, [{core}])\n"
            spin = pinned + "end = time.time() + 40\nwhile time.time() < end: pass"
            process = stack.enter_context(subprocess.Popen([sys.executable, "-Sc", spin]))
            stack.callback(process.kill)
        yield


def _caught(code, error="Exception"):
    return f"try:\n    {code}\nexcept {error}:\n    print('caught')"


_THREADS = "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor() as p: f = p.submit(int, 'x')\n"
_SMALL = "x = b'x' * (10 << 20); time.sleep(0.15)"
_OWN_LIMIT = "import resource\nresource.setrlimit(resource.RLIMIT_{}, ({} << 20,) * 2)\n"
_SHARED = "from multiprocessing import shared_memory\nimport numpy as np\nm = shared_memory.SharedMemory(create=True, size={0} << 20)\nnp.ndarray({0} << 20, 'u1', m.buf)[:] = 1\n"

# fmt: off
CASES = {
    # Work that died beside the cell
    "thread dies": ("failed", CPU, "t = threading.Thread(target=lambda: hashlib.md5(b'')); t.start(); t.join()"),
    "thread dies with no demand": ("failed", None, "t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join()"),
    "thread dies in silence": ("failed", CPU, "threading.excepthook = id\nthreading.Timer(0.2, int, 'x').start()"),
    "bare thread dies": ("failed", CPU, "import _thread\n_thread.start_new_thread(int, ('x',)); time.sleep(.2)"),
    "thread ends": ("simplified", CPU, "t = threading.Thread(target=sys.exit); t.start(); t.join()"),
    "prints a traceback": ("simplified", CPU, "print('Exception in thread A:\\nTraceback\\nNameError', file=sys.stderr)"),
    "child aborts": ("failed", CPU, "p = mp.Process(target=os.abort); p.start(); p.join()"),
    "child aborts unwatched": ("failed", CPU, "mp.Process(target=os.abort).start(); time.sleep(0.3)"),
    "child raises": ("failed", CPU, "p = mp.Process(target=int, args='x'); p.start(); p.join(); print(p.exitcode)"),
    "child is terminated": ("simplified", CPU, "p = mp.Process(target=time.sleep, args=[9]); p.start(); p.terminate(); p.join()"),
    "fork raises": ("failed", CPU, "os.wait() if os.fork() else 1 / 0"),
    "worker cannot be pickled": ("failed", CPU, "from concurrent.futures import ProcessPoolExecutor as P\nwith P(2) as p: p.map(lambda n: n, [1] * 2)"),
    "future is never read": ("failed", CPU, _THREADS),
    "future's error is caught": ("failed", CPU, _THREADS + _caught("f.result()", "ValueError")),
    "pool's result is never read": ("failed", CPU, "with mp.Pool(1) as p: p.apply_async(int, 'x').wait()"),
    "workers find a cell's function": ("completed", None, "def square(n): return n * n\nwith mp.Pool(2) as p: print(p.map(square, range(6)))"),
    "task dies": ("failed", CPU, "async def work(): undefined\nasyncio.create_task(work())\nawait asyncio.sleep(.1)"),
    "gather hides an error": ("failed", CPU, "async def work(): undefined\nawait asyncio.gather(work(), return_exceptions=True)"),
    "the kernel's own task dies": ("simplified", CPU, "k = get_ipython().kernel\nasyncio.run_coroutine_threadsafe(k.poll_stopped_queue(), k.control_thread.io_loop.asyncio_loop).exception()"),
    "task is cancelled": ("simplified", CPU, _caught("await asyncio.wait_for(asyncio.sleep(9), 0.05)", "TimeoutError")),
    # Programs
    "program is missing": ("failed", CPU, "!no-such-stress --cpu 1 --timeout 2"),
    "program is missing in silence": ("failed", CPU, "os.system('no-such-stress 2>/dev/null; echo done')"),
    "program is missing in a pipe": ("failed", CPU, "!no-such-stress | cat"),
    "program is missing in bash": ("failed", CPU, "%%bash\nno-such-stress\necho done"),
    "program fails": ("failed", DISK, "subprocess.run('dd if=/absent of=f bs=1M count=40', shell=True);"),
    "python fails": ("failed", CPU, "subprocess.run([sys.executable, '-Sc', 'import absent']);"),
    "status is read": ("simplified", CPU, "if subprocess.run(['ls', '/absent']).returncode: print('none')"),
    "grep finds nothing": ("simplified", CPU, "!echo a | grep b"),
    "status with no demand": ("completed", None, "!ls /absent"),
    "own time-out": ("simplified", CPU, "os.system('timeout 0.1 sleep 9; yes | head -1');"),
    # Handlers
    "bug is swallowed": ("failed", MEMORY, "import numpy as np\n" + _caught("a = np.ones(100 * 2**20 / 8)")),
    "bare handler in a thread": ("failed", CPU, "def f():\n    try: undefined\n    except: pass\nt = threading.Thread(target=f); t.start(); t.join()"),
    "bug is suppressed": ("failed", CPU, "with contextlib.suppress(Exception): undefined"),
    "named handler": ("simplified", CPU, _caught("import torch", "ImportError")),
    "swallowed with no demand": ("completed", None, _caught("undefined")),
    "swallowed after the full load": ("completed", MEMORY, "x = b'x' * (100 << 20)\n" + _caught("undefined")),
    "own alarm": ("simplified", CPU, "class Stop(Exception): ...\ndef stop(*_): raise Stop\nsignal.signal(signal.SIGALRM, stop); signal.setitimer(0, 0.1)\n" + _caught("time.sleep(9)")),
    # Repairs
    "made-up result": ("failed", MEMORY, "import torch", "print('Allocated {} MiB'.format(100))"),
    "looking around": ("failed", MEMORY, "import torch", "print(os.listdir('.'))"),
    "importing a library": ("failed", MEMORY, "import torch", "import scipy.linalg\nprint(scipy.__version__)\n!free -m"),
    "random result": ("failed", CPU, "import torch", "import random, scipy.linalg\nprint(random.randint(1, 9))"),
    "other work": ("failed", MEMORY, "import torch", "print(sum(range(1000)))"),
    "made-up result with no demand": ("failed", None, "import torch", "print(f'total={round(4.2)}')"),
    "smaller work repairs": ("simplified", MEMORY, "import torch", _SMALL),
    "a dead thread is repaired": ("simplified", MEMORY, "t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join()", _SMALL),
    # Exits
    "exit zero": ("completed", None, "def main(): return 0\nsys.exit(main())\n1 / 0"),
    "exit with nothing": ("simplified", CPU, "exit()"),
    "exit one": ("failed", None, "exit(1)"),
    "exit with words": ("failed", None, "sys.exit('no')"),
    # The code's own limits
    "own rlimit": ("failed", "3 GiB of memory", _OWN_LIMIT.format("AS", 100) + "x = b'x' * (100 << 20)"),
    "own rlimit and a vast request": ("failed", None, _OWN_LIMIT.format("DATA", 900) + "import numpy\nnumpy.empty(2**46, 'u1')"),
    "own rlimit above ours": ("exhausted memory", None, _OWN_LIMIT.format("DATA", 1500) + "x = b'x' * (400 << 20)"),
    # Which resource
    "shared memory": ("completed", "50 MiB of memory", _SHARED.format(50) + "time.sleep(.3)"),
    "shared memory given back": ("completed", MEMORY, _SHARED.format(100) + "m.close(); m.unlink()"),
    "shared memory is no disk": ("simplified", DISK, _SHARED.format(50)),
    "too much shared memory": ("exhausted memory", None, _SHARED.format(240) + "time.sleep(.3)"),
    "shared array": ("completed", MEMORY, "a = mp.RawArray('b', 100 << 20); time.sleep(.3)"),
    "pipes": ("simplified", DISK, "log = open('log', 'w', buffering=1)\nwith mp.Pool(1) as p:\n    for _ in range(50): print(p.apply(len, (b'x' * (1 << 20),)), file=log)"),
    "null device": ("simplified", DISK, "log = open('log', 'w', buffering=1)\nfor n in range(50): open('/dev/null', 'wb').write(bytes(1 << 20)); print(n, file=log)"),
    "a program's pipe": ("simplified", DISK, "open('log', 'w').write('a')\nos.system('head -c 50000000 /dev/zero | wc -c >> log');"),
    "one file written again": ("completed", DISK, "f = open('f', 'wb', 0)\nfor _ in range(40): f.seek(0); f.write(bytes(1 << 20))"),
    "one file made again": ("completed", DISK, "os.system('for n in $(seq 40); do head -c 1048576 /dev/zero > f; done');"),
    "mapped file fills the quota": ("exhausted disk", None, "import numpy as np, tempfile\nnp.memmap(tempfile.TemporaryFile(), 'u1', 'w+', shape=100 << 20)[:] = 1"),
    "spike after a write": ("completed", MEMORY, "open('f', 'wb').write(b'x' * (60 << 20))", "import numpy as np\na = np.ones(100 * 2**17); del a"),
    "mapped file is no memory": ("simplified", "50 MiB of memory", "import numpy as np\nnp.memmap('f', 'u1', 'w+', shape=50 << 20)[:] = 1"),
}

# What the last cell's output shows near its end, what it lacks, and the cells.
OUTPUTS = {
    "wide characters": ("漢\n", "cut", "print('漢' * 6000)"),
    "a frame": ("1199", "cut", "import numpy as np, pandas as pd\npd.DataFrame(np.arange(1200).reshape(60, 20))"),
    "many displays": ("TOTAL=42", "", "for n in range(400): display(f'row {n}: ' + '.' * 90)\nprint('TOTAL=42')"),
    "a display after a flood": ("last\n'TOTAL=42'", "", "print('x' * 50000, 'last')\ndisplay('TOTAL=42')"),
    "markdown": ("total **42**", "object", "from IPython.display import Markdown\ndisplay(Markdown('total **42**'))"),
    "html": ("a\t42", "red", "from IPython.display import HTML\nHTML('<style>b {color: red}</style><table><tr><td>a<td>42</table>')"),
    "an update": ("final=42", "pending", "display('pending', display_id=True).update('final=42')"),
    "clearing": ("n=99\n", "n=98", "from IPython.display import clear_output\nfor n in range(100): clear_output(wait=True); print('.' * 500, f'n={n}')"),
    "progress": ("CHECKSUM=4242\nstep 2999 of 3000", "step 7 ", "for n in range(3000):\n    print(f'\\rstep {n} of 3000', end='\\nCHECKSUM=4242\\n' if n == 1500 else '')"),
    "a program's progress": ("2999\ndone", "cut", "!for n in $(seq 2999); do printf '%s\\r' \"step number $n\"; done; echo; echo done"),
    "windows line ends": ("a\nb\n", "\r", "print('a\\r\\nb\\r')"),
    "a clean exit": ("done", "xit", "print('done'); sys.exit(0)"),
    "await": ("42", "", "x = 41\nawait asyncio.sleep(10)", "print(x + 1)"),
    "await in a busy task": ("42", "", "x = 41\nasync def spin():\n    for _ in range(10**9): pass\nawait asyncio.gather(spin())", "print(x + 1)"),
}
# fmt: on
