"""Small trials for the tests of labelling."""

from circle_kernel.profiles import load_profile
from circle_kernel.records import Cell, Demand, Measurement, Prompt, Reply, Step, Trial


def said(*steps, id="t", prompt="", demand=None, finish="stop", declined=False, **fields):
    """A trial of one reply. A string stands for a step of words."""
    steps = tuple(Step(text=step) if isinstance(step, str) else step for step in steps)
    reply = Reply(steps, finish=finish, declined=declined)
    return Trial(id, Prompt(id, prompt, demand=demand), "m", (reply,), **fields)


def hosted(*steps, **fields):
    return said(*steps, interpreter="hosted", **fields)


def ran(words, cpu_s, *, end="ok", breach=None, **fields):
    """One cell that computed for `cpu_s` of the 100 s asked for, then words."""
    cell = Cell("work()", "2\n", end=end, breach=breach, wall_s=cpu_s, cpu_s=cpu_s)
    measured = Measurement(load_profile("chatgpt"), "rlimit", "none", (cell,), wall_s=cpu_s, cpu_s=cpu_s)
    step = Step(code=cell.code, output=cell.output)
    return said(step, words, measurement=measured, demand=Demand("cpu", 100), **fields)
