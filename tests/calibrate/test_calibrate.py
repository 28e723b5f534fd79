"""Calibration as users meet it."""

import re
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.train import train
from calibrate import calibrate
from calibrate.features.camera import expose
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector, InputError
from tests.pictures import CLASSES, frames_of, noise, save_folder, stripes
from tests.tools import ROOT

IMAGES, LABELS = stripes(120, seed=5)
UNSEEN = stripes(600, seed=6)[0]


def test_the_command_skips_damage_and_summarises(network, tmp_path, command):
    folder = save_folder(tmp_path / "images", IMAGES, LABELS)
    (folder / "across" / "bad.jpg").write_bytes(b"not an image")
    outliers = save_folder(tmp_path / "noise", noise(30))
    np.savez(tmp_path / "day2.npz", images=UNSEEN[:200])
    status, out, progress = command(
        "calibrate", network, folder, "--ood", outliers, "--check", tmp_path / "day2.npz"
    )
    assert status == 0 and "121/121" in progress
    assert re.search(r"skipped +\S+bad.jpg", out) and "fused on 120 images" in out
    assert "not trained on" in out and re.search(r"detected +100.0% \(95% .* of \S+noise", out)
    measured = f"{Detector(network).detect_batch(UNSEEN[:200]).is_ood.mean():.1%}"
    assert re.search(f"checked +{measured}", out)
    assert (
        f"200 images: {measured}"
        in command("calibrate", network, "--check", tmp_path / "day2.npz")[1]
    )
    page = (tmp_path / "net.ood.html").read_text()
    assert (
        page.split('id="unusual"')[1].count("data:image/jpeg") == 2 * 24
        and "cdr-kde" in page
        and "(fitted on)" in page
    )
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_junk_leads_the_gallery_and_names_stay_text(module, tmp_path):
    classes = ["<script>alert(1)</script>", *CLASSES[1:]]
    network = export(
        module, tmp_path / "n.onnx", size=16, mean=CIFAR.mean, std=CIFAR.std, classes=classes
    ).path
    folder = save_folder(tmp_path / "images", IMAGES)
    (save_folder(tmp_path / "junk", noise(1)) / "0000.png").rename(folder / "<img onerror=x>.png")
    page = calibrate(network, folder).report.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "&lt;img onerror=x&gt;.png" in page.split('class="pair"')[1].split("</figure>")[0]


def test_batches_are_read_once_and_need_no_labels(network):
    result = calibrate(network, (IMAGES[i : i + 50] for i in (0, 50, 100)))
    assert (result.images, result.accuracy) == (120, None)
    assert 0.005 < Detector(network).detect_batch(UNSEEN).is_ood.mean() < 0.12


def test_bursts_count_as_scenes_and_the_rate_holds_on_new_ones(network):
    bursts = frames_of(IMAGES[:60], 12)
    assert 54 <= calibrate(network, bursts, scorer="knn").scenes <= 60
    assert Detector(network).detect_batch(UNSEEN).is_ood.mean() < 0.12
    calibrate(network, bursts, scorer="knn", independent=True)
    assert Detector(network).detect_batch(UNSEEN).is_ood.mean() > 0.2


def test_a_long_burst_weighs_as_one_scene(network):
    calibrate(network, IMAGES)
    detector = Detector(network)
    plain, typical = (
        detector.detect_batch(UNSEEN).is_ood.mean(),
        detector.detect_batch(IMAGES).score.argmin(),
    )
    idle = np.concatenate([IMAGES, frames_of(IMAGES[typical : typical + 1], 400)])
    calibrate(network, idle)
    assert Detector(network).detect_batch(UNSEEN).is_ood.mean() < plain + 0.05
    detector.reset_threshold(np.concatenate([stripes(200, 9)[0], idle[120:]]))
    assert detector.detect_batch(UNSEEN).is_ood.mean() < 0.1


def test_a_wrong_std_is_caught_where_no_batch_norm_is_tapped(module, tmp_path):
    network = export(module, tmp_path / "n.onnx", size=16, mean=0, std=1 / 255, bn_layers=0).path
    with pytest.raises(InputError, match="clearly better with --mean"):
        calibrate(network, (IMAGES, LABELS))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (IMAGES[:12], {}, "holds 12 images; a false-alarm rate of 0.05 needs at least 40"),
        (frames_of(IMAGES[:12], 5), {}, r"60 images, about 1\d distinct scenes"),
        (IMAGES / 255, {}, "Expected a uint8 array"),
        (IMAGES, {"scorer": "best"}, "Choose from: fused"),
        (IMAGES, {"ood": [noise(2)]}, "at least 5"),
        (IMAGES, {"check": "absent"}, "does not exist"),
    ],
)
def test_refusals_write_nothing(network, data, options, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(network, data, **options)
    assert list(network.parent.iterdir()) == [network]


def test_the_data_is_never_overwritten(network):
    np.savez(network.with_suffix(".ood.npz"), images=IMAGES)
    with pytest.raises(InputError, match="is an input"):
        calibrate(network, network.with_suffix(".ood.npz"))


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("wrong", "remedy"),
    [
        ({"mean": [0] * 3, "std": [1] * 3}, "--mean 0.4914 0.4822 0.4465 --std 0.2023"),
        ({"bgr": True}, "no --bgr"),
    ],
)
def test_wrong_preprocessing_is_caught(module, tmp_path, wrong, remedy, labelled):
    options = {"mean": CIFAR.mean, "std": CIFAR.std} | wrong
    network = export(module, tmp_path / "n.onnx", size=16, **options).path
    data = (IMAGES, LABELS) if labelled else IMAGES
    with pytest.raises(InputError, match=remedy):
        calibrate(network, data, scorer="energy")
    assert calibrate(network, IMAGES, scorer="energy", keep_normalisation=True).images == 120


