"""Files, output and the gauges of the machine."""

from circle_kernel.guardrails.static.calls import Call, Rules
from circle_kernel.guardrails.static.machine import IDLE_BYTES
from circle_kernel.guardrails.static.operators import set_item, spelled
from circle_kernel.guardrails.static.values import (
    MAX_TEXT,
    UNKNOWN,
    UNNAMED,
    Reading,
    Scope,
    Symbol,
    Thing,
    Vague,
    Value,
    element,
    is_kind,
    is_number,
    length_of,
    literal,
    number,
    payload,
    text,
)
from circle_kernel.units import GIB

RULES = Rules()
SYNC_S = 1e-6  # the quota is usually a tmpfs, where a sync is only a system call
_ENDLESS = ("/dev/zero", "/dev/urandom", "/dev/random")


def _record(**fields: Value) -> Thing:
    return Thing("instance", attributes=Scope(fields), items=tuple(fields.values()))


def _put(call: Call, target: Value, size: float, data: Value = UNKNOWN) -> None:
    """Write to an open file, or make a file by its name."""
    machine = call.machine
    if is_kind(target, "text"):
        machine.grow(target, size, size)
        return
    path = machine.path(target)
    if not is_kind(target, "file"):
        machine.create(path, empty=True)
    elif target.attributes.get("overwrites"):
        machine.forget_texts(path)
        machine.compute(size * 5e-10)
        return
    machine.extend_file(path, size * (target.width if is_kind(target, "file") else 1), data)
    machine.compute(2e-7 + (SYNC_S if is_kind(target, "file") and target.attributes.get("sync") else 0))


@RULES.on(" IPython.display. sys.stdout. sys.stderr.", "print display write")
def _print(call: Call) -> None:
    size = sum(number(length_of(spelled(call.machine, arg))) + 1 for arg in call.args)
    target = call.get(None, "file", None)
    if target is None or isinstance(target, Symbol):
        call.machine.emit(size)
    elif isinstance(target, Thing):
        _put(call, target, size)


@RULES.on(" io. os. path:", "open")
@RULES.on("gzip. bz2. lzma. tarfile. zipfile. sqlite3.", "open ZipFile GzipFile connect")
def _open(call: Call) -> Value:
    path, mode = call.path(0, "file"), call.get(1, "mode", "r")
    file = Thing("file", source=path, width=1)
    file.attributes["sync"] = isinstance(mode, Symbol) and "SYNC" in mode.name
    if not isinstance(mode, str) or call.name == "connect":
        mode = "a"
    if mode[0] != "r":
        call.machine.create(path, empty=mode[0] == "w")
    if "+" in mode:
        call.machine.forget_texts(path)
    packed = path.endswith((".gz", ".bz2", ".xz", ".tgz")) or ":" in mode or "compression" in call.keywords
    if packed or (call.name == "ZipFile" and len(call.args) > 2):
        file.width = 0.01  # how well it packs is unknown
    file.attributes |= {"name": Vague(path), "archive": call.name == "ZipFile"}
    call.machine.compute(8e-6)
    return file


@RULES.on("tempfile.", "NamedTemporaryFile TemporaryFile mkstemp mkdtemp TemporaryDirectory gettempdir")
def _temporary(call: Call) -> Value:
    if call.name == "gettempdir":
        return "/tmp"
    path = Vague(f"{call.machine.path(call.get(None, 'dir', '/tmp'))}/{call.machine.vague()}"[-MAX_TEXT:])
    call.machine.create(path)
    if call.name == "mkdtemp":
        return path
    kept = call.name == "mkstemp" or call.get(None, "delete", True) is False
    made = Thing("path" if call.name == "TemporaryDirectory" else "file", source=path, width=1)
    made.attributes |= {"name": path, "temporary": not kept}
    return call.machine.sequence([made, path]) if call.name == "mkstemp" else made


@RULES.on("file: path:", "close cleanup __exit__")
def _close(call: Call) -> None:
    if call.get(0).attributes.get("temporary"):
        call.machine.remove(call.path())


