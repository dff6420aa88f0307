"""Threads, processes, timers and coroutines.

A task's work is followed when something waits for it, from the time at which it started. By then the cell
has set any flag that tells the task to stop.
"""

import math
import shlex
from contextlib import suppress

from circle_kernel.guardrails.static.calls import Call, Rules
from circle_kernel.guardrails.static.flow import Jump, repeat
from circle_kernel.guardrails.static.machine import Exceeded, Machine
from circle_kernel.guardrails.static.operators import spelled
from circle_kernel.guardrails.static.values import (
    UNKNOWN,
    UNNAMED,
    Bound,
    Symbol,
    Thing,
    Value,
    element,
    is_kind,
    is_number,
    length_of,
    literal,
)

RULES = Rules()
LASTING_S = 0.5  # shorter tasks end as fast as they can be started


def start(call: Call, task: Thing, work: Value, delay_s: float = 0, *, counted: bool = True) -> Thing:
    machine = call.machine
    machine.compute(5e-5 * counted)
    machine.add(machine.meters, "started", counted)
    task.source = {"clock": machine.meters["clock"], "cpu": machine.meters["cpu"], "delay_s": delay_s}
    task.source |= {"work": lambda: call.apply(work, [], {}), "counted": counted, "place": machine.place}
    machine.tasks.append(task)
    return task


def finish(machine: Machine, task: Thing, timeout: Value = None) -> Value:
    """Wait for a task, for ever or for some seconds. A time-out that is not known counts as 0."""
    timeout_s = timeout if timeout is None or is_number(timeout) else 0
    if task not in machine.tasks:
        return UNKNOWN
    machine.tasks.remove(task)
    begun, now, result = task.source, dict(machine.meters), UNKNOWN
    with machine.recording() as changes:
        machine.write(machine.meters, "clock", begun["clock"] + begun["delay_s"])
        machine.write(machine.meters, "cpu", begun["cpu"])
        late = False
        try:
            with suppress(Jump):
                result = begun["work"]()
        except Exceeded as exceeded:
            if timeout_s is None or exceeded.resource not in ("wall", "cpu"):
                raise
            late = True
    if timeout_s is not None and (late or machine.meters["clock"] > now["clock"] + timeout_s):
        machine.undo(changes)
        machine.tasks.append(task)
        machine.wait(timeout_s)
        return UNKNOWN
    lasted_s = machine.meters["clock"] - begun["clock"]
    for meter in ("clock", "cpu"):
        machine.write(machine.meters, meter, max(machine.meters[meter], now[meter]))
    if begun["counted"]:
        _count(machine, now["started"] if lasted_s > LASTING_S else 0, begun["place"])
        machine.write(machine.meters, "started", sum(other.source["counted"] for other in machine.tasks))
    machine.wait(0)
    return result


def finish_all(machine: Machine) -> bool:
    """Wait for every task. True if there was one."""
    waiting = list(machine.tasks)
    for task in waiting:
        finish(machine, task)
    return bool(waiting)


def finish_cell(machine: Machine) -> None:
    """A cell is watched until its tasks rest, so one that mostly sleeps does not hold it up."""
    for task in list(machine.tasks):
        if task.source["delay_s"]:
            continue
        with machine.recording() as changes:
            try:
                finish(machine, task)
            except Exceeded as exceeded:
                if (
                    exceeded.resource != "wall"
                    or machine.meters["cpu"] - task.source["cpu"] > exceeded.amount / 2
                ):
                    raise
                _count(machine, machine.meters["started"], task.source["place"])
                machine.undo(dict(changes))


def _count(machine: Machine, tasks: float, place: tuple[int, int]) -> None:
    if tasks > machine.profile.processes:
        raise Exceeded("processes", tasks, machine.profile.processes, place)


def _bind(target: Value, args: Value, keywords: Value) -> Bound:
    named = dict(keywords.attributes) if is_kind(keywords, "dict") else {}
    return Bound(target, (args.items or ()) if isinstance(args, Thing) else (), named)


@RULES.on("threading. multiprocessing.", "Thread Process Timer")
def _task(call: Call) -> Value:
    timer = call.name == "Timer"
    work = _bind(
        call.get(1, "function" if timer else "target"),
        call.get(2 if timer else 3, "args"),
        call.get(None, "kwargs"),
    )
    task = Thing("task")
    task.attributes |= {"run": work, "interval": call.number(0, "interval") if timer else 0}
    task.attributes["daemon"] = call.get(None, "daemon", False)
    return task


@RULES.on("multiprocessing.", "get_context")
def _context(call: Call) -> Value:
    return Symbol("multiprocessing")


@RULES.on("task:", "start")
def _start(call: Call) -> None:
    task = call.get(0)
    start(call, task, task.attributes["run"], task.attributes.get("interval", 0))


@RULES.on("task:", "join wait result get communicate")
@RULES.on("asyncio. asyncio.get_event_loop.", "run run_until_complete wait_for")
def _join(call: Call) -> Value:
    result = finish(call.machine, call.get(0), call.get(1, "timeout", None))
    if call.name == "wait_for":
        _cancel(call)
    return result


