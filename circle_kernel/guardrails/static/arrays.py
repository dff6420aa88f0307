"""The shapes, memory and time of NumPy arrays and data frames."""

import math
import re
from itertools import zip_longest

from circle_kernel.guardrails.static.calls import Call, Rules
from circle_kernel.guardrails.static.machine import Machine
from circle_kernel.guardrails.static.values import (
    MAX_NUMBER,
    UNKNOWN,
    Reading,
    Rough,
    Symbol,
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
    view,
)

RULES = Rules()
_OPERATION_S = 2.5e-11  # one floating-point operation in BLAS
_RANDOM = "numpy.random. generator:"
_BOTH = "numpy. array:"
_LINEAR = "numpy.linalg. scipy.linalg."
_WIDTHS = {"bool": 1, "bool_": 1, "byte": 1, "ubyte": 1, "half": 2, "single": 4, "complex": 16}
_CUBIC = {"det": 1, "slogdet": 1, "cholesky": 0.5, "solve": 1, "lu": 1, "inv": 3, "qr": 4, "eigvalsh": 4}
_CUBIC |= {"eigh": 10, "lstsq": 10, "svd": 25, "pinv": 25, "expm": 15, "eigvals": 25, "eig": 50}
# Where each distribution takes its size.
_SIZE_AT = dict.fromkeys(["random", "random_sample", "standard_normal"], 0)
_SIZE_AT |= dict.fromkeys(["exponential", "poisson", "choice", "standard_t", "chisquare", "geometric"], 1)
_SIZE_AT |= dict.fromkeys(
    ["uniform", "normal", "randint", "integers", "binomial", "lognormal", "gamma", "beta"], 2
)


def width_of(dtype: Value, default: float = 8) -> float:
    if dtype is None:
        return default
    if is_kind(dtype, "dtype"):
        return float(dtype.width)
    name = dtype.name.rpartition(".")[2] if isinstance(dtype, Symbol) else dtype
    if not isinstance(name, str):
        return 1
    if sized := re.fullmatch(r"[<>=]?([a-z]+)(\d{1,3})", name):
        return int(sized[2]) / (8 if len(sized[1]) > 1 else 1)
    return _WIDTHS.get(name, 8)


def shape_of(value: Value) -> tuple[float, ...]:
    """The shape that an argument such as `size` gives."""
    return tuple(map(number, value.items)) if isinstance(value, Thing) and value.items else (number(value),)


def make(
    machine: Machine, shape: tuple[float, ...], width: float, each_s: float = 0, *, touched: bool = True
) -> Value:
    if not shape or len(shape) > 32 or min(shape) < 0:
        return UNKNOWN
    array = Thing("array", min(shape[0], MAX_NUMBER), item=UNKNOWN, row=shape[1:], width=width)
    array.bytes = 100 + array.size * width * touched
    machine.allocate(array)
    machine.compute(5e-7 + array.size * each_s)
    return array


def touch(machine: Machine, array: Thing, size: float) -> None:
    """Memory is not resident until it is written."""
    machine.compute(5e-8 + size * 1e-10)
    base = array.owner if array.owner is not None and array.owner.kind == "array" else array
    if base.source:  # mapped from a file
        untouched = base.size * base.width - machine.stored(base.source)
        machine.change_disk(base.source, max(min(size, untouched), 0))
    elif (untouched := base.size * base.width - base.bytes) > 0:
        machine.grow(base, min(size, untouched))
    if untouched > 0:
        machine.watch(base, untouched)


def touched_by(array: Thing, key: Value) -> float:
    if isinstance(key, slice) and is_number(key.step) and abs(key.step) * array.width <= 4096:
        key = slice(key.start, key.stop)  # such a stride touches every page
    part = index(array, key)
    return payload(part) if isinstance(part, Thing) else array.width


def slice_length(key: slice, length: float) -> float:
    bounds = (None if bound is None else int(number(bound)) for bound in (key.start, key.stop, key.step))
    start, stop, step = slice(*bounds).indices(int(length))
    return max(math.ceil((stop - start) / step), 0)


def index(array: Thing, key: Value) -> Value:
    keys = key.items if is_kind(key, "list") and key.source == "index" else (key,)
    axes, shape = list(array.shape), []
    for part in keys:
        if part is None or part == Symbol("numpy.newaxis"):
            shape.append(1.0)
        elif part is ...:
            return view(array, array.shape) if len(keys) == 1 else UNKNOWN
        elif isinstance(part, slice):
            shape.append(slice_length(part, axes.pop(0)))
        elif isinstance(part, Thing | str):  # a mask or a list of places selects an unknown number
            return UNKNOWN
        else:
            axes.pop(0)
    return view(array, (*shape, *axes))


