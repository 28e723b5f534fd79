"""The DATA reader."""

import numpy as np
import pytest
import torch
from PIL import Image

from runtime import Detector, InputError
from runtime.inputs.data import open_data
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
        ({"images": noise(2), "labels": np.array(["a", "b"], object)}, r"astype\(str\)"),
    ],
)
def test_bad_archives(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        open_data(tmp_path / "d.npz")


@pytest.mark.parametrize("channels", [slice(None), slice(1), 0])
def test_a_list_of_frames_is_not_split_into_rows(channels):
    frames = noise(3)[..., channels]
    np.testing.assert_array_equal(
        [sample.source for sample in open_data(list(frames)).samples], frames
    )


def test_labels_from_pandas_are_read():
    data = (noise(2), np.array(["a", "b"], object))
    assert [sample.label for sample in open_data(data).samples] == ["a", "b"]


def test_every_image_in_a_folder_is_read_or_named(calibrated, tmp_path):
    picture = Image.fromarray(noise(1)[0])
    picture.save(tmp_path / "a.jp2")
    picture.save(tmp_path / "frame0001", "PNG")
    picture.save(tmp_path / "frame.0002", "BMP")
    picture.save(tmp_path / "preview.dng", "TIFF", tiffinfo={50706: b"\1\4\0\0"})
    (tmp_path / "b.jxl").write_bytes(b"\xff\x0a" + bytes(50))
    for name in ("c.dcm", "IM0001", "1.2.840.113619"):
        (tmp_path / name).write_bytes(bytes(128) + b"DICM" + bytes(50))
    (tmp_path / "README").write_text("Recorded on Monday.")
    (tmp_path / "Thumbs.db").write_bytes(bytes(200))

    detector = Detector(calibrated)
    rows = {name.removeprefix(f"{tmp_path}/"): result for name, result in detector.scan(tmp_path)}
    for name in ("a.jp2", "frame0001", "frame.0002"):
        assert rows.pop(name).score == pytest.approx(detector.detect(picture).score, abs=1e-3)
    assert sorted(rows) == ["1.2.840.113619", "IM0001", "b.jxl", "c.dcm", "preview.dng"]
    assert all(name in reason and "Convert it" in reason for name, reason in rows.items())
