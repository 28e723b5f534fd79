"""The DATA reader, and how its labels are matched to the network's outputs."""

import numpy as np
import pytest
import torch

from runtime import InputError
from runtime.data import open_data
from runtime.labels import match_labels
from tests.pictures import noise


def test_clutter_is_ignored_and_never_a_class(tmp_path):
    wanted = ["cat/a b.JPG", "cat/deep/猫 é.webp", "dog/x.tiff"]
    clutter = [".DS_Store", "cat/Thumbs.db", "cat/._a.jpg", ".ipynb_checkpoints/a.png"]
    for name in [*wanted, *clutter, "README.md", "__MACOSX/cat/a.jpg", "notes/list.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dog" / "loop").symlink_to(tmp_path)
    found = [(sample.name, sample.label) for sample in open_data(tmp_path).samples]
    assert found == [(str(tmp_path / name), name[:3]) for name in wanted]


def test_arrays_in_any_container_read_alike(tmp_path):
    images, labels = noise(6), np.arange(6) % 3
    np.savez(tmp_path / "plain.npz", images=images, labels=labels)
    np.savez_compressed(
        tmp_path / "odd.npz", images=np.asfortranarray(images), labels=labels[:, None] * 1.0
    )
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.from_numpy(labels))

    def one_buffer():
        buffer = np.empty_like(images[:2])
        for start in (0, 2, 4):
            buffer[:] = images[start : start + 2]
            yield buffer, labels[start : start + 2].tolist()

    loader = torch.utils.data.DataLoader(tensors, batch_size=4)
    for data in (
        tmp_path / "plain.npz",
        tmp_path / "odd.npz",
        (images, labels),
        loader,
        one_buffer(),
    ):
        samples = list(open_data(data).samples)
        np.testing.assert_array_equal([sample.source for sample in samples], images)
        assert [sample.label for sample in samples] == labels.tolist()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": noise(2)}, "no array named `images`"),
        ({"images": noise(2), "labels": np.eye(2)}, "needs 2 labels"),
        ({"images": noise(0)}, "shape"),
    ],
)
def test_bad_archives(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        open_data(tmp_path / "d.npz")


NUMBERS = [str(number) for number in range(12)]


@pytest.mark.parametrize(
    ("folders", "classes", "outputs", "noted"),
    [
        (NUMBERS, NUMBERS, list(range(12)), False),
        (NUMBERS, NUMBERS, [sorted(NUMBERS).index(name) for name in NUMBERS], True),
        (["3", "7"], NUMBERS, [3, 7], False),
        (["ant", "bee", "cow"], NUMBERS[:3], [0, 1, 2], False),
        (["Cow", "ant"], ["cow", "bee", "ant"], [0, 2], False),
        (["ant", "bee", "cow"], NUMBERS[:3], [2, 0, 1], True),
        (["ant", "bee"], NUMBERS, [9, 4], True),
    ],
    ids=["as numbers", "as text", "some", "sorted", "named", "other order", "some, unnamed"],
)
def test_labels_follow_the_networks_outputs(folders, classes, outputs, noted):
    truth = np.repeat(outputs, 20)
    predicted = np.where(np.arange(len(truth)) % 10, truth, (truth + 1) % len(classes))
    result = match_labels(np.repeat(folders, 20).tolist(), predicted, classes)
    np.testing.assert_array_equal(result.labels, truth)
    assert bool(result.notes) == noted


def test_folders_that_are_not_classes_are_named_and_ignored():
    result = match_labels(["monday"] * 30 + ["tuesday"] * 30, np.arange(60) % 3, NUMBERS[:3])
    assert (result.labels == -1).all()
    assert "monday" in result.notes[0] and "ignored" in result.notes[0]


@pytest.mark.parametrize("classes", [2, 4])
def test_as_many_folders_as_classes_is_not_enough(classes):
    random, folders = np.random.default_rng(0), [f"day{i % classes}" for i in range(120)]
    for _ in range(20):
        assert (
            match_labels(folders, random.integers(classes, size=120), NUMBERS[:classes]).labels < 0
        ).all()


@pytest.mark.parametrize("channels", [slice(None), slice(1), 0])
def test_a_list_of_frames_is_not_split_into_rows(channels):
    frames = noise(3)[..., channels]
    np.testing.assert_array_equal(
        [sample.source for sample in open_data(list(frames)).samples], frames
    )
