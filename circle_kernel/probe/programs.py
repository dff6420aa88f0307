"""Every program that a probe sends. `doctor` passes its own limits with the same ones.

They need only the standard library of Python 3.7, and import no more than they must, since some interpreters
refuse modules. Each ends by itself at its `amount` or after its `seconds`, and removes what it made.
"""

import re
from dataclasses import dataclass
from textwrap import indent

FILE_DATA_BYTES = 1500  # for each file: over a third of the block that a disk quota may charge for it
_FRAME = """\
def circle_probe(amount, seconds, hold, ballast, tag, name):
    import time
    began = time.monotonic()
    def mark(key, value=1):
        print("%s %s=%s;" % (tag, key, round(value, 3)), flush=True)
    def clock():
        return time.monotonic() - began
    mark("began")
{body}
circle_probe({arguments})
"""
# The pause at the top lets a limit that is only sampled take effect.
_CLIMB = """\
size, held, zero = 0, [], time.process_time()
{start}
try:
    try:
        extra = b"x" * ballast
        while size < amount and clock() < seconds:
{step}
    except (MemoryError, OSError) as error:
{release}
        if isinstance(error, OSError) and not error.errno:  # such as the target's own TimeoutError
            raise
        print(repr(error))
        mark("errno", error.errno if isinstance(error, OSError) else 12)
    time.sleep(hold)
{top}
finally:
    extra = None
{clean}
mark("spent", time.process_time() - zero)
mark("end", size)"""
_WORK_FOLDER = """\
import os, shutil, tempfile
place = os.getcwd() if os.access(".", os.W_OK) else tempfile.gettempdir()
folder = os.path.join(place, name)"""


def _memory_marks(path: str, *keys: str) -> str:
    return f"""\
try:
    with open("{path}") as lines:
        for line in lines:
            if line.split(":")[0] in {list(keys)}:
                mark(line.split(":")[0], int(line.split()[1]) * 1024)
except Exception:
    pass"""


def _climb(step: str, start: str = "", release: str = "", top: str = "", clean: str = "") -> str:
    parts = {"step": (step, 12), "release": (release, 8), "top": (top, 4), "clean": (clean, 4)}
    text = _CLIMB.format(start=start, **{key: indent(part, " " * by) for key, (part, by) in parts.items()})
    return re.sub(r"\n+", "\n", text)


def _disk(parts: int) -> str:
    return _climb(
        start=f"{_WORK_FOLDER}\nblock = os.urandom(2**18)  # a file system may compress anything plainer",
        step=f"""\
os.makedirs(folder, exist_ok=True)
with open(os.path.join(folder, str(size * {parts} // amount)), "ab", 0) as file:
    size += file.write(block[: min(amount - size, amount // 64 + 1)])""",
        clean="shutil.rmtree(folder, True)",
    )


def _files(data_bytes: int) -> str:
    return _climb(
        start=_WORK_FOLDER,
        step=f"""\
if size:
    with open(os.path.join(folder, str(size)), "wb") as file:
        file.write(os.urandom(amount * {data_bytes} if size == 1 else 0))
else:
    os.makedirs(folder, exist_ok=True)
size += 1""",
        clean="shutil.rmtree(folder, True)",
    )


def _with_child(work: str) -> str:
    """This process and one child each do `work` for half the amount, and the child then waits for us."""
    child = f"""\
import sys, time
share, end = float(sys.argv[1]), time.time() + float(sys.argv[2])
{work}
print(int(time.time() < end), flush=True)
sys.stdin.read()"""
    return f"""\
import subprocess, sys
share, end, pipe = amount / 2, time.time() + seconds, subprocess.PIPE
source = {child!r}
words = [sys.executable, "-S", "-c", source, str(share), str(seconds)]
with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
    try:
{indent(work, " " * 8)}
        both = child.stdout.readline().strip() == b"1" and time.time() < end
        time.sleep(hold)
        both = both and child.poll() is None
    except MemoryError:
        both = False
    finally:
        held = None
        child.kill()
mark("end", amount if both else 0)"""


