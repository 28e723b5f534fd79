"""The standalone file, run by onnxruntime alone, gives Detector's verdicts."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import timm
import torch

from calibrate import calibrate, write_standalone
from calibrate.methods import METHODS
from calibrate.standalone.graph_ops import GraphOps
from export import export
from export.graph import Builder, serialise
from export.passes import frame_input
from export.preprocessing.presets import CIFAR
from runtime import Detector, InputError
from runtime.engine.network import Network
from runtime.formats.calibration_file import load_calibration, read_calibration
from runtime.scorers.fused import Taught
from tests.models import small_net
from tests.pictures import noise, stripes

CALIBRATION = stripes(100, seed=5)
IMAGES = np.concatenate([stripes(200, seed=6)[0], noise(10)])


def run(path, images):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return dict(
        zip(
            (o.name for o in session.get_outputs()),
            session.run(None, {"image": images}),
            strict=True,
        )
    )


@pytest.mark.parametrize("scorer", METHODS)
def test_parity(network, scorer):
    result = calibrate(network, CALIBRATION, scorer=scorer)
    model = onnx.load(result.standalone)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    got, expected = run(result.standalone, IMAGES), Detector(network).detect_batch(IMAGES)
    spread = load_calibration(
        result.calibration, network, Network(network).hash
    ).threshold.scores.std()
    np.testing.assert_allclose(got["score"], expected.score, atol=1e-3 * spread, rtol=1e-5)
    np.testing.assert_allclose(got["p_value"], expected.p_value, atol=2 / 101)
    np.testing.assert_allclose(got["confidence"], expected.confidence, atol=1e-5)
    np.testing.assert_array_equal(got["label"], expected.label)
    np.testing.assert_array_equal(got["is_ood"], got["p_value"].astype(float) <= 0.05)
    tapped = any(node.name.startswith("ood/taps") for node in model.graph.node)
    assert tapped == ("bn_std" in got) == scorer.startswith("bn-")
    assert ("deep" in got) == (scorer == "fused")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    reasons = np.array(json.loads(metadata["ood.reasons"]))[got["reason"]]
    np.testing.assert_array_equal(reasons[expected.is_ood], expected.reason[expected.is_ood])


@pytest.mark.parametrize("scorer", ["fused", "bn-logistic"])
def test_batch_norm_that_the_scorer_does_not_read_is_folded(tmp_path, scorer):
    network = export(small_net(), tmp_path / "n.onnx", size=16).path
    options = {"scorer": scorer, "keep_normalisation": True, "independent": True}
    standalone = calibrate(network, CALIBRATION[0], **options).standalone
    left = [
        sum(node.op_type == "BatchNormalization" for node in onnx.load(path).graph.node)
        for path in (network, standalone)
    ]
    assert left == [2, 0 if scorer == "fused" else 2]
    expected = Network(network).features(IMAGES).logits
    np.testing.assert_allclose(run(standalone, IMAGES)["logits"], expected, atol=1e-4)


@pytest.mark.parametrize("scorer", ["fused", "msp", "knn", "bn-logistic"])
def test_nan_is_never_accepted(network, scorer):
    model = onnx.load(calibrate(network, CALIBRATION, scorer=scorer).standalone)
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "ood.head.bias")
    bias.CopyFrom(onnx.numpy_helper.from_array(np.float32([0, np.nan, 0, 0]), bias.name))
    assert run(model.SerializeToString(), IMAGES[:20])["is_ood"].all()


@pytest.mark.parametrize(
    ("options", "size", "bgr"),
    [
        ({"crop_fraction": 0.875}, (64, 48), False),
        ({"interpolation": "bicubic"}, (37, 90), True),
        ({"resize": "letterbox"}, (64, 48), False),
        ({"resize": "stretch", "interpolation": "bicubic"}, (12, 40), False),
        ({"resize": "stretch", "interpolation": "nearest"}, (64, 48), False),
        ({"resize": "stretch", "crop_fraction": 0.8, "interpolation": "opencv"}, (64, 48), True),
        ({"crop_fraction": 1.15}, (64, 48), False),
        ({}, None, True),
    ],
)
@pytest.mark.parametrize("target", ["x86", "cuda"])
def test_raw_frames_score_as_files_do(module, tmp_path, options, size, bgr, target):
    """The taps that `fused` reads tell one resize filter from another."""
    options = options | {"target": target}
    network = export(
        module, tmp_path / "n.onnx", size=16, mean=CIFAR.mean, std=CIFAR.std, **options
    ).path
    path = calibrate(network, CALIBRATION, frame_size=size, frame_bgr=bgr).standalone
    width, height = size or (16, 16)
    frames = noise(20, side=max(width, height))[:, :height, :width]
    raw = run(path, np.ascontiguousarray(frames[..., ::-1] if bgr else frames))
    opened = Network(network)
    expected = opened.features([opened.recipe.prepare(frame) for frame in frames])
    np.testing.assert_allclose(raw["early"], expected["early"], atol=0.005)
    np.testing.assert_allclose(Detector(path).detect_batch(frames).score, raw["score"], atol=1e-3)
    with pytest.raises(InputError, match=f"takes {width}x{height} frames"):
        Detector(path).detect(noise(1, side=20)[0])


@pytest.mark.parametrize("size", [(640, 480), (24, 40), (100, 56), (10, 12)])
@pytest.mark.parametrize("resize", ["crop", "stretch"])
def test_nearest_picks_pillows_pixels(module, tmp_path, size, resize):
    options = {"size": 28, "interpolation": "nearest", "resize": resize}
    network = export(module, tmp_path / "n.onnx", mean=CIFAR.mean, std=CIFAR.std, **options).path
    options = {"scorer": "energy", "keep_normalisation": True, "frame_size": size}
    path = calibrate(network, CALIBRATION[0], **options).standalone
    frames = np.ascontiguousarray(noise(5, side=max(size))[:, : size[1], : size[0]])
    expected = Detector(network).detect_batch(frames).score
    np.testing.assert_allclose(run(path, frames)["score"], expected, atol=1e-4)


def test_a_resize_with_another_filter_is_not_written(network, monkeypatch):
    monkeypatch.setitem(frame_input.FILTERS, "bilinear", frame_input.FILTERS["bicubic"])
    with pytest.raises(InputError, match="does not resize"):
        calibrate(network, CALIBRATION, scorer="energy", frame_size=(40, 30))


def test_a_transformer_for_cuda_takes_frames(tmp_path):
    module = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, num_classes=4)
    network = export(module, tmp_path / "n.onnx", size=32, target="cuda").path
    options = {"scorer": "energy", "independent": True, "keep_normalisation": True}
    path = calibrate(network, CALIBRATION[0], frame_size=(48, 48), **options).standalone
    frames = stripes(5, 8, side=48)[0]
    expected = Detector(network).detect_batch(frames).score
    np.testing.assert_allclose(run(path, frames)["score"], expected, atol=0.02)


def test_the_preprocessing_of_a_transformer_for_cuda_is_checked(tmp_path):
    torch.manual_seed(0)
    module = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, num_classes=4)
    network = export(module, tmp_path / "n.onnx", size=32, target="cuda").path
    with pytest.raises(InputError, match="only labels can check them"):
        calibrate(network, CALIBRATION[0], scorer="energy", independent=True)


def test_a_file_for_cuda_has_no_slow_kernels_and_the_same_scores(tmp_path):
    side = 72  # The classifier then pools over a thousand positions.
    network = export(small_net(), tmp_path / "n.onnx", size=side, target="cuda").path
    images = stripes(320, 1, side=side)[0]
    path = calibrate(network, images[:300], keep_normalisation=True, independent=True).standalone
    added = [node.op_type for node in onnx.load(path).graph.node if "quick/" in node.name]
    assert {"MatMul", "TopK", "AveragePool"} <= set(added)
    got, expected = (Detector(file).detect_batch(images[300:]) for file in (path, network))
    np.testing.assert_allclose(got.score, expected.score, atol=1e-3 * expected.score.std())
    for name, p_values in expected.member_p_values.items():
        np.testing.assert_allclose(got.member_p_values[name], p_values, atol=2e-3)


def test_knn_for_cuda_survives_products_in_tf32(module, tmp_path):
    network = export(module, tmp_path / "n.onnx", size=16, target="cuda").path
    result = calibrate(network, CALIBRATION, scorer="knn", keep_normalisation=True)
    model = ir.load(result.standalone)
    add = Builder(model.graph, "tf32")
    for node in [n for n in model.graph if n.op_type == "MatMul" and "ood/score" in n.name]:
        for index, factor in enumerate(node.inputs):  # float16 keeps as many digits as TF32
            rounded = add("Cast", add("Mul", factor, np.array(1024.0)), to=ir.DataType.FLOAT16)
            widened = add("Cast", rounded, to=ir.DataType.FLOAT)
            node.replace_input_with(index, add("Div", widened, np.array(1024.0)))
    model.graph.sort()
    expected = Detector(network).detect_batch(IMAGES).score
    got = run(serialise(model), IMAGES)["score"]
    np.testing.assert_allclose(got, expected, atol=0.005 * expected[:200].std())


def test_a_cuda_network_calibrated_on_a_cpu_gets_a_note(module, network, tmp_path):
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "target": "cuda"}
    for path, noted in (
        (export(module, tmp_path / "c.onnx", **options).path, True),
        (network, False),
    ):
        notes = calibrate(path, CALIBRATION, scorer="energy").notes
        assert any("--device cuda" in note for note in notes) == noted


def test_a_file_that_disagrees_is_not_written(network, monkeypatch):
    monkeypatch.setattr(
        "calibrate.standalone.graph_ops.GraphOps.log_sum_exp", lambda self, x: self.max(x)
    )
    with pytest.raises(InputError, match="differ from NumPy's"):
        calibrate(network, CALIBRATION, scorer="energy")
    assert list(network.parent.iterdir()) == [network]


def test_a_saved_calibration_compiles(calibrated, tmp_path):
    detector = Detector(calibrated, false_alarm_rate=0.3)
    detector.save(tmp_path / "site.npz")
    write_standalone(calibrated, tmp_path / "site.npz", tmp_path / "site.onnx")
    flags = run(tmp_path / "site.onnx", IMAGES)["is_ood"]
    assert np.mean(flags == detector.detect_batch(IMAGES).is_ood) > 0.99 and flags.mean() > 0.2


def test_a_calibration_remembers_its_frames(network, tmp_path):
    result = calibrate(network, CALIBRATION, frame_size=(32, 24), frame_bgr=True)
    frames = np.ascontiguousarray(stripes(20, 8, side=32)[0][:, :24, :, ::-1])
    expected = run(result.standalone, frames)["score"]
    result.standalone.unlink()
    Detector(network).save(tmp_path / "site.npz")
    write_standalone(network, tmp_path / "site.npz", tmp_path / "site.onnx")
    np.testing.assert_array_equal(run(tmp_path / "site.onnx", frames)["score"], expected)
    write_standalone(network, tmp_path / "site.npz", tmp_path / "site.onnx", frame_bgr=False)
    rgb = np.ascontiguousarray(frames[..., ::-1])
    np.testing.assert_allclose(run(tmp_path / "site.onnx", rgb)["score"], expected, atol=1e-4)


def test_only_a_standalone_file_is_compiled_over(calibrated, tmp_path):
    (tmp_path / "mine.onnx").write_bytes(b"the user's own")
    with pytest.raises(InputError, match="not a standalone detector"):
        write_standalone(calibrated, calibrated.with_suffix(".ood.npz"), tmp_path / "mine.onnx")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_reduced_precision_is_judged_by_verdicts(module, tmp_path, monkeypatch, precision):
    options = {"mean": CIFAR.mean, "std": CIFAR.std, "precision": precision, "data": CALIBRATION}
    network = export(module, tmp_path / "n.onnx", size=16, **options).path
    result = calibrate(network, stripes(400, 1), scorer="energy")
    expected = Detector(network).detect_batch(IMAGES)
    assert np.mean(run(result.standalone, IMAGES)["is_ood"] != expected.is_ood) < 0.02

    # Scores that are too high by 0.4 deviations would about double the false alarms.
    shift, exact = -0.4 * float(expected.score[:200].std()), GraphOps.log_sum_exp
    monkeypatch.setattr(GraphOps, "log_sum_exp", lambda self, x: exact(self, x) + shift)
    with pytest.raises(InputError, match="verdicts would differ"):
        calibrate(network, stripes(400, 1), scorer="energy")


def test_what_was_taught_compiles_and_is_stored(network):
    def mirrored(count, seed):
        return stripes(count, seed)[0][..., [0, 2, 1]]

    result = calibrate(network, stripes(300, 1), ood=[mirrored(60, 2)])
    assert isinstance(read_calibration(result.calibration, "").scorer, Taught)
    images = np.concatenate([stripes(50, 3)[0], mirrored(50, 4)])
    ours, theirs = (Detector(path).detect_batch(images) for path in (network, result.standalone))
    np.testing.assert_allclose(theirs.score, ours.score, atol=5e-3)
