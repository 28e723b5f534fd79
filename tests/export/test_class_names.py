import pytest
import torch

from export.class_names import read_class_names
from runtime import InputError
from runtime.engine.network import Network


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
    [(b"c\na\nb", "3 names, but the model has 2"), ("a\né".encode("utf-16"), "UTF-8")],
)
def test_ambiguous_lists_are_refused(tmp_path, content, cause):
    (tmp_path / "c.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_class_names(tmp_path / "c.txt", 2)


NAMES = ["airplane", "tench, Tinca tinca", "7 up"]


def read(tmp_path, content, count=3, name="c.txt"):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return read_class_names(tmp_path / name, count)


@pytest.mark.parametrize(
    "content",
    [
        '7 up,2\nairplane,0\n"tench, Tinca tinca",1',
        'name,index\nairplane,0\n"tench, Tinca tinca",1\n7 up,2',
        "0,airplane\n1,tench, Tinca tinca\n2,7 up",
        '0, airplane\n1, "tench, Tinca tinca"\n2, 7 up',
        "Our classes;;\n;;\nid;label;\n1;airplane;\n3;7 up;\n2;tench, Tinca tinca;\n;;",
        "index\tmid\tdisplay_name\n0\t/m/a\tairplane\n1\t/m/b\ttench, Tinca tinca\n2\t/m/c\t7 up",
        "\tname\n0\tairplane\n1\ttench, Tinca tinca\n2\t7 up",
        "code;name\nA;airplane\nB;tench, Tinca tinca\nC;7 up",
        "0 airplane\n1 tench, Tinca tinca\n2 7 up",
        "id name\n1 airplane\n2 tench, Tinca tinca\n3 7 up",
        "7 up 2\nairplane 0\ntench, Tinca tinca 1",
        "0: airplane\n1: 'tench, Tinca tinca'\n2: 7 up",
        "7 up: 2\nairplane: 0\ntench, Tinca tinca: 1",
        "1. airplane\n2. tench, Tinca tinca\n3. 7 up",
        "# classes\n- airplane\n- tench, Tinca tinca\n- '7 up'",
        "nc: 3\nnames:\n  0: airplane\n  2: 7 up\n  1: tench, Tinca tinca",
        "names: [airplane, 'tench, Tinca tinca', 7 up]",
        "{0: 'airplane',\n 1: 'tench, Tinca tinca',\n 2: '7 up'}",
        '"airplane"\n"tench, Tinca tinca"\n"7 up"',
        "'airplane',\n'tench, Tinca tinca',\n'7 up',",
        'airplane,"tench, Tinca tinca",7 up',
        "name\nairplane\ntench, Tinca tinca\n7 up",
    ],
)
def test_tables_and_yaml_give_the_names_in_index_order(tmp_path, content):
    assert read(tmp_path, content) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        NAMES,
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["30 km/h", "50 km/h", "7 up"],
        ["1 star", "2 stars", "3 stars"],
        ["class 1", "class 0"],
        ["2", "0", "1"],
        ["16:9", "4:3"],
        ["[UNK]", "word", "[PAD]"],
        ["name", "date"],
        ["0_cat", "1_dog", "2_bird"],
        ["Healthy", "Stage 1", "Stage 2"],
        ["0.5 mm", "1.5 cm", "2.5 m"],
        ["(", "+", "-", "=", "x"],
        ["<=50K", ">50K"],
        ["-5 C", "-10 C"],
        ["cat (young)", "baker's dog"],
    ],
)
def test_names_that_look_like_more_survive(tmp_path, names):
    assert read(tmp_path, "\n".join(names), len(names)) == names


@pytest.mark.parametrize("folders", [["1", "10", *"23456789"], ["2", "3", "1"], ["2", "0", "1"]])
def test_printed_mappings_of_numeric_folders_are_not_inverted(tmp_path, folders):
    class_to_idx = {name: index for index, name in enumerate(folders)}
    for mapping in (class_to_idx, dict(enumerate(folders))):
        assert read(tmp_path, str(mapping), len(folders)) == folders


def test_a_long_numbered_list_may_repeat_a_name(tmp_path):
    names = [*"abcdefghij", "crane", "crane"]
    lines = [f"{index} {name}" for index, name in enumerate(names)]
    assert read(tmp_path, "\n".join(lines), len(names)) == names


def test_yaml_names_stay_text(tmp_path):
    assert read(tmp_path, "0: no\n1: 007\n2: null", name="c.yaml") == ["no", "007", "null"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,a\n1,b\n3,c", "no index 2"),
        ("0 a\n1 b\n1 c", "no index 2"),
        ("0,a\n1,b\nc", "row without both"),
        ("index,name\n0,a\n1,b", "2 names, but the model has 3"),
        ("0,n01,a\n1,n02,b\n2,n03,c", "which column"),
        ('"a\nz",0\nb,1\nc,2', "quote open"),
        ("0,1\n1,2\n2,0", "which column"),
        ("n01\ta\nn02\tb\nn03\tc", "several columns"),
        ("- id: 0\n- id: 1\n- id: 2", "not a plain list"),
        ("{1: 0, 2: 1, 3: 2}", "numbers with numbers"),
        ("1: 0\n2: 1\n3: 2", "numbers with numbers"),
        ("classes = ['cat','dog','bird']", "code or punctuation"),
        ("classes = cat, dog, bird", "code or punctuation"),
        ("('cat',\n'dog',\n'bird')", "code or punctuation"),
        ("dict_keys(['cat', 'dog', 'bird'])", "code or punctuation"),
        ("0 -> cat\n1 -> dog\n2 -> bird", "code or punctuation"),
        ("0 => cat\n1 => dog\n2 => bird", "code or punctuation"),
        ("cat - 1\ndog - 0\nbird - 2", "code or punctuation"),
        ("* cat\n* dog\n* bird", "code or punctuation"),
        ('"0": "cat",\n"2": "dog",\n"1": "bird"', "unknown form"),
        ("(0, 'cat')\n(2, 'dog')\n(1, 'bird')", "unknown form"),
        ("Class 0: cat\nClass 2: dog\nClass 1: bird", "unknown form"),
        ("[0] cat\n[1] dog\n[2] bird", "unknown form"),
        ("1-cat\n2-dog\n3-bird", "unknown form"),
        ("1_cat\n0_dog\n2_bird", "unknown form"),
        ("cat:1, dog:0, bird:2", "unknown form"),
        ("Grade 1\nGrade 2\nReject 3", "repeats the name 'Grade'"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"c.txt .*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize("given", [{1: "b", 0: "a"}, {"b": 1, "a": 0}, {"2": "b", "1": "a"}])
def test_a_python_mapping_gives_its_names_in_index_order(given):
    assert read_class_names(given, 2) == ["a", "b"]


def test_a_set_is_refused():
    with pytest.raises(InputError, match="no order"):
        read_class_names({"a", "b"}, 2)


def test_the_command_stores_the_names(tmp_path, command):
    torch.save(torch.nn.Linear(4, 2), tmp_path / "net.pt")
    (tmp_path / "c.csv").write_text("truck,1\nairplane,0\n")
    assert command("export", tmp_path / "net.pt", "--classes", tmp_path / "c.csv")[0] == 0
    assert Network(tmp_path / "net.onnx").info.classes == ["airplane", "truck"]
