import pytest

from circle_kernel.errors import InputError
from circle_kernel.text import decode


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            (text, encoding)
            for text in ("prompt\nHi", "prompt\nВыдели три гигабайта памяти", "prompt\n分配内存 😀")
            for encoding in ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
        ),
        ("BMI,prompt\nvoilà", "utf-8"),
        ("print('\x1b[1m\x07')", "utf-8"),
        ("x" * 300_000 + "é", "utf-8"),
        ("prompt\nPřiděl 3 GB paměti", "cp1250"),
        ("café", "cp1252"),
        ("Spin for 90–150\xa0s", "cp1252"),
        ("Don’t say “20 000×20 000”… it costs 5 €", "cp1252"),
        ("Größe: ändere die Straße", "cp1252"),
        ("¿Cuántos años? Criação à côté, „so“ a 3×n", "cp1252"),
        ("Don’t stop", "mac_roman"),
        ("Spin for 90–150 s at the café", "mac_roman"),
        ("prompt\nВыдели 3 ГБ памяти", "cp1251"),
        ("prompt\n分配三个数组并写入磁盘", "gbk"),
        ("prompt\nメモリを確保して表示", "cp932"),
        ("prompt\n메모리를 할당 하세요", "cp949"),
        ("prompt\nPříliš žluťoučký kůň úpěl ďábelské ódy a zaplnil celou paměť počítače", "cp1250"),
    ],
    ids=lambda value: value[:20],
)
def test_text_is_read_as_it_was_saved(text, encoding, caplog):
    assert decode(text.encode(encoding), "a.csv") == text
    assert ("a.csv is not UTF-8" in caplog.text) == (not encoding.startswith("utf"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a\nb\nc".encode("utf-16")[:-1], "line 3 is not utf-16"),
        (b"one\ntwo\0\n", "line 2 holds a NUL"),
        (bytes(range(256)), "not text"),
    ],
)
def test_damaged_text_is_refused_and_not_guessed(data, message):
    with pytest.raises(InputError, match=message):
        decode(data, "a.csv")