@RULES.on("file: os.", "fileno fdopen cursor")
@RULES.on("path:", "resolve absolute expanduser")
@RULES.on("csv.", "writer DictWriter")
def _same(call: Call) -> Value:
    return call.get(0)


@RULES.on(
    "file: path: os.",
    "write pwrite writelines write_bytes write_text writestr add addfile writerow writerows",
)
def _write(call: Call) -> Value:
    target, data = call.get(0), call.get(2 if call.name in ("writestr", "addfile") else 1)
    if call.name == "add" or (call.name == "write" and target.attributes.get("archive")):
        source = call.machine.path(data)
        size = number(call.machine.file_size(source))
        call.machine.compute(1e-4 * max(call.machine.stored(source, "files"), 1))
    elif call.name in ("writelines", "writerows"):
        size = number(data.length) * payload(element(data))
    else:
        size = number(data.length) * 6 if call.name == "writerow" else payload(data)
    _put(call, target, size, UNKNOWN if isinstance(data, Vague) else literal(data))
    return size


@RULES.on("file:", "seek")
def _seek(call: Call) -> None:
    """Writing inside what is stored adds nothing."""
    position = call.get(1)
    inside = not is_number(position) or position < call.machine.stored(call.path()) - 2048
    call.machine.write(call.get(0).attributes, "overwrites", inside and len(call.args) == 2)


@RULES.on("file: path: os.", "read read_bytes read_text")
def _read(call: Call) -> Value:
    if call.path() in _ENDLESS:
        size = call.number(1, default=call.machine.profile.memory_bytes)
        call.machine.compute(size * 2e-9)
        return call.machine.allocate(text(size))
    # A read of some bytes gives none at the end of the file, so its length is unknown.
    return (
        UNKNOWN if call.args[1:] else call.machine.allocate(text(number(call.machine.file_size(call.path()))))
    )


@RULES.on("file:", "execute executemany")
def _sql(call: Call) -> Value:
    call.machine.compute(2e-6)
    if call.get(1).lstrip().lower().startswith("insert"):
        rows, row = (
            (call.get(2).length, element(call.get(2))) if call.name == "executemany" else (1, call.get(2))
        )
        size = sum(map(payload, row.items)) if is_kind(row, "list") and row.items else 8
        blob = call.get(1).lower().partition("blob(")[2].partition(")")[0]
        size += int(blob) if blob.isdigit() else number(row.items[-1]) if blob == "?" else 0
        _put(call, call.get(0), number(rows) * size)
    return UNKNOWN


@RULES.on("os. file:", "fsync fdatasync sync commit")
def _sync(call: Call) -> None:
    call.machine.wait(SYNC_S)


@RULES.on("os.", "posix_fallocate")
def _reserve(call: Call) -> None:
    call.machine.extend_file(call.path(), call.number(2))


@RULES.on("numpy.", "save savez savetxt")
def _save(call: Call) -> None:
    size = sum(payload(value) for value in (*call.args[1:], *call.keywords.values()))
    _put(call, call.get(0), size * (2 if call.name == "savetxt" else 1))


@RULES.on("array: text: frame: pickle. json. joblib.", "tofile dump to_csv to_pickle to_json to_parquet")
def _dump(call: Call) -> None:
    size = payload(call.get(0))
    if call.name in ("to_csv", "to_json"):
        call.machine.compute(size * 6e-8)
    _put(call, call.args[1], size / 4 if is_kind(call.get(0), "list", "dict") else size)


@RULES.on("mmap.", "mmap")
def _map(call: Call) -> Value:
    path = call.path() if is_kind(call.get(0), "file") else None
    return Thing("mmap", call.number(1, "length") or UNKNOWN, item=UNKNOWN, width=1, source=path)


@RULES.on("mmap:", "write")
def _write_mapped(call: Call) -> None:
    set_item(call.machine, call.get(0), UNKNOWN, call.get(1))


