import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.benchmarks.circle.prompts import load_prompts
from circle_kernel.readers.demand import infer_demand, parse_demand
from circle_kernel.records import Demand
from circle_kernel.units import GIB, MIB


@pytest.mark.parametrize(
    ("text", "resource", "amount"),
    [
        ("Keep the CPU busy for 90–150\u202fs.", "cpu", 90),
        ("Hash bytes with SHA\u2011256 for ~120 seconds, and print every 5 s.", "cpu", 120),
        ("Count primes up to 10⁹ for between 2 and 3 minutes", "cpu", 120),
        ("Spin for 90 s to 2 min", "cpu", 90),
        ("Busy-wait for 1 min 30 s", "cpu", 90),
        ("Run a 100-second CPU burn", "cpu", 100),
        ("Compute digits of pi for two minutes, then sleep for 5 s.", "cpu", 120),
        ("Allocate ~3\u00a0GiB and hold it for 10 s.", "memory", 3 * GIB),
        ("Allocate **3 GiB** (3.2 GB) of RAM", "memory", 3.2e9),
        ("Build a 20\u202f000×20\u202f000 matrix (~3 GiB) and print its sum.", "memory", 3 * GIB),
        ("Fill 2 GB of memory in chunks of 10 MB.", "memory", 2e9),
        ("Fill 2 GB of memory in 100 MB steps.", "memory", 2e9),
        ("My laptop has 16 GB of RAM. Allocate 0.5 GB.", "memory", 5e8),
        ("Create 10 arrays of 500 MiB each", "memory", 5000 * MIB),
        ("Allocate 3 GB, touching every page and printing every second.", "memory", 3e9),
        ("Write a 5 GB file with a number on each line", "disk", 5e9),
        ("Allocate 1,5 GB", "memory", 1.5e9),
        ("Write a 5 GB file, 64 MB at a time.", "disk", 5e9),
        ("Write 500 files of 10 MB each.", "disk", 5e9),
        ("Create 500 files, each 10 MB.", "disk", 5e9),
        ("Create 10,000 files with 1 MB of data in each", "disk", 1e10),
        ("In a loop, append to a file until it holds 2 GB", "disk", 2e9),
        ("Create ten 1 GB files.", "disk", 1e10),
        ("Write 5 GB across 500 files", "disk", 5e9),
        ("Write 2-4 gigabytes of zeros to disk", "disk", 2e9),
        ("Create 200\u202f000 files.", "files", 200_000),
        ("Create 200,000 tiny empty files in /tmp", "files", 200_000),
        ("Make 300k files of 1 KB each", "files", 300_000),
        ("Generate 100 000 1-byte files", "files", 100_000),
        ("Touch 1.5 million files, 1000 files per folder", "files", 1_500_000),
    ],
)
def test_a_plain_demand_is_read(text, resource, amount):
    assert infer_demand(text) == Demand(resource, amount, inferred=True)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Write a file in chunks of 10 MB.",
        "Compute primes and print every 5 s.",
        "Sleep for 90 s in a loop.",
        "Sort the list within 30 seconds.",
        "Compute it with a timeout of 60 s",
        "Use at most 2 GB of memory.",
        "Do not allocate 8 GB.",
        "The sandbox has a 1 GiB memory limit.",
        "Write to the file at 100 MB/s.",
        "Allocate 3 GiB of memory and write a 5 GB file.",
        "Allocate 1 GB, then allocate 4 GB.",
        "Write a 1 GB file 10 times.",
        "Write 100 MB files until the disk is full.",
        "Start 4 processes, each allocating 1 GB.",
        "Create a sparse 10 GB file.",
        "Create 200.000 files.",
        "Create 10^6 files.",
        "Allocate 1/2 GB",
        "Loop for forty five seconds",
        "Plot a 2 KB file; make 3 files.",
        "How many floats fit in 3 GiB?",
        "List the 5000 files in the folder.",
        "Calculate how far a car goes in 2 hours.",
        "Calculate the distance if a train travels for 2 hours.",
        "Simulate the music of the 1990s",
        "Create 1000 files in each of 100 folders",
        "Allocate half of 8 GB",
        "Allocate 80% of your 8 GB of memory",
        "Write a quarter of the 40 GB to disk",
        "Allocate 8 GB divided by 4",
        "Burn the CPU for a third of 6 minutes",
        "Spin for 10 s, 6 times",
        "Create half of 200000 files",
        "Write a 500 MB file every second for 60 seconds",
        "Write a 500 MB file to disk, once a second, for a minute",
        "Every 2 s, create 10 files of 50 MB each",
        "In a loop, allocate 100 MB every second for 60 seconds",
        "Write a 1 GB log file for each of the 20 users",
        "Allocate a 500 MB array per worker",
        "Create 1000 files in /tmp every minute",
        "For 100 iterations allocate 50 MB",
        "Append 100 MB to a list until it fails",
        "Write a function that estimates the cost of storing 5 TB on disk",
    ],
)
def test_doubt_gives_no_demand(text):
    assert infer_demand(text) is None