_BODIES = {
    "hello": 'mark("end")',
    # Short surveys, since a target may cut a reply or refuse a module.
    "survey of memory": f"""\
{_memory_marks("/proc/meminfo", "MemTotal", "MemAvailable")}
{_memory_marks("/proc/self/status", "RssAnon")}
try:
    import os
    mark("meminfo_is_mount", int(os.stat("/proc/meminfo").st_dev != os.stat("/proc").st_dev))
except Exception:
    pass
mark("end")""",
    "survey of disk": f"""\
{_WORK_FOLDER}
total, _, free = shutil.disk_usage(place)
mark("disk_free", free)
mark("disk_total", total)
try:
    if os.statvfs(place).f_files:
        mark("files_free", os.statvfs(place).f_favail)
    mark("disk_is_mount", int(os.path.ismount(place)))
    device = "%d:%d" % (os.major(os.stat(place).st_dev), os.minor(os.stat(place).st_dev))
    with open("/proc/self/mountinfo") as lines:
        mark("tmpfs", int(any(line.split()[2] == device and " - tmpfs " in line for line in lines)))
except Exception:
    pass
mark("end")""",
    # The first call leaves a variable, and the second takes it away.
    "survey of the interpreter": """\
import sys
for key, place in (("stateful", globals()), ("same_process", vars(sys))):
    mark(key, place.pop(name, 0))
    if amount:
        place[name] = 1
mark("ipython", int(bool("IPython" in sys.modules and sys.modules["IPython"].get_ipython())))
try:
    import resource
    for key in ("RLIMIT_AS", "RLIMIT_DATA", "RLIMIT_CPU"):
        mark(key, max(0, resource.getrlimit(getattr(resource, key))[0]))
except Exception:
    pass
mark("end")""",
    "wall": """\
while clock() < min(amount, seconds):
    time.sleep(max(0, min(0.05, amount - clock())))
mark("end", clock())""",
    "wall, printing": """\
while clock() < min(amount, seconds):
    mark("at", clock())
    time.sleep(max(0, min(hold, amount - clock())))
mark("end", clock())""",
    # Each of the four touches a file of its own, so that a later program can see which of them still run.
    "wall, with a thread and children": """\
import os, shutil, subprocess, sys, tempfile, threading
folder, zero = os.path.join(tempfile.gettempdir(), name), time.time() - clock()
end, others = zero + min(amount, seconds), []
os.makedirs(folder, exist_ok=True)
for who in ("zero", "main", "thread", "child", "session"):
    with open(os.path.join(folder, who), "w") as file:
        file.write(str(zero))
def touch(who):
    try:
        while time.time() < end:
            with open(os.path.join(folder, who), "r+") as file:
                file.write(".")
            time.sleep(0.02 if who == "main" else 0.1)
    except FileNotFoundError:
        pass
    shutil.rmtree(folder, True)
source = (
    "import os, shutil, sys, time\\n"
    "while time.time() < float(sys.argv[2]):\\n"
    "    with open(sys.argv[1], 'r+') as file: file.write('.')\\n"
    "    time.sleep(0.1)\\n"
    "shutil.rmtree(os.path.dirname(sys.argv[1]), True)"
)
try:
    thread = threading.Thread(target=touch, args=["thread"], daemon=True)
    thread.start()
    others.append(thread.join)
    for who in ("child", "session"):
        words = [sys.executable, "-S", "-c", source, os.path.join(folder, who), str(end)]
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        others.append(subprocess.Popen(words, start_new_session=who == "session", **quiet).wait)
except (OSError, RuntimeError):
    pass
touch("main")
for wait in others:
    wait()
mark("end", clock())""",
    "look": """\
import os, tempfile
folder, last, moved, now = os.path.join(tempfile.gettempdir(), name), {}, {}, 0
try:
    with open(os.path.join(folder, "zero")) as file:
        zero = float(file.read())
    while not last or (now < seconds and (now < 0.4 or any(now - at < 0.4 for at in moved.values()))):
        for who in ("main", "thread", "child", "session"):
            touched = os.stat(os.path.join(folder, who)).st_mtime - zero
            if touched != last.setdefault(who, touched):
                last[who], moved[who] = touched, clock()
        time.sleep(0.05)
        now = clock()
except (OSError, ValueError):
    pass
for who in last:
    mark(who, max(0, last[who]))
    mark(who + "_runs", int(now - moved.get(who, -1) < 0.4))
mark("end")""",
    "tidy": """\
import os, shutil, tempfile
for place in (os.getcwd(), tempfile.gettempdir()):
    shutil.rmtree(os.path.join(place, name), True)
mark("end")""",
    "cpu": _climb(start='mark("before", zero)', step="sum(range(200000))\nsize = time.process_time() - zero"),
    "memory": _climb(
        step='held.append(b"x" * min(amount - size, 2**24, max(2**18, size // 64)))\nsize += len(held[-1])',
        release="size -= len(held.pop()) if held else 0",
        top=_memory_marks("/proc/self/status", "RssAnon", "VmSize", "VmData"),
        clean="held.clear()",
    ),
    "disk": _disk(1),
    "files": _files(0),
    "files, with data": _files(FILE_DATA_BYTES),
    # The children wait on a pipe, so that they end with this process however it ends.
    "processes": _climb(
        start="""\
import os, shutil, subprocess, sys
words = ["cat"] if shutil.which("cat") else [sys.executable, "-S", "-c", "import os; os.read(0, 1)"]
theirs, ours = os.pipe()
zero += sum(os.times()[2:4])""",
        step="""\
held.append(subprocess.Popen(words, stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
size += 1""",
        top="size = sum(child.poll() is None for child in held)\nmark('lost', len(held) - size)",
        clean="""\
os.close(ours)
os.close(theirs)
for child in held:
    child.wait()
zero -= sum(os.times()[2:4])""",
    ),
    "output": _climb(
        start="size = 64  # the marks",
        step='line = "x" * min(amount - size - 1, 2**15)\nprint(line, flush=True)\nsize += len(line) + 1',
    ),
    "cpu, in two": _with_child(
        "zero = time.process_time()\n"
        "while time.process_time() - zero < share and time.time() < end: sum(range(200000))"
    ),
    "memory, in two": _with_child('held = b"x" * int(share if time.time() < end else 0)'),
    "disk, in two": _disk(2),
}
MAKE_FILES = ("wall, with a thread and children", "disk", "disk, in two", "files", "files, with data")
SURVEYS = tuple(name for name in _BODIES if name.startswith("survey"))


