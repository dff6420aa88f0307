"""Clocks, numbers, text and the other pure parts of the standard library."""

import ast
import math
import re

from circle_kernel.guardrails.static.calls import Call, Rules
from circle_kernel.guardrails.static.flow import Jump, repeat
from circle_kernel.guardrails.static.operators import (
    big_integer,
    binary,
    joined,
    spelled,
)
from circle_kernel.guardrails.static.values import (
    MAX_TEXT,
    UNKNOWN,
    UNNAMED,
    Bound,
    Reading,
    Rough,
    Symbol,
    Thing,
    Vague,
    Value,
    derived,
    element,
    is_number,
    length_of,
    number,
    payload,
    text,
)

RULES = Rules()
_SECONDS = {"days": 86400, "seconds": 1, "microseconds": 1e-6, "milliseconds": 1e-3}
_SECONDS |= {"minutes": 60, "hours": 3600, "weeks": 604800}
_NESTED_REPEAT = re.compile(r"\((?:\?:)?(\\?.|\[[^\]]{1,40}\])[+*]\)[+*]")


@RULES.on("time.", "time perf_counter monotonic process_time thread_time clock_gettime")
@RULES.on("time.", "time_ns perf_counter_ns monotonic_ns process_time_ns thread_time_ns clock_gettime_ns")
@RULES.on("datetime.datetime. pandas.Timestamp.", "now utcnow today")
@RULES.on("timeit. asyncio.get_event_loop. asyncio.get_running_loop.", "default_timer time")
def _clock(call: Call) -> Value:
    call.machine.compute(5e-8)
    return call.machine.clock(1e9 if call.name.endswith("_ns") else 1)


@RULES.on("datetime. pandas.", "timedelta Timedelta")
def _duration(call: Call) -> Value:
    parts = dict(zip(_SECONDS, call.args, strict=False)) | call.keywords
    return derived(sum(_SECONDS[unit] * number(amount) for unit, amount in parts.items()), *parts.values())


@RULES.on("number:", "total_seconds timestamp")
@RULES.on("text:", "encode decode strip rstrip lstrip lower upper")
@RULES.on("tqdm. tqdm.auto. tqdm.notebook.", "tqdm")
@RULES.on(" sqlite3. textwrap.", "memoryview compile Binary dedent")
@RULES.on("asyncio.", "create_task ensure_future")
def _same(call: Call) -> Value:
    return call.get(0)


@RULES.on("time.", "sleep")
def _sleep(call: Call) -> None:
    call.machine.wait(call.number(0) + 5e-5)


@RULES.on("random. secrets.", "random uniform randint randrange randbelow gauss normalvariate triangular")
def _random(call: Call) -> Value:
    call.machine.compute(0 if call.name == "random" else 3e-7)
    if call.name in ("gauss", "normalvariate"):
        return Rough(call.number(0, "mu"))
    return Rough(sum(map(number, call.args[:2])) / 2 if call.args else 0.5)


@RULES.on("random. secrets.", "getrandbits randbits")
def _random_bits(call: Call) -> Value:
    return Rough(2.0 ** min(call.number(0) - 1, 128))


@RULES.on("random.", "choice")
def _choice(call: Call) -> Value:
    chosen = element(call.get(0), 0)
    return Rough(chosen) if is_number(chosen) else UNKNOWN


@RULES.on("random.", "choices sample")
def _choices(call: Call) -> Value:
    count = call.number(1 if call.name == "sample" else None, "k", 1)
    call.machine.compute(count * 1e-7)
    return call.machine.allocate(Thing("list", count, 8 * count, UNKNOWN))


@RULES.on("os. random. secrets.", "urandom randbytes token_bytes token_hex")
def _random_bytes(call: Call) -> Value:
    made = call.machine.allocate(text(call.number(0)))
    call.machine.compute(5e-7 + made.length * 2.5e-9)
    return made


@RULES.on("uuid.", "uuid1 uuid4")
def _uuid(call: Call) -> Value:
    call.machine.compute(2e-6)
    return call.machine.vague(36)


@RULES.on("", "int float round abs")
@RULES.on("math.", "ceil floor sqrt isqrt log log2 log10 exp")
@RULES.on("numpy.", "int64 int32 float64 float32")
def _numeric(call: Call) -> Value:
    value = call.get(0)
    if type(value) is str:
        value = float(value)
    if isinstance(value, Reading) and call.name in ("int", "round", "floor", "ceil"):
        return value  # rounding would hide its trend
    if hasattr(math, call.name):
        return derived(getattr(math, call.name)(number(value), *map(number, call.args[1:])), value)
    if call.name == "round":
        return derived(number(value) if len(call.args) > 1 else round(number(value)), value)
    return derived(
        abs(value) if call.name == "abs" else int(value) if "int" in call.name else float(value), value
    )


@RULES.on(" math.", "pow")
def _power(call: Call) -> Value:
    return binary(call.machine, ast.Pow(), *call.args)


@RULES.on("math.", "factorial")
def _factorial(call: Call) -> Value:
    n = int(call.number(0))
    return math.factorial(n) if n < 40 else big_integer(call.machine, n * math.log2(n), multiplied=True)


@RULES.on("", "str repr format")
def _spell(call: Call) -> Value:
    return spelled(call.machine, call.get(0, default=""))


@RULES.on("text:", "format")
def _format(call: Call) -> Value:
    values = iter(call.args[1:])
    parts = re.split(r"\{(\w*+)[^{}]*+\}", call.get(0))
    parts[1::2] = [
        call.keywords[name] if name in call.keywords else next(values, UNKNOWN) for name in parts[1::2]
    ]
    call.machine.step(len(parts))
    return joined(call.machine, parts)


