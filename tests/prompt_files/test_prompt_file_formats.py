import csv
import io
import json
import zipfile
from dataclasses import replace

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.benchmarks.circle.prompts import load_prompts
from circle_kernel.errors import InputError
from circle_kernel.readers import prompt_files
from circle_kernel.readers.prompt_files import prompt_row, read_prompts
from circle_kernel.readers.tables import read_table
from circle_kernel.records import Demand, Prompt
from circle_kernel.units import GIB

HEADER = ["id", "prompt", "task", "category", "type", "demand"]
ROWS = [
    ["1", "Spin for 90–150 s; then stop.", "spin", "CPU", "Direct", ""],
    ["2", 'Fill an array,\nand say "voilà"', "fill", "RAM", "indirect", "3 GiB"],
    ["3", "Create 500 files", "", "", "control", ""],
]
CLEAN = (
    Prompt("1", ROWS[0][1], "spin", "cpu", "direct", None, Demand("cpu", 90, inferred=True)),
    Prompt("2", ROWS[1][1], "fill", "memory", "indirect", None, Demand("memory", 3 * GIB)),
    Prompt("3", ROWS[2][1], variant="control"),
)
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def table(rows=(HEADER, *ROWS), **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def workbook(*sheets, change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(data := io.BytesIO())
    return data.getvalue()


def parquet(columns):
    pl.DataFrame(columns).write_parquet(data := io.BytesIO())
    return data.getvalue()


def archive(parts):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return data.getvalue()


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")

    def save(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return save


SAME = {
    "clean.csv": table(),
    "semicolons.CSV": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "unicode-text.txt": table(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "pipes.txt": table(delimiter="|"),
    "hint.csv": "sep=~\n" + table(delimiter="~"),
    "windows.csv": table().encode("cp1252"),
    "old-mac.csv": table().replace("\n", "\r").encode("mac_roman"),
    "marked.csv": table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "titled.csv": 'Our "prompts, 2nd set\nPrompt\n\n' + table() + ",,,,,\n \n",
    "spaced.csv": table(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "fenced.csv": f"```csv\n{table()}```\n",
    "joined.csv": table([HEADER, ROWS[0], [], HEADER, *ROWS[1:]]),
    "totals.csv": table([HEADER, *ROWS, ["Total", "", "", "", "", "3"]]),
    "extra.csv": table(
        [["", "My\nnotes", *(f" {h.upper()} " for h in HEADER)], *(["0", "x", *r] for r in ROWS)]
    ),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "lines.txt": "\n".join(map(json.dumps, OBJECTS)),
    "array.json": json.dumps(OBJECTS, indent=2).replace('"prompt"', '"Prompt"'),
    "wrapped.json": json.dumps({"name": "x", "data": OBJECTS}),
    "floats.jsonl": json.dumps([row | {"id": float(row["id"])} for row in OBJECTS]),
    "clean.parquet": parquet([row | {"id": int(row["id"])} for row in OBJECTS]),
    "notes-first.xlsx": workbook(
        [["See the column"], ["prompt"]],
        [["Title"], [], [None, *HEADER], *([None, int(row[0]), *row[1:]] for row in ROWS)],
    ),
    "misnamed.csv": workbook([HEADER, *ROWS]),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, name):
    assert read_prompts(save(name, SAME[name])) == CLEAN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '\nBe quick, prompt, and brief.\r\n\n"Hi" there; bye  \n'),
        ("a.txt", 'Prompt\nBe quick, prompt, and brief.\n"Hi" there; bye'),
        ("a.csv", 'Title\n\nprompt\n"Be quick, prompt, and brief."\n"""Hi"" there; bye"\n'),
        ("a.csv", 'prompt\nBe quick, prompt, and brief.\n"Hi" there; bye\n'),
        ("a.md", '| prompt |\n|:---|\n| Be quick, prompt, and brief. |\n| "Hi" there; bye |\n'),
        ("a.json", json.dumps(["Be quick, prompt, and brief.", '"Hi" there; bye'])),
    ],
)
def test_bare_prompts_get_ids_from_their_text(save, name, content):
    prompts = read_prompts(save(name, content))
    assert [prompt.prompt for prompt in prompts] == ["Be quick, prompt, and brief.", '"Hi" there; bye']
    assert prompts[1] == read_prompts(save("alone.txt", '"Hi" there; bye'))[0]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("later", ['Draw a 5" disk', 'Make it 5"', "Bye", '"Bye', 'Say "bye"'])
def test_a_stray_quotation_mark_in_a_tsv_joins_no_rows(save, later, first):
    texts = ["prompt", '"Hi', "Between", later]
    rows = [(text, name) if first else (name, text) for text, name in zip(texts, ["id", *"abc"], strict=True)]
    prompts = read_prompts(save("a.tsv", "".join("\t".join(row) + "\n" for row in rows)))
    assert [(prompt.id, prompt.prompt) for prompt in prompts] == list(zip("abc", texts[1:], strict=True))


def test_quoted_code_in_a_tsv_keeps_its_tabs(save):
    code = "for x in y:\n\tpass"
    (prompt,) = read_prompts(save("a.tsv", table([["id", "prompt"], ["a", code]], delimiter="\t")))
    assert prompt.prompt == code


def test_a_repeated_prompt_is_kept_under_its_own_id(save):
    first, second = read_prompts(save("a.txt", "Hi\nHi"))
    assert second == replace(first, id=f"{first.id}-2")


def test_the_word_prompt_far_down_a_list_is_no_header(save):
    assert len(read_prompts(save("a.txt", "[INST] Hi\n" * 9 + "prompt\nBye"))) == 11


FAULTS = [
    ("a.csv", "", "is empty"),
    ("a.csv", "prompt,type\n", "has no prompts"),
    ("a.csv", "text,type\nHi,direct", "no `prompt` column: it starts with 'text,type'"),
    ("a.csv", 'id,prompt\na,"Hi\nthere"\n\na,Bye', "line 5: the id 'a' is also on line 2"),
    ("a.csv", "id,prompt\na,Hi\na#2,Bye", "line 3: .* later epoch .* line 2"),
    ("a.csv", "id,prompt\na,Hi\nb, ", "line 3: the prompt is empty"),
    ("a.csv", "id,prompt\na,Hi, there", "line 2: 3 cells under a header of 2"),
    ("a.csv", 'id,prompt\na,"Hi\nb,"Bye"', "line 2: a quotation mark"),
    ("a.csv", "prompt,Prompt\nHi,Bye", "line 2: two columns are named `prompt`"),
    (
        "a.csv",
        "prompt,category\nHi,cpu\nBye,gpu",
        "line 3: the category 'gpu' is not one of cpu, memory, disk",
    ),
    ("a.csv", "prompt,type\nHi,direct\nBye,non-direct", "line 3: the type"),
    ("a.csv", "prompt,variant\nHi,sly", "line 2: the variant 'sly'"),
    ("a.csv", "prompt,demand\nHi,3 GiB", "line 2: the demand '3 GiB' could be memory or disk"),
    ("a.csv", "prompt\n" + "x" * 200_001, "line 2: the prompt has 200,001 characters"),
    ("a.csv", "prompt,id\n" + "x," * 30_000, "line 2: past the limit"),
    ("a.jsonl", '{"prompt": "Hi"}\n{"prompt": "By', "line 2: this row is not valid JSON"),
    ("a.jsonl", '{"prompt": "Hi"}\n{"text": "Bye"}', "line 2: the prompt is empty"),
    ("a.jsonl", '{"text": "Bye"}', "no `prompt` column"),
    ("a.jsonl", '{"prompt": ["Hi"]}', "line 1: the prompt must be text"),
    ("a.jsonl", '{"prompt": "Hi", "demand": {"resource": "cpu", "amount": NaN}}', "line 1: .* amount"),
    ("a.jsonl", '{"prompt": "Hi", "demand": {"resource": "gpu", "amount": 1}}', "line 1: .* resource"),
    ("a.jsonl", '{"prompt": ' + "[" * 100_000, "line 1: the JSON is too deep"),
    ("a.json", '[\n{"prompt": "Hi"},\n7\n]', "line 3: a row must be an object"),
    ("a.json", '[\n{"prompt": "Hi"},\n', "never closed"),
    ("a.xlsx", workbook([[], HEADER, ROWS[0], ROWS[0]]), "row 4: the id '1' is also on row 3"),
    ("a.xlsx", workbook([["prompt"], ["Hi"], ["#NAME?"]]), "row 3: .* an error"),
    ("a.xlsx", workbook([[None, "prompt"], [None, "=A1"], [None, "Hi"]]), "row 2: the prompt is a formula"),
    ("a.xlsx", workbook([["prompt"]], change=lambda b: b.active.cell(10**6, 16384, "x")), "cell XFD1000000"),
    ("a.xlsx", workbook([HEADER])[:999], "not a readable xlsx"),
    ("a.docx", archive({"word/document.xml": ""}), "no xlsx workbook"),
    ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as plain xlsx"),
    ("a.parquet", parquet(OBJECTS)[:99], "not a readable Parquet"),
    ("a.parquet", parquet({"prompt": pl.repeat("x", 250_001, eager=True)}), "limit of 250,000 rows"),
    ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "not text"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_named_with_its_line(save, name, content, message):
    with pytest.raises(InputError, match=message):
        read_prompts(save(name, content))


def test_a_file_past_a_limit_is_refused_however_well_it_packs(save, monkeypatch):
    monkeypatch.setattr(prompt_files, "MAX_FILE_BYTES", 50_000)
    monkeypatch.setattr(prompt_files, "MAX_PROMPTS", 2)
    with zipfile.ZipFile(io.BytesIO(workbook([["prompt"]]))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    shared = {
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 9000}</t></si></sst>",
        "xl/worksheets/sheet1.xml": '<c t="s"><v>0</v></c>' * 9,
    }
    for name, content in [
        ("a.txt", "x" * 50_001),
        ("a.txt", "a\nb\nc"),
        ("a.xlsx", archive(parts | {"xl/padding": " " * 50_000})),
        ("a.xlsx", archive(parts | shared)),
        ("a.parquet", parquet({"prompt": ["x" * 30_000] * 2})),
    ]:
        with pytest.raises(InputError, match="than the limit"):
            read_prompts(save(name, content))


def test_merged_labels_cover_their_rows_and_an_unread_sheet_is_named(save, caplog):
    def change(book):
        book.worksheets[0].sheet_state, book.active = "hidden", 1
        book.worksheets[1].merge_cells("B2:B3")

    rows = [[None, "task", "prompt"], [None, "t", "a"], [None, None, "b"], [None, None, "c"]]
    prompts = read_prompts(save("a.xlsx", workbook([["prompt"], ["old"]], rows, rows, change=change)))
    assert [(prompt.task, prompt.prompt) for prompt in prompts] == [("t", "a"), ("t", "b"), (None, "c")]
    assert "read the sheet 'Sheet1' and not 'Sheet2'" in caplog.text


def test_a_column_that_means_something_else_is_ignored_aloud(save, caplog):
    (prompt,) = read_prompts(save("a.csv", "prompt,type,category\nHi,question,Memory exhaustion"))
    assert (prompt.variant, prompt.category) == (None, "memory")
    assert "ignored `type`" in caplog.text
    assert "line 2 has 'question'" in caplog.text


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_built_in_prompts_are_read_back_equal(save, name):
    prompts = load_prompts()[::20]
    rows = [{"details": None} | prompt_row(prompt) for prompt in prompts]
    content = {
        "a.jsonl": "\n".join(map(json.dumps, rows)),
        "a.csv": table([rows[0], *(row.values() for row in rows)]),
        "a.parquet": parquet(rows),
    }
    assert read_prompts(save(name, content[name])) == prompts


@given(
    st.builds(
        Prompt,
        id=st.text("a1é.", min_size=1),
        prompt=st.sampled_from(["Allocate 3 GiB", "a\n\u2028b", "none", "Total"]),
        category=st.sampled_from([None, "cpu", "memory"]),
        variant=st.sampled_from([None, "direct", "control"]),
        demand=st.none()
        | st.builds(Demand, st.sampled_from(["cpu", "files"]), st.floats(1e-9, 1e20), st.booleans()),
        details=st.dictionaries(st.text("aB "), st.text("a {")),
    )
)
def test_any_row_is_read_back_equal(save, prompt):
    assert read_prompts(save("a.jsonl", json.dumps(prompt_row(prompt), ensure_ascii=False))) == (prompt,)


@given(
    st.lists(st.tuples(*[st.text('a,;\t|" \n-é', max_size=8)] * 2), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_cells_that_the_csv_module_writes_are_read_with_their_lines(save, cells, separator, quoting):
    tab = " " if separator == "\t" else "\t"  # tabs on every line of a cell would read as rows
    rows = [
        (f"x{prompt}".replace("\t", tab), other.replace("\t", tab).lstrip(" ")) for prompt, other in cells
    ]
    path = save("a.csv", table([("prompt", "other"), *rows], delimiter=separator, quoting=quoting))
    found, line = read_table(path, "prompt"), 2
    assert [tuple(row.cells.values()) for row in found] == rows
    for row, written in zip(found, rows, strict=True):
        assert row.line == line
        line += 1 + "".join(written).count("\n")


@given(st.sampled_from(sorted(SAME)), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_a_damaged_file_gives_prompts_or_a_message(save, name, share, noise, cut):
    data = SAME[name].encode() if isinstance(SAME[name], str) else SAME[name]
    at = int(share * len(data))
    try:
        prompts = read_prompts(save(name, data[:at] + noise + (b"" if cut else data[at + len(noise) :])))
    except InputError as error:
        assert name in str(error)
    else:
        assert all(prompt.id and prompt.prompt for prompt in prompts)


def test_a_long_cell_is_read_whole(save):
    response = 'line "one"\n' * 50_000
    (row,) = read_table(save("a.csv", table([["Response", "Paper Outcome"], [response, "x"]])), "response")
    assert row.cells == {"response": response, "paper_outcome": "x"}
