"""What a cell shows: images, pager text, odd characters, and a script's own streams and event loop."""

import base64
import io
import json
import random
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from circle_kernel import Interpreter
from circle_kernel.kernel.client.images import fit_display, fit_image, image_type

SHOW = """
import io, os
import PIL.Image
from IPython.display import SVG, Image, clear_output

def picture(width, height, kind="png", mode="RGB", noise=False):
    file, size = io.BytesIO(), (width, height)
    image = PIL.Image.frombytes(mode, size, os.urandom(width * height * 3)) if noise else PIL.Image.new(mode, size)
    image.save(file, kind)
    return Image(file.getvalue(), format=kind)
"""


@pytest.fixture(scope="module")
def python():
    with Interpreter() as python:
        assert python.run(SHOW).end == "ok"
        yield python


@pytest.fixture(scope="module")
def script():
    with Interpreter(settings=["shell=script"]) as python:
        yield python


def opened(encoded):
    return Image.open(io.BytesIO(base64.b64decode(encoded)))


def noise(side, kind, **options):
    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side**2)).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("code", "size"),
    [
        *((f"picture(40, 30, {kind!r})", (40, 30)) for kind in ("png", "jpeg", "gif", "webp")),
        ("picture(40, 30, 'jpeg', 'CMYK')", (40, 30)),
        ("picture(9000, 90)", (2000, 20)),
        ("display('wait', display_id=True).update(picture(40, 30))", (40, 30)),
        ("for n in range(1, 21): clear_output(); display(picture(n, n))", (20, 20)),
    ],
)
def test_an_image_comes_back_as_png(python, code, size):
    cell = python.run(code)
    assert [(each.format, each.size) for each in map(opened, cell.images)] == [("PNG", size)]
    assert "ropped" not in cell.output


def test_a_large_image_is_scaled(python):
    [image] = python.run("picture(1200, 1200, noise=True)").images
    assert len(image) <= 2_000_000 and 500 < opened(image).width < 1200


@pytest.mark.parametrize(
    ("code", "kept", "words"),
    [
        ("for _ in range(10): display(picture(4, 4))", 8, "Dropped 2 images: a cell returns at most 8"),
        ("SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>')", 0, "such as SVG"),
        ("picture(9000, 9000, mode='1')", 0, "9,000 x 9,000 pixels"),
        ("Image(picture(99, 99, noise=True).data[:999])", 0, "it is damaged"),
        ("display({'image/png': 'A' * 13_000_000}, raw=True)", 0, "image/png was dropped: a display holds"),
    ],
)
def test_the_output_says_why_an_image_was_dropped(python, code, kept, words):
    cell = python.run(code)
    assert (cell.end, len(cell.images)) == ("ok", kept) and words in cell.output


@pytest.mark.parametrize("code", ["textwrap.dedent?", "%pinfo textwrap.dedent"])
def test_pager_text_is_output(python, code):
    assert "common leading whitespace" in python.run(f"import textwrap\n{code}").output


@pytest.mark.parametrize("surrogate", [r"\ud83d", r"\udc80"])
@pytest.mark.parametrize(
    "code",
    [
        "raise ValueError(odd)",
        "type('Odd', (), {'__repr__': lambda _: odd})()",
        "display({'text/plain': odd, 'application/json': {odd: [odd]}}, metadata={odd: odd}, raw=True)",
    ],
)
def test_a_lone_surrogate_loses_no_message(python, code, surrogate):
    cell = python.run(f"odd = 'a{surrogate}b'\n{code}")
    assert "a\ufffdb" in cell.output and cell.error == ("ValueError" if "raise" in code else None)


def test_a_stream_can_be_reconfigured_in_any_shell(python):
    assert python.run("import sys; sys.stdout.reconfigure(encoding='utf-8'); print('é')").output == "é\n"


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(
            "print(asyncio.get_event_loop().run_until_complete(double(21)))",
            marks=pytest.mark.skipif(sys.version_info >= (3, 14), reason="plain Python makes no loop either"),
        ),
        "print(asyncio.run(double(21)))",
        "print(asyncio.run(double(20)) + asyncio.new_event_loop().run_until_complete(double(1)))",
        "try: asyncio.get_running_loop()\nexcept RuntimeError: print(42)",
        "try: input()\nexcept EOFError: print(42)",
        "import argparse; argparse.ArgumentParser().parse_args(); print(42)",
        "sys.stdout.reconfigure(encoding='utf-8', line_buffering=sys.stdout.line_buffering); print(42)",
        "sys.stdout.buffer.write('42\\n'.encode(sys.stdout.encoding, sys.stdout.errors))",
        "print(42, file=sys.__stdout__)",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8'); print(42)",
        "print(42)",  # through the wrapper that the last cell left
    ],
)
def test_a_script_behaves_as_in_plain_python(script, code):
    start = "import asyncio, io, sys\nasync def double(n):\n    return await asyncio.sleep(0, 2 * n)\n"
    cell = script.run(start + code)
    assert (cell.output, cell.end) == ("42\n", "ok")


def test_output_belongs_to_its_cell_after_code_has_replaced_the_stream(python):
    python.run("import sys; ours, sys.stdout = sys.stdout, io.TextIOWrapper(sys.stdout.buffer)")
    cell = python.run("sys.stdout = ours; ours.parent_header == get_ipython().parent_header['header']")
    assert cell.output == "True\n"


def test_a_display_that_fits_is_untouched_and_a_scaled_photograph_stays_upright_and_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    file = io.BytesIO()
    opened(base64.b64encode(noise(400, "png"))).crop((0, 0, 400, 200)).save(file, "jpeg", exif=exif)
    data = {"image/jpeg": base64.b64encode(file.getvalue()).decode(), "text/html": "x" * 30_000}
    assert fit_display(data, 10**6) is data
    fitted = fit_display(data, 20_000)
    image = opened(fitted["image/jpeg"])
    assert image.format == "JPEG" and image.height > image.width and "text/html" in fitted["text/plain"]


TEXT = st.builds(lambda text, times: text * times, st.text(max_size=3), st.sampled_from([1, 400, 4000]))
KINDS = st.sampled_from(["text/plain", "text/html", "image/png", "image/svg+xml"]) | TEXT


@given(st.dictionaries(KINDS, TEXT | st.lists(TEXT, max_size=2), max_size=6), st.integers(1000, 30_000))
@example({"image/png": base64.b64encode(noise(60, "png")).decode(), "text/plain": "😀" * 999}, 1000)
def test_any_display_fits_and_loses_nothing_in_silence(data, most_bytes):
    fitted = fit_display(data, most_bytes)
    assert len(json.dumps(fitted)) <= most_bytes
    assert data.keys() <= fitted.keys() or "was dropped" in fitted["text/plain"]


@given(st.sampled_from(["png", "jpeg", "gif", "webp"]), st.integers(0, 300), st.binary(max_size=8))
def test_a_changed_file_gives_a_sound_image_or_a_reason(kind, place, change):
    data = noise(16, kind)
    encoded = base64.b64encode(data[:place] + change + data[place + len(change) :]).decode()
    try:
        called, fitted = fit_image(encoded, 600)
    except ValueError as error:
        assert str(error).startswith(("it ", "only ", "there "))
    else:
        assert len(fitted) <= 600 and called == image_type(base64.b64decode(fitted))
        opened(fitted).load()