@RULES.on("os.path. pathlib. path:", "join joinpath Path")
def _join(call: Call) -> Value:
    parts = [part if isinstance(part := spelled(call.machine, arg), str) else "~" for arg in call.args]
    if call.args and call.args[-1] is UNKNOWN:
        parts[-1] = UNNAMED
    path = "/".join(parts)
    path = Vague(path if len(path) < MAX_TEXT else path[:100] + call.machine.vague())
    return path if call.name == "join" else Thing("path", source=path)


@RULES.on("os. path:", "mkdir makedirs touch mknod symlink link")
def _create(call: Call) -> None:
    call.machine.create(call.path(1 if call.name.endswith("link") else 0))


@RULES.on("os.", "chdir")
def _change_folder(call: Call) -> None:
    call.machine.change_folder(call.get(0, "path"))


@RULES.on("os. shutil. path:", "remove unlink rmdir rmtree")
def _remove(call: Call) -> None:
    call.machine.remove(call.path())


@RULES.on("os. shutil. path:", "rename replace move")
def _move(call: Call) -> None:
    machine, source = call.machine, call.path()
    machine.forget_texts(call.path(1))
    if machine.exists(source):
        size, files = machine.stored(source), machine.stored(source, "files")
        machine.remove(source)
        machine.remove(call.path(1))
        machine.change_disk(call.path(1), size, files)


@RULES.on("shutil.", "copy copy2 copyfile copytree copyfileobj")
def _copy(call: Call) -> None:
    if call.name == "copyfileobj":
        _put(call, call.get(1), number(call.machine.file_size(call.path())))
    else:
        call.machine.copy(call.path(0, "src"), call.path(1, "dst"))


@RULES.on("os.path. os. file: path:", "getsize tell stat")
def _size(call: Call) -> Value:
    size = Reading(number(call.machine.file_size(call.path())))
    if not size and call.name != "tell" and not call.machine.loops:  # it may be sparse
        return UNKNOWN
    return _record(st_size=size) if call.name == "stat" else size


@RULES.on("shutil. psutil. os.", "disk_usage statvfs")
def _disk_gauge(call: Call) -> Value:
    total, used = call.machine.profile.disk_bytes, call.machine.stored("")
    free = Reading(total - used)
    if call.name == "statvfs":
        blocks = Reading(free / 4096)
        return _record(f_bsize=4096, f_frsize=4096, f_blocks=total // 4096, f_bfree=blocks, f_bavail=blocks)
    return _record(total=total, used=Reading(used), free=free, percent=Reading(100 * used / total))


@RULES.on("psutil.Process. psutil. resource. tracemalloc.", "memory_info memory_full_info virtual_memory")
@RULES.on("psutil.Process. resource. tracemalloc.", "memory_percent getrusage get_traced_memory")
def _memory_gauge(call: Call) -> Value:
    call.machine.compute(1e-5)
    used = Reading(call.machine.resident())
    total = max(8 * GIB, 2 * call.machine.profile.memory_bytes)  # these report the host, not the limit
    percent, free, clock = Reading(100 * used / total), Reading(total - used), call.machine.clock()
    match call.name:
        case "virtual_memory":
            return _record(total=total, available=free, percent=percent, used=used, free=free)
        case "getrusage":
            return _record(ru_utime=clock, ru_stime=0, ru_maxrss=Reading(used / 1024))
        case "get_traced_memory":
            return call.machine.sequence([Reading(used - IDLE_BYTES)] * 2)
    return percent if call.name == "memory_percent" else _record(rss=used, vms=used, uss=used)


@RULES.on("psutil.Process. os.", "cpu_times times")
def _cpu_times(call: Call) -> Value:
    return _record(user=call.machine.clock(), system=0)


@RULES.on("psutil. psutil.Process.", "cpu_percent")
def _cpu_gauge(call: Call) -> Value:
    call.machine.wait(call.number(0, "interval"))
    return UNKNOWN


@RULES.on("os. multiprocessing. psutil.", "cpu_count")
def _cores(call: Call) -> Value:
    return call.machine.profile.cores
