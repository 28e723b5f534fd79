"""Resetting the threshold on site, from the network or from the standalone file."""

import errno
import shutil

import numpy as np
import pytest

from calibrate import calibrate, write_standalone
from runtime import Detector, InputError
from tests.pictures import frames_of, noise, save_folder, stripes, textures
from tests.tools import ROOT

IMAGES = stripes(1500, seed=2)[0]
SUFFIXES = [".onnx", ".ood.onnx"]


@pytest.fixture(scope="module")
def site(calibrated):
    """Good frames, without the most typical ones, so that about 13% of them are flagged."""
    p_values = Detector(calibrated).detect_batch(IMAGES).p_value
    return IMAGES[p_values <= np.quantile(p_values, 0.38)]


@pytest.mark.parametrize("reset_from", SUFFIXES)
def test_a_reset_threshold_serves_every_file(calibrated, site, tmp_path, reset_from):
    detector = Detector(calibrated.with_suffix(reset_from))
    assert detector.detect_batch(site).is_ood.mean() > 0.07
    detector.reset_threshold(site, independent=True)
    detector.save(tmp_path / "site.npz")
    write_standalone(calibrated, tmp_path / "site.npz", tmp_path / "site.onnx")
    reopened = [Detector(calibrated.with_suffix(s), tmp_path / "site.npz") for s in SUFFIXES]
    for each in (detector, *reopened, Detector(tmp_path / "site.onnx")):
        assert each.detect_batch(site).is_ood.mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("reset_from", SUFFIXES)
@pytest.mark.parametrize("opened", SUFFIXES)
def test_another_fits_threshold_is_refused(calibrated, network, tmp_path, reset_from, opened):
    detector = Detector(calibrated.with_suffix(reset_from))
    detector.reset_threshold(IMAGES[:100])
    detector.save(tmp_path / "site.npz")
    calibrate(network, stripes(60, 9))
    if (reset_from, opened) == (".onnx", ".onnx"):  # it holds its own scorer, for this network
        assert Detector(network, tmp_path / "site.npz").detect(IMAGES[0]) == detector.detect(
            IMAGES[0]
        )
    else:
        with pytest.raises(InputError, match=r"site\.npz .* scorer"):
            Detector(network.with_suffix(opened), tmp_path / "site.npz")


def test_a_standalone_file_of_version_1_takes_only_its_own_calibration():
    folder = ROOT / "tests/fixtures/v1"
    images = np.load(folder / "images.npz")["images"]
    expected = Detector(folder / "fused.ood.onnx").detect_batch(images).p_value
    got = Detector(folder / "fused.ood.onnx", folder / "fused.ood.npz").detect_batch(images).p_value
    np.testing.assert_array_equal(got, expected)
    with pytest.raises(InputError, match="not known to fit"):
        Detector(folder / "fused.ood.onnx", folder / "knn.ood.npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (noise(100), "100% of the array is flagged"),
        (np.concatenate([IMAGES[:170], textures(30, 1)]), "far beyond the threshold"),
        (frames_of(IMAGES[:20], 5), "distinct scenes"),
    ],
    ids=["junk", "some junk", "few scenes"],
)
def test_frames_that_would_spoil_the_threshold_are_refused(calibrated, suffix, frames, cause):
    with pytest.raises(InputError, match=cause):
        Detector(calibrated.with_suffix(suffix)).reset_threshold(frames)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_command_writes_over_a_calibration_only(calibrated, tmp_path, command, suffix):
    folder = shutil.copytree(calibrated.parent, tmp_path / "copy")
    good, opened = save_folder(tmp_path / "good", IMAGES[:60]), folder / f"net{suffix}"
    (good / "damaged.png").write_bytes(b"x")
    np.savez(folder / "monday.npz", images=IMAGES[:60])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path in before:
        assert command("runtime", opened, good, "--reset-threshold", path)[0] == 1
        with pytest.raises(InputError, match=path.name):
            Detector(folder / "net.onnx").save(path)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before

    for _ in range(2):
        options = ["--reset-threshold", folder / "site.npz", "--independent"]
        status, out, _ = command("runtime", opened, good, *options)
        assert status == 0 and out.startswith(f"skipped {good / 'damaged.png'}")
    verdict = Detector(opened, folder / "site.npz").detect(noise(1)[0])
    assert verdict.p_value == pytest.approx(1 / 61)


def test_a_scorer_is_never_lost_to_a_reset(calibrated, tmp_path):
    foreign = shutil.copy(ROOT / "tests/fixtures/v1/knn.ood.npz", tmp_path / "other.ood.npz")
    own = shutil.copy(calibrated.with_suffix(".ood.npz"), tmp_path / "backup.npz")
    for suffix, path in ((".onnx", foreign), (".ood.onnx", own)):
        detector = Detector(calibrated.with_suffix(suffix))
        detector.reset_threshold(IMAGES[:100])
        with pytest.raises(InputError, match="would be lost"):
            detector.save(path)


def test_a_full_disk_leaves_the_earlier_file(calibrated, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Detector(calibrated).save(tmp_path / "site.npz")
    earlier = (tmp_path / "site.npz").read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"site\.npz: No space"):
        Detector(calibrated, false_alarm_rate=0.2).save(tmp_path / "site.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]
