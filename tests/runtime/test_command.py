import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from scipy.stats import binomtest

from runtime import Detector
from runtime.thresholds.threshold import wilson_interval
from tests.pictures import noise, save_folder, stripes


@pytest.fixture
def photos(tmp_path):
    return save_folder(tmp_path / "photos", [*stripes(6, 2)[0], *noise(4)])


def test_formats_agree_with_the_detector(calibrated, photos, command):
    expected = Detector(calibrated).detect_batch(sorted(photos.iterdir()))
    text = {
        kind: command("runtime", calibrated, photos, "--format", kind)[1]
        for kind in ("csv", "jsonl", "table")
    }
    for rows in (
        csv.DictReader(io.StringIO(text["csv"])),
        map(json.loads, text["jsonl"].splitlines()),
    ):
        scores, reasons = zip(*((float(row["score"]), row["reason"]) for row in rows), strict=True)
        assert scores == pytest.approx(expected.score, abs=1e-3)
        assert list(reasons) == expected.reason.tolist()
    assert text["table"].splitlines()[-1].split()[:2] == ["OOD", "noisy"]
    assert [
        line.startswith("OOD") for line in text["table"].splitlines()[1:]
    ] == expected.is_ood.tolist()


def test_a_damaged_image_gets_an_error_row(calibrated, photos, command):
    (photos / "0003.png").write_bytes((photos / "0003.png").read_bytes()[:100])
    status, out, _ = command("runtime", calibrated, photos, "--format", "jsonl")
    assert status == 1
    assert ["error" in json.loads(line) for line in out.splitlines()] == [i == 3 for i in range(10)]


def test_names_stay_text(calibrated, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = '=HYPERLINK("x"),\n.png'
    Image.fromarray(noise(1)[0]).save(name)
    (row,) = csv.DictReader(io.StringIO(command("runtime", calibrated, ".", "--format", "csv")[1]))
    assert row["image"] == f"'{name}"
    assert len(command("runtime", calibrated, ".")[1].splitlines()) == 2


def test_the_summary(calibrated, tmp_path, command):
    out = command("runtime", calibrated, save_folder(tmp_path, noise(10)), "--summary")[1]
    assert "10 of 10: 100.0% (95% interval 72.2% to 100.0%)" in out
    assert re.search(r"expected +5.0%.*\nreason +noisy: 10 \(100%\)\ntime +[\d.]+ ms", out)


def test_the_interval_is_wilsons():
    assert wilson_interval(0.15, 40) == pytest.approx(
        binomtest(6, 40).proportion_ci(method="wilson"), abs=1e-4
    )


def test_the_working_folder_may_have_subfolders(calibrated, photos, command, monkeypatch):
    monkeypatch.chdir(photos.parent)
    status, out, _ = command("runtime", calibrated, ".", "--format", "jsonl")
    assert status == 0
    assert json.loads(out.splitlines()[0])["image"] == str(Path("photos/0000.png"))


def test_redirected_output_is_utf_8_in_any_locale(calibrated, tmp_path):
    Image.fromarray(noise(1)[0]).save(tmp_path / "猫.png")
    arguments = [sys.executable, "-m", "runtime", calibrated, tmp_path, "--format", "csv"]
    out = subprocess.check_output(arguments, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "猫.png" in out.decode("utf-8")


@pytest.mark.parametrize(
    "options", [["--independent"], ["--reset-threshold", "site.npz", "--format", "csv"]]
)
def test_options_that_would_do_nothing_are_refused(calibrated, photos, command, options):
    status, _, error = command("runtime", calibrated, photos, *options)
    assert status == 1 and "Leave" in error


def test_wrong_files_get_one_line(calibrated, photos, tmp_path, command):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.onnx").write_bytes(calibrated.read_bytes()[:999])
    for arguments, cause in (
        ((tmp_path / "absent.onnx", photos), "does not exist"),
        ((tmp_path / "cut.onnx", photos), "cannot be opened"),
        ((calibrated.with_suffix(".ood.npz"), photos), "not an ONNX network"),
        ((calibrated, tmp_path / "empty"), "holds no images"),
        ((calibrated, photos, "--calibration", calibrated), "not a calibration"),
    ):
        status, out, error = command("runtime", *arguments)
        assert (status, out, error.count("\n")) == (1, "", 1)
        assert cause in error
