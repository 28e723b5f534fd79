"""Folders as users lay them out never put the wrong images into a calibration."""

import pytest

from calibrate import calibrate
from export import export
from export.preprocessing.presets import CIFAR
from runtime import InputError
from tests.pictures import CLASSES, noise, save_folder, stripes

IMAGES, LABELS = stripes(80, seed=5)


@pytest.fixture
def folder(tmp_path):
    return save_folder(tmp_path / "images", IMAGES, LABELS)


def test_an_unknown_folder_is_refused_or_left_out(network, folder, command):
    unknown = save_folder(folder / "unknown", noise(20))
    status, _, error = command("calibrate", network, folder)
    assert status == 1 and "`unknown`" in error and "--ood" in error
    assert calibrate(network, folder, scorer="energy", ood=[unknown]).images == 80


@pytest.mark.parametrize("sites", [["site1"], ["site1", "site2"]])
def test_an_unknown_folder_is_found_at_any_level(network, tmp_path, sites):
    for site in sites:
        save_folder(tmp_path / "images" / site, IMAGES, LABELS)
    unknown = save_folder(tmp_path / "images/site1/unknown", noise(20))
    with pytest.raises(InputError, match="unknown"):
        calibrate(network, tmp_path / "images")
    result = calibrate(network, tmp_path / "images", scorer="energy", ood=[unknown])
    assert result.images == 80 * len(sites)


def test_a_recording_inside_the_data_is_left_out_of_it(network, tmp_path):
    folder = save_folder(tmp_path / "images", IMAGES)
    day2 = save_folder(folder / "day2", stripes(30, 6)[0])
    result = calibrate(network, folder, scorer="energy", check=day2)
    assert (result.images, result.checked_false_alarms.count) == (80, 30)


@pytest.mark.parametrize("role", ["ood", "check"])
def test_one_folder_cannot_play_two_parts(network, folder, role):
    with pytest.raises(InputError, match=f"as DATA and as --{role}"):
        calibrate(network, folder, **{role: folder / ".." / "images"})


@pytest.mark.parametrize("parent", ["", "images"])
@pytest.mark.parametrize(
    "splits", [("train", "val", "test"), ("train2017", "val2017"), ("Training", "holdout")]
)
def test_a_root_with_its_training_split_is_refused(network, tmp_path, parent, splits):
    root = tmp_path / "flowers"
    for split in splits:
        save_folder(root / parent / split, IMAGES, LABELS)
    with pytest.raises(InputError, match=f"Point at {root / parent / splits[1]} instead"):
        calibrate(network, root)


def test_a_train_may_be_a_class(module, tmp_path):
    names = ["bus", "car", "ship", "train"]
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "classes": names}
    network = export(module, tmp_path / "n.onnx", **options).path
    folder = save_folder(tmp_path / "vehicles", IMAGES, LABELS, names)
    assert calibrate(network, folder, scorer="energy").accuracy > 0.85


def test_classes_in_the_wrong_order_are_refused(module, folder, tmp_path, command):
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "classes": sorted(CLASSES)}
    network = export(module, tmp_path / "n.onnx", **options).path
    status, _, error = command("calibrate", network, folder)
    assert status == 1 and f"in the order {', '.join(CLASSES)}." in error


def test_labels_at_chance_are_refused_unless_ignored(network):
    shuffled = (IMAGES, sorted(LABELS.tolist()))
    with pytest.raises(InputError, match=r"Only 2\d\.\d% of the labels agree"):
        calibrate(network, shuffled)
    assert calibrate(network, shuffled, scorer="energy", ignore_labels=True).accuracy is None
