"""A CSV of paths and labels as DATA."""

import unicodedata

import pytest

from calibrate import calibrate
from runtime import Detector, InputError
from runtime.inputs.data import open_data
from tests.pictures import CLASSES, save_folder, stripes

NAMES = ["a.png", "b, c.png", "é 1.png"]
LABELS = ["cat", "dog", "cat"]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "img").mkdir()
    for name in NAMES:
        (tmp_path / "img" / name).write_bytes(b"")

    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        dataset = open_data(tmp_path / "list.csv")
        rows = [(s.name.removeprefix(f"{tmp_path}/img/"), s.label) for s in dataset.samples]
        return dataset.unfit or rows

    return read


def lines(form):
    pairs = enumerate(zip(NAMES, LABELS, strict=True))
    return "".join(form.format(i=i, name=name, label=label) for i, (name, label) in pairs)


@pytest.mark.parametrize(
    "text",
    [
        lines('"img/{name}",{label}\n'),
        "\ufeffPath;Label\r\n" + lines("img/{name};{label}\r\n") + ";\r\n",
        "sep=;\nMy images\n\nspecies;photo\n" + lines("{label} ; img/{name}\n"),
        "\tfile\tclass\n" + lines("{i}\timg\\{name}\t{label}\n"),
        "width|Class Name|image\n" + lines("64|{label}|img/{name}\n"),
        lines('"img/{name}" {label}\n'),
        unicodedata.normalize("NFD", lines("img/{name};{label}\n")),
    ],
)
def test_usual_forms_give_the_same_rows(read, text):
    assert read(text) == list(zip(NAMES, LABELS, strict=True))


def test_labels_are_optional(read):
    assert read("path\n" + lines("img/{name}\n")) == [(name, None) for name in NAMES]
    assert read("img/a.png,3.0\nimg/a.png,\n") == [("a.png", "3"), ("a.png", None)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines("img/{name};{label};day\n"), "several columns that could be the labels"),
        ("img/a.png,cat\nimg/a.png,cat\nimg/a.png,dog, big\n", "Line 3"),
        ("path,label,split\nimg/a.png,cat,train\nimg/a.png,cat,val\n", "training images"),
    ],
)
def test_what_could_be_misread_is_not_calibrated_on(read, text, cause):
    assert cause in read(text)


def test_unusable_tables_are_refused(read):
    with pytest.raises(InputError, match="lists no file that exists"):
        read("id,label\n17,cat\n")
    with pytest.raises(InputError, match="several columns of files"):
        read("img/a.png,img/a.png\n")
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match="not UTF-8"):
            read(lines("img/{name};{label}\n"), encoding)


def test_a_csv_calibrates_as_its_folder_does(network, tmp_path):
    folder = save_folder(tmp_path / "images", *stripes(80, 5))
    files = sorted(folder.rglob("*.png"))
    rows = [f"{file.relative_to(tmp_path)},{file.parent.name}" for file in files]
    (tmp_path / "list.csv").write_text("\n".join([*rows, f"images/lost.png,{CLASSES[0]}"]))
    expected = calibrate(network, folder, scorer="knn")
    scores = Detector(network).detect_batch(files).score
    result = calibrate(network, tmp_path / "list.csv", scorer="knn")
    assert result.accuracy == expected.accuracy > 0.7 and "lost.png" in result.skipped[0]
    *verdicts, (_, reason) = Detector(network).scan(tmp_path / "list.csv")
    assert [verdict.score for _, verdict in verdicts] == pytest.approx(scores, abs=1e-4)
    assert "not a file" in reason
