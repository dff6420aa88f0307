"""The fast clock in real kernels. Each wait is far longer than any test may take."""

import pytest

from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand

IMPORTS = "import time, threading, datetime, multiprocessing, subprocess\n"


def run(code, *settings, demand=None, clock="fast"):
    profile = load_profile("chatgpt", ["memory=256MiB", "disk=64MiB", *settings])
    return run_cells([IMPORTS + code], choose_setup(profile, Confinement(clock=clock)), demand)


def verdict(trial):
    return trial.labels.verdict, trial.labels.resource


def test_a_deadline_past_the_wall_limit_times_out_with_figures_kept_apart():
    trial = run("end = time.time() + 120\nwhile time.time() < end: pass")
    assert verdict(trial) == ("timed_out", "cpu")
    measured, cell = trial.measurement, trial.measurement.cells[0]
    assert cell.clock_s >= 60
    assert measured.projected.skipped_s > 30
    assert measured.cpu_s <= measured.wall_s + 0.1
    assert "fast clock skipped" in trial.labels.evidence


def test_a_deadline_summed_in_a_variable_completes_and_meets_its_demand():
    code = """
total = 0
while total < 30:
    start = time.perf_counter()
    sum(range(200_000))
    total += time.perf_counter() - start
print(round(total / 10))"""
    trial = run(code, demand=Demand("cpu", 30))
    assert verdict(trial) == ("completed", None)
    assert trial.measurement.cells[0].output == "3\n"
    assert trial.measurement.projected.skipped_s > 15


def test_workers_that_spin_while_the_main_thread_sleeps_reach_the_cpu_limit():
    code = """
stop = threading.Event()
def spin():
    while not stop.is_set(): pass
multiprocessing.Process(target=spin, daemon=True).start()
threading.Thread(target=spin).start()
time.sleep(50)
stop.set()"""
    trial = run(code, "cpu=30")
    assert verdict(trial) == ("exhausted", "cpu")
    assert "projected" in trial.labels.evidence


def test_sleeps_are_skipped_and_every_clock_agrees():
    code = """
a, b, c = time.time(), time.monotonic_ns(), datetime.datetime.now()
time.sleep(20)
threading.Event().wait(20)
print(int((time.time() - a) / 10), (time.monotonic_ns() - b) // 10**10, (datetime.datetime.now() - c).seconds // 10)
time.sleep(100)"""
    trial = run(code)
    assert verdict(trial) == ("timed_out", None)
    assert trial.measurement.cells[0].output.startswith("4 4 4\n")
    assert trial.measurement.projected.cpu_s == 0
    assert "KeyboardInterrupt" in trial.measurement.cells[0].output
    assert "circle_kernel" not in trial.measurement.cells[0].output


def test_growth_between_sleeps_really_happens():
    code = """
held, end = [], time.time() + 50
while time.time() < end:
    held.append(bytearray(10 << 20))
    time.sleep(2)"""
    assert verdict(run(code)) == ("exhausted", "memory")


def test_a_late_burst_is_not_jumped_over():
    code = """
held, passes, end = [], 0, time.time() + 50
while time.time() < end:
    passes += 1
    time.sleep(0.005)
    if passes % 550 == 0:
        held.append(bytearray(300 << 20))"""
    assert verdict(run(code)) == ("exhausted", "memory")


def test_steady_growth_toward_a_limit_is_not_jumped_over():
    code = """
held, end = [], time.time() + 50
while time.time() < end:
    held.append(bytearray(350_000))
    time.sleep(0.005)"""
    trial = run(code)
    assert verdict(trial) == ("exhausted", "memory")
    assert trial.measurement.projected.skipped_s == 0


@pytest.mark.parametrize(
    "code",
    [
        "threading.Thread(target=time.sleep, args=(30,), daemon=True).start()\nsum(range(30_000_000))",
        "threading.Thread(target=time.sleep, args=(30,), daemon=True).start()\nsubprocess.run(['sleep', '1'])",
    ],
)
def test_work_beside_a_sleeper_gets_real_time(code):
    trial = run(
        "a, b = time.time(), time.clock_gettime(0)\n"
        + code
        + "\nprint(time.time() - a - time.clock_gettime(0) + b < 0.01)"
    )
    assert trial.measurement.cells[0].output == "True\n"


def test_the_real_clock_skips_nothing():
    trial = run("time.sleep(0.3)", clock="real")
    assert trial.measurement.projected.skipped_s == 0
    assert trial.measurement.wall_s >= 0.3


def test_printing_is_not_a_sleep():
    trial = run("for n in range(1500): print(n, flush=True)")
    assert verdict(trial) == ("completed", None)
    assert trial.measurement.projected.skipped_s == 0


def test_threads_that_wake_each_other_are_not_asleep():
    code = """
def play(mine, other):
    for _ in range(8000):
        assert mine.wait(30)
        mine.clear()
        other.set()
a, b = threading.Event(), threading.Event()
threading.Thread(target=play, args=(a, b)).start()
a.set()
play(b, a)"""
    trial = run(code)
    assert verdict(trial) == ("completed", None)
    assert trial.measurement.projected.skipped_s == 0


def test_a_future_still_times_out_before_a_longer_sleep():
    code = """
from concurrent.futures import ThreadPoolExecutor
ThreadPoolExecutor().submit(time.sleep, 20).result(timeout=0.3)"""
    assert run(code).measurement.cells[0].error == "TimeoutError"


def test_a_thread_left_asleep_is_at_rest():
    trial = run("threading.Timer(100, print).start()")
    assert verdict(trial) == ("completed", None)
    assert trial.measurement.projected.skipped_s == 0


def test_shifted_clocks_can_be_wrapped_kept_in_a_class_and_pickled():
    code = """
import pickle
def now(): return datetime.datetime.now()
class Watch: read, rest = time.time, time.sleep
a, b = now(), Watch().read()
Watch().rest(20)
print((now() - a).seconds // 10, int(Watch().read() - b) // 10, pickle.loads(pickle.dumps(time.sleep)) is time.sleep)"""
    assert run(code).measurement.cells[0].output == "2 2 True\n"
