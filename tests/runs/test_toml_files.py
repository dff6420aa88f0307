import pytest

from circle_kernel.errors import InputError
from circle_kernel.harden import read_matrix
from circle_kernel.profiles import load_profile


def test_pasted_spaces_are_spaces(tmp_path):
    path = tmp_path / "pasted.toml"
    path.write_text('wall\u00a0=\u00a0"7s"\n', encoding="utf-8")
    assert load_profile(path).wall_s == 7
    path.write_text('profiles =\u00a0["strict"]\n', encoding="utf-8")
    assert read_matrix(path).profiles == ("strict",)


@pytest.mark.parametrize("read", [load_profile, read_matrix])
@pytest.mark.parametrize(
    "text",
    ["", "# wall = 1\n", "wall = " + "[" * 5000, "wall = " + "9" * 5000],
    ids=["empty", "comment", "deep", "long"],
)
def test_an_empty_or_absurd_file_is_refused_by_name(tmp_path, read, text):
    path = tmp_path / "odd.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=r"odd\.toml"):
        read(path)