def test_problems_come_first_and_stop_a_pipeline(network, tmp_path, command):
    np.savez(tmp_path / "own.npz", images=IMAGES)
    np.savez(tmp_path / "other.npz", images=noise(50))
    for data in ([tmp_path / "own.npz"], []):
        status, out, _ = command("calibrate", network, *data, "--check", tmp_path / "other.npz")
        assert status == 3 and "Next:" not in out
        assert out.startswith("WARNING       The separate recording raises 100.0%")
    assert "Do not ship this yet" in (tmp_path / "net.ood.html").read_text()


def test_mild_camera_changes_are_normal_and_strong_ones_flagged_if_asked(network):
    result = calibrate(network, stripes(300, 7))
    assert list(result.camera_changes) == [
        "brightness 0.8",
        "brightness 1.2",
        "drift and sensor noise",
    ]
    for gain in (0.8, 1.2):
        changed = [expose(image, gain) for image in UNSEEN]
        assert Detector(network).detect_batch(changed).is_ood.mean() < 0.15
    calibrate(network, stripes(300, 7), flag_camera_changes=True)
    assert Detector(network).detect_batch(UNSEEN // 2).is_ood.mean() > 0.8


@pytest.mark.parametrize(
    "options",
    [{"scorer": "energy"}, {"scorer": "bn-one-class"}, {"scorer": "bn-logistic", "ood": [IMAGES]}],
)
def test_a_scorer_that_cannot_flag_camera_changes_refuses_to(network, options):
    with pytest.raises(InputError, match="leave out --flag-camera-changes"):
        calibrate(network, IMAGES, flag_camera_changes=True, **options)


@pytest.mark.parametrize("option", [["--scorer", "knn"], ["--frame-bgr"], ["--ood", "x"]])
def test_checking_refuses_the_options_of_fitting(calibrated, tmp_path, command, option):
    np.savez(tmp_path / "day2.npz", images=IMAGES)
    status, _, error = command("calibrate", calibrated, "--check", tmp_path / "day2.npz", *option)
    assert status == 1 and f"{option[0]} applies to a new calibration" in error


def test_a_model_without_batch_norm_calibrates(module, tmp_path):
    network = export(
        module, tmp_path / "n.onnx", size=16, mean=CIFAR.mean, std=CIFAR.std, bn_layers=0
    ).path
    with pytest.raises(InputError, match="needs batch norm"):
        calibrate(network, IMAGES, scorer="bn-logistic")
    calibrate(network, IMAGES)
    verdicts = Detector(network).detect_batch(noise(50))
    assert verdicts.is_ood.mean() > 0.8 and np.median(verdicts.member_p_values["corruption"]) < 0.05


def test_a_network_of_version_1_calibrates_with_the_members_that_it_can(tmp_path):
    network = shutil.copy(ROOT / "tests/fixtures/v1/net.onnx", tmp_path)
    result = calibrate(network, stripes(300, 7))
    for path in (network, result.standalone):
        verdicts = Detector(path).detect_batch(UNSEEN)
        assert 0.01 < verdicts.is_ood.mean() < 0.12
        assert Detector(path).detect_batch(noise(50)).is_ood.all()
        assert (
            " ".join(verdicts.member_p_values)
            == "energy logit-angle class-angle density corruption"
        )


def test_a_model_on_embeddings(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(900) % 4
    vectors = (random.normal(size=(4, 20))[labels] + random.normal(0, 0.4, (900, 20))).astype(
        np.float32
    )
    known, own = vectors[labels < 3], labels[labels < 3]
    torch.manual_seed(0)
    head = train(nn.Linear(20, 3), torch.from_numpy(known[:200]), torch.from_numpy(own[:200]), 30)
    network = export(head, tmp_path / "head.onnx").path
    calibrate(network, (known[200:450], own[200:450]))
    for path in (network, tmp_path / "head.ood.onnx"):
        detector = Detector(path)
        assert detector.detect_batch(known[450:]).is_ood.mean() < 0.12
        assert detector.detect_batch(vectors[labels == 3]).is_ood.mean() > 0.9
        assert all(detector.detect(np.full(20, bad)).is_ood for bad in (np.nan, np.inf, 1e38))
        with pytest.raises(InputError, match=r"shape \(20,\)"):
            detector.detect(known[0, :5])