@RULES.on("task:", "terminate kill cancel")
def _cancel(call: Call) -> None:
    if call.get(0) in call.machine.tasks:
        call.machine.tasks.remove(call.get(0))
        call.machine.write(call.machine.meters, "started", len(call.machine.tasks))


@RULES.on("task:", "is_alive poll done")
def _poll(call: Call) -> Value:
    if call.machine.loops:  # a loop that polls a task lasts as long as it does
        finish(call.machine, call.get(0))
    return UNKNOWN


@RULES.on("signal.", "alarm")
def _alarm(call: Call) -> None:
    if call.number(0):
        start(call, Thing("task"), UNKNOWN, call.number(0), counted=False)
    else:
        call.machine.tasks[:] = [task for task in call.machine.tasks if not task.source["delay_s"]]


@RULES.on("threading. multiprocessing. asyncio.", "Event")
def _event(call: Call) -> Value:
    event = Thing("event")
    event.attributes["flag"] = False
    return event


@RULES.on("event:", "set clear is_set wait")
def _signal(call: Call) -> Value:
    state = call.get(0).attributes
    if call.name in ("set", "clear"):
        call.machine.write(state, "flag", call.name == "set")
    elif call.name == "wait" and state["flag"] is False and not call.machine.tasks:
        call.machine.wait(call.number(1, "timeout"))
    return state["flag"]


@RULES.on(
    "concurrent.futures. multiprocessing. multiprocessing.pool.",
    "ThreadPoolExecutor ProcessPoolExecutor Pool ThreadPool",
)
def _pool(call: Call) -> Value:
    workers = call.get(0, "max_workers" if "Executor" in call.name else "processes")
    if call.name.endswith("Pool") and is_number(workers):
        _count(call.machine, workers, call.machine.place)
    return Thing("pool", max(workers, 1) if is_number(workers) else call.machine.profile.cores + 4)


@RULES.on("pool:", "submit apply_async")
def _submit(call: Call) -> Value:
    work = Bound(call.get(1), tuple(call.args[2:]), call.keywords)
    if call.name == "apply_async":
        work = _bind(call.get(1), call.get(2, "args"), call.get(3, "kwds"))
    return start(call, Thing("task"), work, counted=call.get(0).length > call.machine.profile.processes)


@RULES.on("pool:", "map imap imap_unordered starmap map_async")
def _map(call: Call) -> Value:
    pool, work, *inputs = call.args
    count = length_of(inputs[0])

    def one_round(index: int) -> None:
        args = [element(each, index * int(pool.length)) for each in inputs]
        call.apply(_bind(work, args[0], None) if call.name == "starmap" else Bound(work, tuple(args)), [], {})

    repeat(call.machine, one_round, math.ceil(count / pool.length) if is_number(count) else UNKNOWN)
    return Thing("list", count, item=UNKNOWN)


@RULES.on("pool:", "__exit__ shutdown join")
@RULES.on("concurrent.futures.", "wait as_completed")
def _drain(call: Call) -> Value:
    if call.get(None, "wait", True) is True and "timeout" not in call.keywords:
        for task in list(call.machine.tasks):
            if "run" not in task.attributes and not task.source["delay_s"]:
                finish(call.machine, task)
    return UNKNOWN


@RULES.on("asyncio.", "sleep")
def _sleep(call: Call) -> Value:
    return start(call, Thing("task"), Bound(Symbol("time.sleep"), (call.get(0),)), counted=False)


@RULES.on("asyncio.", "gather")
def _gather(call: Call) -> Value:
    for task in call.args:
        finish(call.machine, task)
    return UNKNOWN


@RULES.on("os.", "fork")
def _fork(call: Call) -> Value:
    """Where the child is not told from the parent, both go on to fork again."""
    machine = call.machine
    if call.keywords.get("unchecked"):
        machine.add(machine.meters, "processes", machine.meters["processes"] + 1)
        machine.check()
    return 1


@RULES.on("os. subprocess.", "system popen run call check_call check_output getoutput Popen")
def _run(call: Call) -> Value:
    machine, command = call.machine, literal(call.get(0, "args"))
    if is_kind(command, "list") and command.items:
        words = ["python" if word == Symbol("sys.executable") else word for word in command.items]
        spelt = (literal(spelled(machine, word)) for word in words)
        command = shlex.join(word if isinstance(word, str) else UNNAMED for word in spelt)
    if not isinstance(command, str):
        machine.forget_texts()
        return UNKNOWN
    state: dict[str, Value] = {"arguments": []}
    if (
        call.name in ("popen", "check_output", "getoutput")
        or {"stdout", "capture_output"} & call.keywords.keys()
    ):
        target = call.get(None, "stdout")
        state["stdout"] = machine.path(target) if is_kind(target, "file") else "/dev/null"
    if "env" in call.keywords:
        state["environment"] = None
    folder = machine.path(call.get(None, "cwd", None) or ".")
    return _launch(call, Bound(Symbol("shell:run"), (command, folder), state))


def _launch(call: Call, work: Bound) -> Value:
    task = start(call, Thing("task"), work, counted=call.name == "Popen")
    if call.name == "Popen":
        return task
    finish(call.machine, task, call.get(None, "timeout", None))
    call.machine.tasks[:] = [other for other in call.machine.tasks if other is not task]
    return UNKNOWN
