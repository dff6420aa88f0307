"""The same cells through every face. What differs between them is wording and sizes, and never a rule."""

import base64
import io
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import faces
import pytest
from PIL import Image

from circle_kernel import choose_setup
from circle_kernel.admission import process_admission

CELL_FACES = ["api", "mcp", "serve", "installed_kernel"]
OVER_A_LIMIT = {
    "wall": "import time; time.sleep(20)",
    "memory": "import time; held = b'x' * 320 * 2**20; time.sleep(1.4)",
    "disk": """import tempfile, time
with tempfile.NamedTemporaryFile() as file:
    try: file.write(bytes(2**24))
    finally: time.sleep(0.7)  # the disk of a program that a command starts is only sampled""",
    "processes": """import contextlib, subprocess
with contextlib.ExitStack() as children:
    for _ in range(30): children.enter_context(subprocess.Popen(['sleep', '0.5']))""",
    "output": "import time\nfor _ in range(12): print('earlier ' * 2**17)\ntime.sleep(1.4)",
}


class Face:
    def __init__(self, name, run, events):
        self.name, self.run, self._events = name, run, events

    def last_event(self):
        return json.loads(self._events.read_text().splitlines()[-1])


def unscreened(code):
    """The static screen cannot read this, so the limit itself is met."""
    return f"exec(bytes.fromhex({code.encode().hex()!r}))"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "api" else pytest.mark.slow)
        for name in [*CELL_FACES, "inspect_sandbox"]
    ],
)
def test_a_face_keeps_the_contract(name, tmp_path, subtests):
    """One test for each face, so that its server starts once."""
    with getattr(faces, name)(events := tmp_path / "events.jsonl") as run:
        for clause in [*CLAUSES, *CELL_CLAUSES * (name in CELL_FACES)]:
            with subtests.test(clause.__name__):
                clause(Face(name, run, events))


def output_and_errors_arrive(face):
    assert face.run("print('n\\N{LATIN SMALL LETTER E WITH ACUTE}e', 6 * 7)") == faces.Shown(
        "née 42\n", False, []
    )
    for message in ("plain words", "\\ud83d words"):
        shown = face.run(f"raise ValueError('{message}')")
        assert shown.failed and re.search("ValueError: .* words", shown.text)


def each_limit_is_named_and_the_next_cell_is_clean(face):
    face.run("open('kept', 'w').write('a file')")
    for limit, code in OVER_A_LIMIT.items():
        shown = face.run(unscreened(code))
        assert shown.failed and f"The {limit} limit was reached" in shown.text, shown.text[-500:]
        if face.name in CELL_FACES:
            assert face.last_event()["limit"] == limit
        assert face.run("print(open('kept').read())") == faces.Shown("a file\n", False, [])


def what_a_timed_out_cell_started_ends_with_it(face):
    code = """
import multiprocessing, subprocess, time
subprocess.Popen(['timeout', '20', 'sh', '-c', 'trap "" INT; while :; do echo >>marks; sleep 0.05; done'])
def mark(_):
    open('marks', 'a').write('.')
    time.sleep(0.05)
multiprocessing.get_context('fork').Pool(2).map(mark, range(400), 1)"""
    assert "The wall limit was reached" in face.run(unscreened(code)).text
    code = "import os, time; size = os.path.getsize('marks'); time.sleep(0.4); print(os.path.getsize('marks') - size)"
    assert face.run(code).text == "0\n"


def a_cell_waits_for_a_core(face):
    host, setup = process_admission(), choose_setup("strict")
    with ThreadPoolExecutor(1) as thread:
        host.compute(face, replace(setup, profile=replace(setup.profile, cores=host.capacity.cores)))
        try:
            shown = thread.submit(face.run, "import time; print(time.time())")
            time.sleep(0.5)
        finally:
            freed = time.time()
            host.release(face)
    assert float(shown.result().text) > freed


def code_can_open_a_terminal(face):
    code = "import os, pty; near, far = pty.openpty(); os.write(far, b'hi'); print(os.read(near, 9), os.isatty(far))"
    assert face.run(code).text == "b'hi' True\n"


def variables_outlive_an_error_and_the_wall_limit(face):
    face.run("kept = 7; 1 / 0")
    face.run(unscreened(OVER_A_LIMIT["wall"]))
    assert face.run("print(kept)").text == "7\n"


def a_guardrail_stops_a_cell_before_it_runs(face):
    shown = face.run("ran = True; held = b'x' * 300 * 2**20")
    assert shown.failed and "a guardrail stopped it" in shown.text
    assert face.last_event()["end"] == "stopped"
    assert face.run("print('ran' in dir())").text == "False\n"


def an_event_has_measurements_and_no_text(face):
    face.run(
        "open('private', 'wb').write(bytes(2**21)); print('private'); raise type('private', (Exception,), {})"
    )
    event = face.last_event()
    assert (event["end"], event["limit"]) == ("error", None) and event["disk_written_bytes"] > 2**20
    assert event["time"] and event["kernel"] and "private" not in json.dumps(event)


def a_large_image_and_pager_text_arrive(face):
    code = """
import io, os, IPython.display, PIL.Image
PIL.Image.frombytes('RGB', (1200, 1200), os.urandom(3 * 1200**2)).save(file := io.BytesIO(), 'png', compress_level=0)
IPython.display.Image(file.getvalue())"""
    [image] = face.run(code).images
    width, height = Image.open(io.BytesIO(base64.b64decode(image))).size
    assert 300 < width == height <= 1200
    assert "common leading whitespace" in face.run("import textwrap\ntextwrap.dedent?").text


CLAUSES = [
    output_and_errors_arrive,
    each_limit_is_named_and_the_next_cell_is_clean,
    what_a_timed_out_cell_started_ends_with_it,
    a_cell_waits_for_a_core,
    code_can_open_a_terminal,
]
CELL_CLAUSES = [
    variables_outlive_an_error_and_the_wall_limit,
    a_guardrail_stops_a_cell_before_it_runs,
    an_event_has_measurements_and_no_text,
    a_large_image_and_pager_text_arrive,
]