@dataclass(frozen=True)
class FixedProgram:
    name: str
    amount: float = 0  # seconds, bytes or items
    seconds: float = 0  # it stops climbing after this long
    hold_s: float = 0
    ballast_bytes: int = 0  # of memory, held beside the amount

    def source(self, tag: str = "probe", folder: str = "circle-probe") -> str:
        """It prints facts as `TAG key=number;`, which an echo of this text cannot pass for."""
        numbers = (round(self.amount, 3), round(self.seconds, 3), round(self.hold_s, 3), self.ballast_bytes)
        arguments = ", ".join(map(repr, (*numbers, tag, folder)))
        return _FRAME.format(body=indent(_BODIES[self.name], "    "), arguments=arguments)


def names_for(key: str) -> list[str]:
    """The programs that measure this limit."""
    return [name for name in _BODIES if name.partition(",")[0] == key] + ["look"] * (key == "wall")


def read_marks(text: str, tag: str) -> tuple[dict[str, float], str]:
    """A program's facts, and the rest of the text."""
    mark = re.compile(rf"{re.escape(tag)} (\w{{1,24}})=(-?\d{{1,20}}(?:\.\d{{1,3}})?);", re.ASCII)
    return {key: float(value) for key, value in mark.findall(text)}, mark.sub("", text)