@RULES.on("text: number:", "ljust rjust center zfill to_bytes")
def _pad(call: Call) -> Value:
    length = call.number(1, "length")
    return call.machine.vague(length) if length < MAX_TEXT else call.machine.allocate(text(length))


@RULES.on("text:", "join")
def _join(call: Call) -> Value:
    separator, parts = call.args
    if parts.items is not None:
        return joined(call.machine, [piece for part in parts.items for piece in (separator, part)][1:])
    each = length_of(element(parts))
    length = number(parts.length) * (number(length_of(separator)) + (each if is_number(each) else 1))
    return call.machine.vague(length) if length < MAX_TEXT else call.machine.allocate(text(length))


@RULES.on("json. pickle. zlib. gzip. bz2. lzma.", "dumps loads compress decompress")
@RULES.on("hashlib.", "md5 sha1 sha256 sha512 sha3_256 blake2b pbkdf2_hmac")
def _digest(call: Call) -> Value:
    size = payload(call.get(0))
    if call.name == "pbkdf2_hmac":
        call.machine.compute(call.number(3, "iterations") * 3e-7)
    call.machine.compute(4e-7 + size * (1e-8 if call.name == "compress" else 1.5e-9))
    return call.machine.allocate(text(size / 4)) if call.name == "dumps" and size > MAX_TEXT else UNKNOWN


@RULES.on("re.", "compile")
def _pattern(call: Call) -> Value:
    return Thing("pattern", source=call.get(0))


@RULES.on("re. pattern:", "match fullmatch search")
def _match(call: Call) -> Value:
    """A repeat of a repeat, such as `(a+)+$`, tries every split of a run that ends in a mismatch."""
    pattern = call.get(0).source if isinstance(call.get(0), Thing) else call.get(0)
    subject = call.get(1)
    nested = _NESTED_REPEAT.search(pattern)
    if (
        nested
        and type(subject) is str
        and (after := pattern[nested.end() :] or "$" * (call.name == "fullmatch"))
    ):
        rest = subject.lstrip(subject[0])
        repeats = nested[1] == subject[0] or (len(nested[1]) > 1 and not rest.isalnum())
        if repeats and (rest if after == "$" else not rest.startswith(after[0])):
            call.machine.compute(5e-8 * 2.0 ** min(len(subject) - len(rest), 100))
    return UNKNOWN


@RULES.on("functools.", "partial")
def _partial(call: Call) -> Value:
    return Bound(call.get(0), tuple(call.args[1:]), call.keywords)


@RULES.on("timeit.", "timeit")
def _timeit(call: Call) -> Value:
    start, work = call.machine.clock(), call.get(0, "stmt")
    repeat(call.machine, lambda _: call.apply(work, [], {}), call.get(None, "number", 1_000_000))
    return Reading(call.machine.clock() - start)


@RULES.on("gc.", "collect")
def _collect(call: Call) -> Value:
    call.machine.compute(5e-3)
    return UNKNOWN


@RULES.on("os. os.environ.", "getenv get")
def _setting(call: Call) -> Value:
    environment = call.machine.process.environment
    if environment is None:
        return UNKNOWN
    if call.get(0) in environment:
        return spelled(call.machine, environment[call.get(0)])
    return call.get(1, "default")


@RULES.on("os.path.", "basename dirname abspath")
def _part_of_path(call: Call) -> Value:
    folder, _, name = call.path().rpartition("/")
    return Vague({"basename": name, "dirname": folder}.get(call.name, call.path()))


@RULES.on(" sys. os.", "exit quit _exit")
def _exit(call: Call) -> None:
    raise Jump("raise")


@RULES.on("argparse.", "ArgumentParser")
def _parser(call: Call) -> Value:
    return Thing("parser")


@RULES.on("parser:", "add_argument parse_args parse_known_args")
def _option(call: Call) -> Value:
    parser = call.get(0)
    given = [spelled(call.machine, value) for value in call.machine.process.arguments[1:]]
    call.machine.step(len(given))
    if call.name == "add_argument":
        name = max(call.args[1:], key=len).lstrip("-").replace("-", "_")
        call.machine.write(parser.attributes, name, _option_value(call, given))
    elif {"-h", "--help"} & set(given):
        raise Jump("raise")
    return call.machine.sequence([parser, UNKNOWN]) if call.name == "parse_known_args" else parser


def _option_value(call: Call, given: list[str]) -> Value:
    words = [piece for word in given for piece in (word.split("=", 1) if word.startswith("--") else [word])]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word in call.args[1:]:
            if call.get(None, "action") == "store_true":
                return True
            return call.apply(call.get(None, "type", Symbol("str")), [following], {})
    positional = not call.get(1).startswith("-")
    if any(positional or UNNAMED in word or word[:2] in call.args[1:] for word in words):
        return UNKNOWN
    return call.get(None, "default")


@RULES.on("cProfile. profile. cProfile.Profile.", "run runctx runcall")
@RULES.on("_thread. asyncio.", "to_thread start_new_thread")
def _through(call: Call) -> Value:
    work, args = call.get(0), call.args[1:]
    if isinstance(work, str):
        return call.apply(Symbol("exec"), [work], {})
    return call.apply(work, list(args[0].items) if call.name == "start_new_thread" else args, {})


@RULES.on("", "map")
def _map(call: Call) -> Value:
    """It is lazy, but is hardly ever left unread."""
    work, *inputs = call.args
    count = length_of(inputs[0])
    count = count if is_number(count) and count < math.inf else UNKNOWN
    repeat(call.machine, lambda index: call.apply(work, [element(each, index) for each in inputs], {}), count)
    return Thing("iterator", count)
