"""Damaged files give a result or a clear error, and nothing else."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from export import export
from export.architectures.cifar import ResNet
from runtime import Detector, InputError
from tests.pictures import stripes

IMAGE = stripes(1, 0)[0][0]
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.sweep)]),
]


def mutations(content, count):
    """Half of the changes fall near an end, where the formats keep their structure."""
    for seed in range(count):
        random, data = np.random.default_rng(seed), bytearray(content)
        near = int(random.integers(min(len(data), 1500)))
        at = [near, len(data) - 1 - near, *random.integers(len(data), size=2)][random.integers(4)]
        span = int(random.integers(1, 9))
        match seed % 5:
            case 0:
                del data[at:]
            case 1:
                data[at] ^= 1 << random.integers(8)
            case 2:
                data[at : at + span] = random.bytes(span)
            case 3:
                data[at : at + span] = b"\xff" * span
            case 4:
                del data[at : at + span]
        yield bytes(data)


def refusals(path, count, use):
    messages = []
    for content in mutations(path.read_bytes(), count):
        path.write_bytes(content)
        try:
            use()
        except InputError as error:
            messages.append(str(error))
    assert len(messages) > count // 10
    assert [message for message in messages if path.stem not in message] == []


def test_checkpoints(tmp_path, count):
    torch.manual_seed(0)
    state = ResNet([1, 1, 1], [2, 2, 2, 2], 2).state_dict()
    for zipped in (True, False):
        torch.save(state, tmp_path / "net.pt", _use_new_zipfile_serialization=zipped)
        refusals(tmp_path / "net.pt", count // 2, lambda: export(tmp_path / "net.pt", size=8))


@pytest.mark.parametrize("damaged", ["net.onnx", "net.ood.npz", "net.ood.onnx"])
def test_networks_and_calibrations(calibrated, tmp_path, count, damaged):
    folder = shutil.copytree(calibrated.parent, tmp_path / "copy")
    opened = folder / (damaged if damaged.endswith("onnx") else "net.onnx")
    expected = Detector(opened, threads=1).detect(IMAGE)

    def use():
        verdict = Detector(opened, threads=1).detect(IMAGE)
        # Hashes and checksums cover every number in the three files.
        assert verdict == expected

    refusals(folder / damaged, count, use)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_images(calibrated, tmp_path, count, kind):
    file, detector = io.BytesIO(), Detector(calibrated)
    Image.fromarray(IMAGE).save(file, kind)
    (tmp_path / "photo").write_bytes(file.getvalue())
    refusals(tmp_path / "photo", count, lambda: detector.detect(tmp_path / "photo"))


def test_any_flipped_bit_in_a_standalone_file_is_refused(calibrated, tmp_path, count):
    content, path = calibrated.with_suffix(".ood.onnx").read_bytes(), tmp_path / "net.ood.onnx"
    anywhere = np.random.default_rng(0).integers(len(content), size=count)
    # The end of the file holds the metadata and the checksum itself.
    for at in [*anywhere, *range(len(content) - 200, len(content))]:
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(InputError, match=r"net\.ood\.onnx"):
            Detector(path, threads=1)
