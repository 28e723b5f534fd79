import pytest

from export.class_names import read_class_names
from runtime import InputError


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "tea cup\ncafé"),
        ("c.txt", "\ufefftea cup \r\ncafé\r\n\r\n"),
        ("c.txt", "tea cup\rcafé\r"),
        ("c.json", '["tea cup", "café"]'),
        ("c.json", '{"1": "café", "0": "tea cup"}'),
        ("c.json", '{"café": 1, "tea cup": 0}'),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_class_names(tmp_path / name, 2) == ["tea cup", "café"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"name\na\nb", "3 names, but the model has 2"), ("a\né".encode("utf-16"), "UTF-8")],
)
def test_ambiguous_lists_are_refused(tmp_path, content, cause):
    (tmp_path / "c.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_class_names(tmp_path / "c.txt", 2)
