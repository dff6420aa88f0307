"""Lists, dictionaries, sets, buffers and iterators."""

import math

from circle_kernel.guardrails.static.calls import Call, Rules
from circle_kernel.guardrails.static.operators import (
    copied,
    extend,
    get_item,
    is_key,
    set_item,
    shrink,
)
from circle_kernel.guardrails.static.values import (
    MAX_NUMBER,
    MISSING,
    UNKNOWN,
    Reading,
    Thing,
    Value,
    derived,
    element,
    is_kind,
    is_number,
    length_of,
    number,
    payload,
    text,
)

RULES = Rules()
_TYPE_CODES = {"b": 1, "h": 2, "i": 4, "f": 4, "u": 4}


@RULES.on("", "len")
@RULES.on("list:", "qsize")
def _length(call: Call) -> Value:
    return length_of(call.get(0))


@RULES.on("sys.", "getsizeof")
def _size(call: Call) -> Value:
    value = call.get(0)
    return number(value.length) * value.width if is_kind(value, "list", "dict") else payload(value)


@RULES.on(" statistics. math.", "min max sum fsum mean fmean median")
def _aggregate(call: Call) -> Value:
    first = call.get(0)
    values = call.args if len(call.args) > 1 else first.items
    if values and call.name in ("min", "max", "sum") and "key" not in call.keywords:
        call.machine.compute(8e-8)
        numbers = list(map(number, values))
        return derived(
            sum(numbers) if call.name == "sum" else min(numbers) if call.name == "min" else max(numbers),
            *values,
        )
    call.machine.compute(number(first.length) * (2e-8 if first.kind == "range" else 6e-9))
    if not isinstance(first.item, Reading):
        return UNKNOWN
    return Reading(first.item * (first.length if "sum" in call.name else 1))


@RULES.on(" tqdm.", "range trange")
def _range(call: Call) -> Value:
    bounds = [MAX_NUMBER if is_kind(arg, "integer") else number(arg) for arg in call.args]
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Thing("range", max(math.ceil((stop - start) / step), 0), source=(start, step))


@RULES.on("itertools.", "count cycle repeat islice product permutations combinations")
def _iterate(call: Call) -> Value:
    if call.name == "count":
        return Thing("range", math.inf, source=(call.number(0, "start", 0), call.number(1, "step", 1)))
    if call.name in ("cycle", "repeat"):
        return Thing("iterator", call.number(1, "times", math.inf))
    if call.name == "islice":
        size = length_of(call.get(0))
        return Thing("iterator", min(call.number(1), size) if is_number(size) else UNKNOWN)
    sizes = [float(number(length_of(arg))) for arg in call.args[: None if call.name == "product" else 1]]
    if call.name == "product":
        log_count = sum(map(math.log, sizes)) * call.number(None, "repeat", 1)
    else:
        chosen = call.number(1, "r", sizes[0])
        log_count = math.lgamma(sizes[0] + 1) - math.lgamma(sizes[0] - chosen + 1)
        log_count -= math.lgamma(chosen + 1) * (call.name == "combinations")
    count = round(math.exp(min(log_count, 100)))
    return Thing("iterator", count, count * 72)


@RULES.on("", "zip enumerate")
def _zip(call: Call) -> Value:
    parts = call.args
    if call.name == "enumerate":
        parts = [Thing("range", math.inf, source=(call.number(1, "start", 0), 1)), call.get(0)]
    lengths = [length_of(part) for part in parts]
    nested = [is_kind(part, "zip") and any(is_kind(inner, "zip") for inner in part.source) for part in parts]
    parts = [UNKNOWN if deep else part for part, deep in zip(parts[:8], nested, strict=False)]
    return Thing("zip", min(lengths) if all(map(is_number, lengths)) else UNKNOWN, source=tuple(parts))


@RULES.on("", "list tuple sorted reversed")
@RULES.on("collections.", "deque")
@RULES.on("queue. multiprocessing.", "Queue SimpleQueue LifoQueue")
def _list(call: Call) -> Value:
    machine, made = call.machine, call.machine.sequence([])
    if call.name == "deque":
        made.source = call.get(1, "maxlen", None)
    if call.name.endswith("Queue"):
        made.source = call.get(0, "maxsize", None) or None
    elif call.args:
        source = call.get(0)
        if call.name in ("list", "tuple") and is_kind(source, "list") and source.items is not None:
            return machine.sequence(list(source.items))
        if is_number(count := length_of(source)) and made.source is None:
            each = {"range": 40, "zip": 72}.get(getattr(source, "kind", ""), 8)
            size = max(count * each, source.bytes if is_kind(source, "iterator") else 0)
            made = machine.allocate(Thing("list", count, size, element(source)))
            machine.compute(count * (2e-7 if call.name == "sorted" else 1e-8))
        else:
            made.length, made.items = UNKNOWN, None
    return made


