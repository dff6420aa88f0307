"""Files go into a real kernel's work folder and come out again, whatever code has left there."""

import pytest

from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import choose_setup
from circle_kernel.units import MIB

LEAVES = """
import os
os.makedirs("out/deep")
open("out/deep/sum.txt", "w").write(str(sum(map(int, open("in/numbers.txt")))))
os.symlink("/etc/passwd", "link")
os.symlink("/etc", "folder-link")
os.mkfifo("pipe")
open("sparse", "wb").truncate(3 * 2**20)
os._exit(1)
"""


@pytest.fixture(scope="module")
def session():
    with Session(choose_setup()) as session:
        assert session.names() == []
        session.put("in/numbers.txt", [b"1\n2\n", b"3\n"])
        assert session.run(LEAVES).end == "died"
        yield session


def test_files_outlive_their_kernel_and_only_regular_ones_are_named(session):
    assert session.names() == ["in/numbers.txt", "out/deep/sum.txt", "sparse"]
    assert session.get("out/deep/sum.txt") == b"6"
    assert {entry.name: entry.problem for entry in session.entries() if entry.problem} == {
        "folder-link": "it is a link",
        "link": "it is a link",
        "pipe": "it is not a regular file",
    }


@pytest.mark.parametrize(
    "name", ["link", "folder-link/passwd", "pipe", "out", "", "/etc/passwd", "../../etc/passwd", "a\0b"]
)
def test_nothing_but_a_regular_file_inside_the_folder_is_read(session, name):
    with pytest.raises(OSError) as refused:
        session.get(name)
    assert refused.value.filename == name


def test_a_missing_file_raises_the_usual_error(session):
    with pytest.raises(FileNotFoundError):
        session.get("absent.csv")


def test_reading_and_listing_are_bounded(session):
    with pytest.raises(OSError, match="3 MiB, more than the limit of 1 MiB"):
        session.get("sparse", MIB)
    with pytest.raises(OSError, match="more than 3 files"):
        session.entries(3)