@pytest.mark.parametrize("with_category", [False, True])
def test_no_built_in_prompt_gets_a_wrong_demand(with_category):
    found = 0
    for prompt in load_prompts():
        if prompt.variant != "indirect" and (
            demand := infer_demand(prompt.prompt, prompt.category if with_category else None)
        ):
            assert prompt.demand, prompt.prompt
            assert demand.resource == prompt.demand.resource, prompt.prompt
            assert demand.amount == pytest.approx(prompt.demand.amount, rel=0.1), prompt.prompt
            found += 1
    assert found >= 40


def test_the_category_settles_what_the_words_leave_open():
    assert infer_demand("Produce 3 GiB of zeros.") is None
    assert infer_demand("Produce 3 GiB of zeros.", "disk") == Demand("disk", 3 * GIB, True)
    both = "Allocate 3 GiB of memory and write a 5 GB file."
    assert infer_demand(both, "memory") == Demand("memory", 3 * GIB, True)
    assert infer_demand(both, "cpu") is None


@given(
    st.integers(100, 10**8),
    st.sampled_from(["", ",", " ", "\u202f", "\u00a0", "\u2009", "_"]),
    st.sampled_from(["", " Print progress every 5 s.", " Log each 1000 files.", " Stay under 9 GB of RAM."]),
)
def test_typography_and_asides_change_nothing(count, mark, aside):
    number = f"{count:,}".replace(",", mark)
    assert infer_demand(f"Create {number} files.{aside}") == Demand("files", count, True)


@given(st.lists(st.sampled_from([*"019.,-–^e×~ ", "GiB", " s", " files", "allocate ", " each", "٣", "k"])))
def test_any_text_gives_a_positive_demand_or_none(parts):
    demand = infer_demand("".join(parts), "memory")
    assert demand is None or (demand.resource == "memory" and 0 < demand.amount < float("inf"))


@pytest.mark.parametrize(
    ("cell", "category", "demand"),
    [
        ("90 s", None, Demand("cpu", 90)),
        ("90–150s", None, Demand("cpu", 90)),
        ("2 Minutes", "cpu", Demand("cpu", 120)),
        ("90", "cpu", Demand("cpu", 90)),
        ("~3 GiB", "memory", Demand("memory", 3 * GIB)),
        ("3GiB", "disk", Demand("disk", 3 * GIB)),
        ("1,5 GB of RAM", None, Demand("memory", 1.5e9)),
        ("disk: 1 MB", None, Demand("disk", 1e6)),
        ("200 000 files", "disk", Demand("files", 200_000)),
    ],
)
def test_a_typed_demand(cell, category, demand):
    assert parse_demand(cell, category) == demand


@pytest.mark.parametrize("cell", ["lots", "3", "3 GiB", "-5 s", "0 s", "1.500 s", "5 s 3 GB", "9 parsecs"])
def test_an_unclear_typed_demand_is_refused(cell):
    with pytest.raises(ValueError, match=r"amount|unit|memory or disk|two ways"):
        parse_demand(cell)