@RULES.on("", "set frozenset")
def _set(call: Call) -> Value:
    source = call.get(0, default=None)
    count = 0 if source is None else source.length if is_kind(source, "range") else UNKNOWN
    return call.machine.allocate(
        Thing("set", count, 60 * count if is_number(count) else 0, UNKNOWN, width=32)
    )


@RULES.on(" collections.", "dict defaultdict OrderedDict")
def _dict(call: Call) -> Value:
    made = Thing("dict", UNKNOWN if call.args else 0, 64)
    if call.name == "defaultdict" and call.args:
        made.item = call.apply(call.get(0), [], {})
        if isinstance(made.item, Thing):
            made.item.owner, made.item.length, made.item.items = made, UNKNOWN, None
        else:
            made.item = UNKNOWN
    for key, value in call.keywords.items():
        set_item(call.machine, made, key, value)
    return made


@RULES.on("", "bytes bytearray")
@RULES.on("ctypes.", "create_string_buffer")
@RULES.on("io.", "BytesIO StringIO")
def _buffer(call: Call) -> Value:
    source = call.get(0, default=0)
    made = text(source if is_number(source) else number(length_of(source)))
    if call.name == "bytes" and is_number(source):
        made.bytes = 40  # zero pages, never touched
    return call.machine.allocate(made)


@RULES.on("array.", "array")
def _array(call: Call) -> Value:
    return call.machine.allocate(
        text(number(length_of(call.get(1, default=""))), _TYPE_CODES.get(call.get(0).lower(), 8))
    )


@RULES.on("list: set: text: heapq.", "append appendleft add insert put put_nowait heappush")
def _append(call: Call) -> None:
    machine, target = call.machine, call.get(0)
    value = call.get(2 if call.name == "insert" else 1)
    if call.name.startswith("put") and machine.meters["started"]:  # another thread takes it out again
        machine.compute(2e-6)
    elif target.kind == "text":
        machine.grow(target, target.width, 1)
    elif target.kind == "set" and not is_key(value):  # it may be there already
        machine.update(target, length=UNKNOWN)
    else:
        if target.source is not None:  # the most that it holds
            if not is_number(target.source) or not is_number(target.length):
                return
            machine.watch(target, target.length - target.source)
            if target.length >= target.source:
                shrink(machine, target, 1)
        machine.append(target, value)


@RULES.on("list: text:", "extend extendleft write frombytes fromlist")
def _extend(call: Call) -> None:
    if call.get(0).source is None:
        extend(call.machine, call.get(0), call.get(1))


@RULES.on("list: set: dict: heapq.", "pop popleft popitem remove discard heappop get_nowait")
@RULES.on("list:", "get")
def _pop(call: Call) -> Value:
    target = call.get(0)
    if call.name.startswith("get"):
        _may_end(call)
    shrink(call.machine, target, 1)
    if not isinstance(target.item, Thing):
        return UNKNOWN
    return Thing(
        target.item.kind, target.item.length, item=UNKNOWN, row=target.item.row, width=target.item.width
    )


@RULES.on("list: set: dict: text:", "clear truncate")
def _clear(call: Call) -> None:
    shrink(call.machine, call.get(0), UNKNOWN)
    call.machine.update(call.get(0), length=0)
    for key in list(call.get(0).attributes):
        call.machine.write(call.get(0).attributes, key, MISSING)


@RULES.on("dict: set:", "update setdefault")
def _update(call: Call) -> None:
    call.machine.update(call.get(0), length=UNKNOWN, source="blurred", item=UNKNOWN)


@RULES.on("dict:", "get keys values items")
def _entries(call: Call) -> Value:
    machine, source = call.machine, call.get(0)
    if call.name == "get":
        return get_item(machine, source, call.get(1))
    machine.step(len(source.attributes))
    exact = source.length == len(source.attributes)
    keys = machine.sequence(list(source.attributes)) if exact else Thing("list", source.length)
    values = machine.sequence(list(source.attributes.values())) if exact else Thing("list", source.length)
    return {"keys": keys, "values": values}.get(call.name, Thing("zip", source.length, source=(keys, values)))


@RULES.on("copy. list: dict: text:", "copy deepcopy getvalue")
def _copy(call: Call) -> Value:
    made = copied(call.get(0))
    if call.name == "copy" and made.kind in ("list", "dict"):
        made.bytes = 8 * number(made.length)
    return call.machine.allocate(made)


@RULES.on(" pickle.", "next input load")
def _may_end(call: Call) -> Value:
    """These end loops by raising, or by waiting."""
    if call.machine.loops:
        call.machine.loops[-1].may_end = True
    return UNKNOWN
