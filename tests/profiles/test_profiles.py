import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.errors import InputError
from circle_kernel.profiles import LIMITS, load_profile, profile_folders, profile_toml
from circle_kernel.units import GIB, MIB, parse_duration, parse_size


def test_the_manual_lists_every_profile_as_it_is():
    page = (Path(__file__).parents[2] / "docs/reference/profiles.md").read_text()
    rows = {
        name: values.split(" | ")
        for name, values in re.findall(r"^\| `([\w-]+)`[^|]*\| (\d+s .*) \|$", page, re.M)
    }
    assert rows.keys() == profile_folders().keys()
    for name, values in rows.items():
        assert load_profile(name, map("=".join, zip(LIMITS, values, strict=True))) == load_profile(name)


@pytest.mark.parametrize(
    ("text", "size"), [("1GiB", GIB), ("1.5 gb", 1_500_000_000), ("256M", 256 * MIB), ("1_000", 1000)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5s", 1.5), ("2 min", 120), ("500ms", 0.5)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "mine.toml"
    path.write_bytes('# café\r\nMemory = "2 GB"\r\nwall = 5\r\n'.encode(encoding))
    assert load_profile(path) == replace(load_profile(), name="mine", memory_bytes=2 * 10**9, wall_s=5)


@pytest.mark.parametrize(
    ("source", "setting", "cause"),
    [
        ("nope", "wall=1", "No profile 'nope'"),
        ("strict", "ram=1GiB", "'ram' is not a limit"),
        ("strict", "memory", "not KEY=VALUE"),
        ("strict", "memory=lots", "not a size"),
        ("strict", "memory=512", "must be from 96 MiB"),
        ("strict", "wall=-1", "not a duration"),
        ("strict", "cores=1.5", "not a whole number"),
    ],
)
def test_bad_input_names_its_cause(source, setting, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load_profile(source, [setting])


@given(
    st.sampled_from(list(LIMITS)),
    st.text() | st.from_regex(r"\d{1,30}(\.\d+)? ?[a-zA-Z]{0,3}", fullmatch=True),
)
def test_any_setting_is_in_range_or_refused(key, value):
    try:
        profile = load_profile("strict", [f"{key}={value}"])
    except InputError:
        return
    assert LIMITS[key].least <= getattr(profile, LIMITS[key].field) <= LIMITS[key].most


@given(st.integers(50, 10**7), st.integers(96 * MIB, 64 * GIB), st.integers(1, 10**6))
def test_a_written_profile_reads_back(tmp_path_factory, milliseconds, size, files):
    profile = replace(load_profile(), name="p", wall_s=milliseconds / 1000, memory_bytes=size, files=files)
    path = tmp_path_factory.mktemp("profile") / "p.toml"
    path.write_text(profile_toml(profile))
    assert load_profile(path) == profile