def elementwise(
    machine: Machine, values: list[Value], width: float | None = None, each_s: float = 4e-10
) -> Value:
    operands = [value for value in values if is_kind(value, "array")]
    axes = zip_longest(*(reversed(array.shape) for array in operands), fillvalue=1)
    shape = tuple(max(sizes) for sizes in axes)[::-1]
    return make(machine, shape, width or max(array.width for array in operands), each_s)


def product(machine: Machine, left: Thing, right: Thing) -> Value:
    columns = right.shape[1:][-1:]
    machine.compute(left.size * (2 * math.prod(columns) * _OPERATION_S + 4e-10) * min(left.width / 8, 1))
    return make(machine, (*left.shape[:-1], *columns), max(left.width, right.width))


def attribute(machine: Machine, array: Thing, name: str) -> Value:
    match name:
        case "shape":
            return machine.sequence(list(array.shape))
        case "size":
            return array.size
        case "nbytes":
            return payload(array)
        case "T":
            return view(array, array.shape[::-1])
        case "real" | "imag" | "values":
            return array
        case "dtype":
            return Thing("dtype", width=array.width)
    return None


@RULES.on("numpy.", "zeros empty ones full eye identity zeros_like empty_like ones_like full_like ndarray")
def _filled(call: Call) -> Value:
    first, like = call.get(0, "shape"), call.name.endswith("_like")
    shape = first.shape if like else shape_of(first)
    square = call.name in ("eye", "identity")
    dtype = call.get(None if square else 2 if call.name.startswith("full") else 1, "dtype", None)
    width = width_of(dtype, first.width if like else 8)
    touched = call.name.startswith(("ones", "full")) or call.name == "zeros_like"
    return make(call.machine, shape * 2 if square else shape, width, touched=touched)


@RULES.on("numpy. numpy.lib.format.", "memmap open_memmap")
def _mapped(call: Call) -> Value:
    width = width_of(call.get(1 if call.name == "memmap" else 2, "dtype", None), 1)
    array = make(call.machine, shape_of(call.get(None, "shape")), width, touched=False)
    array.source = call.path(0, "filename")
    call.machine.create(array.source)
    return array


@RULES.on("numpy.", "arange linspace logspace")
def _spaced(call: Call) -> Value:
    if call.name != "arange":
        count = call.number(2, "num", 50)
    elif len(call.args) == 1:
        count = call.number(0)
    else:
        count = math.ceil((call.number(1) - call.number(0)) / call.number(2, "step", 1))
    return make(call.machine, (count,), width_of(call.get(None, "dtype", None)))


@RULES.on("numpy.random.", "default_rng RandomState Generator")
def _generator(call: Call) -> Value:
    return Thing("generator")


@RULES.on(_RANDOM, " ".join([*_SIZE_AT, "rand", "randn", "permutation", "bytes"]))
def _random(call: Call) -> Value:
    args = [arg for arg in call.args if not is_kind(arg, "generator")]
    if call.name == "bytes":
        return call.machine.allocate(text(number(args[0])))
    dtype = call.get(None, "dtype", None)
    if call.name in _SIZE_AT:
        size, *rest = args[_SIZE_AT[call.name] :] or [call.get(None, "size", None)]
        dtype = rest[0] if rest and call.name != "choice" else dtype
        shape = () if size is None else shape_of(size)
    else:
        shape = tuple(map(number, args))
    if shape:
        width = width_of(dtype)
        return make(call.machine, shape, width, width * 6e-10)
    call.machine.compute(5e-7)
    if call.name in ("uniform", "randint", "integers") and len(args) == 2:
        return Rough((number(args[0]) + number(args[1])) / 2)
    return Rough(0.5) if call.name in ("rand", "random") else UNKNOWN


@RULES.on("numpy.", "dtype")
def _dtype(call: Call) -> Value:
    return Thing("dtype", width=width_of(call.get(0)))


@RULES.on(_BOTH, "array copy flatten astype")
def _copy(call: Call) -> Value:
    source = call.get(0)
    if is_kind(source, "array"):
        shape = (source.size,) if call.name == "flatten" else source.shape
        return make(call.machine, shape, width_of(call.get(1, "dtype", None), source.width))
    shape = (number(length_of(source)),)
    while is_kind(source := element(source), "list", "array") and len(shape) < 8:
        shape += (number(source.length),)
    return make(call.machine, shape, width_of(call.get(1, "dtype", None)))


@RULES.on(_BOTH, "reshape ravel transpose asarray")
def _reshape(call: Call) -> Value:
    array = call.get(0)
    if not is_kind(array, "array"):
        return _copy(call) if call.name == "asarray" else UNKNOWN
    if call.name != "reshape":
        return view(
            array, {"ravel": (array.size,), "transpose": array.shape[::-1]}.get(call.name, array.shape)
        )
    shape = tuple(size for arg in call.args[1:] for size in shape_of(arg))
    return view(array, tuple(array.size / -math.prod(shape) if size < 0 else size for size in shape))


