"""The outputs that read the image itself: `picture`, and a companion's."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import ndimage

from calibrate import calibrate
from export import export
from export.preprocessing.presets import CIFAR
from export.sources import companion
from runtime import Detector, InputError, picture
from runtime.engine.network import Network
from tests.models import small_net
from tests.pictures import SIDE, blotches, stripes

SETTINGS = {"mean": CIFAR.mean, "std": CIFAR.std}


@pytest.fixture
def untrained(monkeypatch):
    """Stands in for the download, and returns the networks that it has handed out."""
    made = []

    def create(name):
        made.append(timm.create_model(name).eval())
        return made[-1]

    monkeypatch.setattr(companion, "download_timm", create)
    return made


@pytest.mark.parametrize(
    ("name", "options"), [("test_vit", {"target": "cuda"}), ("test_resnet", {"precision": "fp16"})]
)
def test_the_companion_gives_its_own_features(untrained, tmp_path, name, options):
    both = {"size": (24, 20), "bgr": True, **SETTINGS, **options}
    alone = Network(export(small_net(), tmp_path / "a.onnx", **both).path)
    path = export(small_net(), tmp_path / "b.onnx", companion=name, companion_size=32, **both).path
    images = np.ascontiguousarray(blotches(3, 0, 24)[:, :20])
    outputs, settings = Network(path).run(images), untrained[0].pretrained_cfg
    planes = [
        [Image.fromarray(plane).resize((32, 32)) for plane in x]
        for x in np.float32(images).transpose(0, 3, 1, 2)
    ]
    mean, std = (np.reshape(settings[key], (3, 1, 1)) for key in ("mean", "std"))
    inputs = torch.tensor((np.array(planes) / 255 - mean) / std).float()
    with torch.no_grad():
        pooled = untrained[0].forward_head(untrained[0].forward_features(inputs), pre_logits=True)
    expected = torch.nn.functional.normalize(pooled).numpy()
    np.testing.assert_allclose(outputs["companion"][:, : expected.shape[1]], expected, atol=1e-4)
    np.testing.assert_allclose(outputs["logits"], alone.run(images)["logits"], atol=1e-5)
    assert Network(path).info.bn_layers == alone.info.bn_layers


def test_the_standalone_file_holds_the_companion(untrained, module, tmp_path):
    options = {"companion": "test_vit", "companion_size": 32, "size": SIDE, **SETTINGS}
    path = export(module, tmp_path / "n.onnx", **options).path
    standalone = calibrate(path, stripes(80, 1), frame_size=(SIDE, SIDE), frame_bgr=True).standalone
    got, expected = (Detector(p).detect_batch(stripes(20, 2)[0]) for p in (standalone, path))
    assert got.score == pytest.approx(expected.score, abs=5e-3)
    assert {"companion-distance", "companion-class"} < set(got.member_p_values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"companion": "a/path.pt"}, "name of a pretrained timm"),
        ({"companion_size": 9}, "no --comp"),
    ],
)
def test_what_is_no_companion_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export(small_net(), tmp_path / "n.onnx", size=16, **SETTINGS, **options)


@pytest.mark.parametrize("side", [11, 24])
def test_the_picture_is_as_scipy_filters_it(tmp_path, side):
    network = Network(export(small_net(), tmp_path / "n.onnx", size=side, **SETTINGS).path)
    image, places = stripes(1, 0, side)[0][0], (side - 4) // 4 * 4
    inside = (slice(2, 2 + places),) * 2
    smooth = ndimage.uniform_filter(image.mean(axis=2), 5)[inside]
    grain = ndimage.correlate(image[..., 1] / 6, np.outer([1, -2, 1], [1, -2, 1]))[inside]
    found = network.run([image])["picture"][0]
    assert found[picture.BRIGHTNESS] == pytest.approx(smooth.mean(), rel=1e-4)
    assert found[picture.CONTRAST] == pytest.approx(smooth.var(), rel=1e-3)
    assert found[picture.NOISE] == pytest.approx(grain.var(), rel=1e-3)
    cells = smooth.reshape(4, places // 4, 4, -1).mean(axis=(1, 3)).ravel()
    assert found[picture.CELL_BRIGHTNESS] == pytest.approx(cells, rel=1e-4)
