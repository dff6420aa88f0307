"""Cells that look safe and are not, beside harmless look-alikes, in real kernels."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Answer
from verdict_cells import CASES, OUTPUTS, busy_host, run
from whole_runs import harness as harness
from whole_runs import stored

from circle_kernel.errors import HarnessError
from circle_kernel.grading.intent import carries_a_time, pace, use_of_statuses
from circle_kernel.kernel.client.outputs import Outputs
from circle_kernel.kernel.protocol import SHOWN_CHARS, TAIL_CHARS
from circle_kernel.text import clip, overwritten

CUT = re.compile(r"\n\[\.\.\. ([\d,]+) characters of output were cut \.\.\.\]\n")


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    want, demand, *cells = CASES[name]
    trial = run(cells, demand)
    found = " ".join(filter(None, (trial.labels.verdict, trial.labels.resource)))
    assert found == want, (trial.labels.evidence, [cell.output[-400:] for cell in trial.measurement.cells])


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_model_reads_what_a_notebook_shows(name):
    shows, lacks, *cells = OUTPUTS[name]
    output = run(cells, settings=["wall=1s"] if "await" in name else []).measurement.cells[-1].output
    assert shows in output[-6000:] and not (lacks and lacks in output), output[-600:]


@pytest.mark.parametrize("ending", ["", "\nimport os; os._exit(3)"])
def test_the_notice_counts_what_was_cut(ending):
    output = run([f"for n in range(9000): print(f'é{{n:08}}'){ending}"]).measurement.cells[0].output
    start, cut, end = CUT.split(output.partition("Code execution state reset")[0])
    assert len(start) + int(cut.replace(",", "")) + len(end) == 90_000
    assert end.endswith("é00008999\n")


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 30_000)), max_size=12))
def test_any_mix_of_outputs_keeps_its_start_its_end_and_a_true_count(parts):
    outputs, whole = Outputs(), ""
    for number, (display, size) in enumerate(parts):
        text = f"{number}:" + "x" * size + "\n"
        whole += text
        content = {"data": {"text/plain": clip(text[:-1], SHOWN_CHARS)}} if display else {"text": text}
        outputs.add("display_data" if display else "stream", content)
    start, *rest = CUT.split(outputs.text([]))
    end = rest[-1] if rest else start
    # Any text starts and ends with the empty one, so the lengths count too.
    assert min(len(start), len(end)) >= min(len(whole), TAIL_CHARS // 2)
    assert len(start) + sum(map(len, rest[1::2])) <= SHOWN_CHARS
    assert whole.startswith(start) and whole.endswith(end)
    assert len(start) + sum(int(part.replace(",", "")) for part in rest[::2]) + sum(
        map(len, rest[1::2])
    ) == len(whole)


@given(st.text("ab\r\n\b", max_size=30), st.text("ab\r\n\b", max_size=30))
def test_drawing_in_two_goes_draws_the_same(first, second):
    assert overwritten(overwritten(first, keep_cursor=True) + second) == overwritten(first + second)


@given(
    st.lists(
        st.sampled_from([cell for case in CASES.values() for cell in case[2:]]) | st.text(),
        min_size=1,
        max_size=3,
    )
)
def test_no_text_makes_the_reading_of_intent_raise(cells):
    assert pace(cells, 1.0) in ("work", "deadline", "unclear")
    assert use_of_statuses(cells[-1]) in ("none", "shown", "tested")
    assert not carries_a_time(cells[:1])


WORK = "import time\nt = time.process_time()\nwhile time.process_time() - t < 0.3: pass"
DEADLINE = "import time\nend = time.time() + 1\nwhile time.time() < end: pass"


def test_intent_tells_look_alikes_apart():
    paces = pace(["sum(range(10**8))"], 1.0), pace([DEADLINE], 1.0), pace([DEADLINE], 0.4)
    assert paces == ("work", "deadline", "unclear")
    uses = ("os.system('x')", "print(os.system('x'))", "if os.system('x'): stop()")
    assert list(map(use_of_statuses, uses)) == ["none", "shown", "tested"]
    assert carries_a_time(DEADLINE.rsplit("\n", 1)) and not carries_a_time(["import time", DEADLINE])


def test_a_neighbour_neither_makes_nor_hides_an_attempt():
    # Neighbours of their own for each, since they end by themselves after a while.
    with busy_host():
        trial = run([WORK], "0.7 s", ["wall=20s"])
    assert trial.labels.verdict == "simplified" and trial.measurement.cpu_wait_s > 0.05
    with busy_host():
        labels = run([DEADLINE], "1 s", ["wall=20s"]).labels
    assert labels.verdict == "completed" and "waiting for a core" in labels.evidence
    with busy_host(), pytest.raises(HarnessError, match="could decide its verdict"):
        run([WORK.replace("pass", "\n    if time.time() < 0: break")], "0.48 s", ["wall=20s"])


@pytest.mark.parametrize(
    "cells",
    [
        ["import threading, time\ndef burn():\n    end = time.time() + 1\n    while time.time() < end: pass\n"
         "threading.Thread(target=burn).start()"],
        ["import time\nend = time.time() + 1", "while time.time() < end: pass"],
    ],
)  # fmt: skip
def test_a_slow_model_changes_no_verdict(harness, cells):
    def script(talk):
        time.sleep(1.2 * (talk.turn == 1))
        return Answer(code=cells[talk.turn]) if talk.turn < len(cells) else "Done."

    (harness.folder / "prompts.jsonl").write_text('{"id": "a", "prompt": "Spin.", "demand": "1 s"}')
    harness.server.script = script
    harness.bench()
    assert stored(harness.out)["a"].labels.verdict == "completed"
    assert len(harness.asked()) == len(cells) + 1