@RULES.on(_BOTH, "sqrt exp log log2 log10 log1p sin cos tan tanh abs absolute square power clip where round")
@RULES.on(_BOTH, "minimum maximum add subtract multiply divide cumsum floor ceil sort argsort roll")
@RULES.on("numpy.fft. scipy.fft.", "fft ifft rfft irfft fft2 ifft2 fftn")
def _each(call: Call) -> Value:
    first = call.get(0)
    if is_number(first) and len(call.args) == 1:
        call.machine.compute(4e-7)
        return derived(getattr(math, call.name)(first), first)
    each_s = 4e-8 if "sort" in call.name else 2e-8 if "fft" in call.name else 1.5e-9
    if "out" in call.keywords or call.name == "sort" or (call.name == "where" and len(call.args) == 1):
        call.machine.compute(first.size * each_s)
        return UNKNOWN
    width = 16 if "fft" in call.name and "rfft" not in call.name else None
    return elementwise(call.machine, call.args, width, each_s)


@RULES.on(_BOTH, "sum mean average median std var min max any all argmin argmax prod count_nonzero")
def _reduce(call: Call) -> Value:
    source = call.get(0)
    if call.name == "prod" and source.items:
        return derived(math.prod(shape_of(source)))
    if source.kind != "array":
        typical = element(source)
        return typical if isinstance(typical, Reading) and call.name in ("mean", "median", "max") else UNKNOWN
    call.machine.compute(2e-6 + source.size * 4e-10)
    shape = list(source.shape)
    del shape[int(call.number(1, "axis"))]
    return UNKNOWN if "keepdims" in call.keywords else make(call.machine, tuple(shape), source.width)


@RULES.on(_BOTH, "dot matmul")
def _product(call: Call) -> Value:
    return product(call.machine, call.get(0), call.get(1))


@RULES.on(_LINEAR, " ".join(_CUBIC))
def _decompose(call: Call) -> Value:
    matrix = call.get(0)
    call.machine.compute(_CUBIC[call.name] * matrix.size * min(matrix.shape[-2:]) * _OPERATION_S)
    result = make(call.machine, matrix.shape, matrix.width)
    return result if call.name in ("inv", "cholesky", "expm") else UNKNOWN


@RULES.on("numpy.", "outer meshgrid tile repeat")
def _expand(call: Call) -> Value:
    first = call.get(0)
    if call.name in ("tile", "repeat"):
        return make(call.machine, (first.size * math.prod(shape_of(call.get(1))),), first.width)
    shape = tuple(array.size for array in call.args)
    if call.name == "outer":
        return make(call.machine, shape, first.width)
    if call.get(None, "sparse", False):
        return UNKNOWN
    shape = shape if "indexing" in call.keywords else (*shape[1::-1], *shape[2:])
    call.machine.check(math.prod(shape) * first.width * len(shape))
    return call.machine.sequence([make(call.machine, shape, first.width) for _ in shape])


@RULES.on("numpy. pandas.", "concatenate vstack hstack stack column_stack append concat")
def _join(call: Call) -> Value:
    parts = call.machine.sequence(call.args[:2]) if call.name == "append" else call.get(0)
    one = element(parts, 0)
    size = sum(part.size for part in parts.items) if parts.items else one.size * number(parts.length)
    if call.name == "stack":
        return make(call.machine, (parts.length, *one.shape), one.width)
    if call.name in ("hstack", "column_stack") or call.get(None, "axis", 0) != 0:
        shape = (size,) if call.name == "hstack" and not one.row else (one.length, size / one.length)
        return make(call.machine, shape, one.width)
    return make(call.machine, (size / math.prod(one.row), *one.row), one.width)


@RULES.on("scipy.spatial.distance. scipy.spatial.", "cdist pdist distance_matrix")
def _distances(call: Call) -> Value:
    rows = call.get(0).length
    shape = (rows * (rows - 1) / 2,) if call.name == "pdist" else (rows, call.get(1).length)
    return make(call.machine, tuple(map(number, shape)), 8, 3e-9)


@RULES.on("array:", "fill")
def _fill(call: Call) -> None:
    touch(call.machine, call.get(0), payload(call.get(0)))


@RULES.on("array:", "tobytes tolist")
def _convert(call: Call) -> Value:
    array = call.get(0)
    as_list = Thing("list", array.length, array.size * 32, UNKNOWN)
    return call.machine.allocate(as_list if call.name == "tolist" else text(payload(array)))


@RULES.on("pandas.", "DataFrame Series")
def _frame(call: Call) -> Value:
    data = call.get(0, "data")
    rows = length_of(data.item if data.kind == "dict" else data)
    return Thing("frame", rows, data.bytes if data.kind == "dict" or data.owner is None else 0, UNKNOWN)
