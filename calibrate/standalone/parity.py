"""Check that a standalone file does what the NumPy runtime does, before it is written."""

import numpy as np
import onnx_ir as ir
from sklearn.datasets import load_sample_image

from export.graph import Builder, serialise
from export.passes.finish import finish
from runtime.arrays import Array
from runtime.calibration import Calibration, Frames
from runtime.engine.backend import Model
from runtime.engine.network import Network
from runtime.engine.session import Session
from runtime.errors import InputError
from runtime.inputs.pixels import to_picture, to_pixels
from runtime.inputs.recipes import ImageRecipe
from runtime.scorers.ops import NUMPY

# In float32, scores agree to this share of the held-out scores' standard deviation.
_SCORE_TOLERANCE = 1e-2
# In any precision, the good images whose verdict changes are at most this share of those flagged.
_MOST_CHANGED_VERDICTS = 0.1
# In grey levels. Over ten frame sizes, rounding moved a photo's values by up to 0.2 on average,
# and bicubic in place of bilinear by 2 or more.
_MOST_MEAN_DIFFERENCE = 0.6
_LARGE_DIFFERENCE, _MOST_LARGE_DIFFERENCES = 2, 0.005


def scoring_mismatch(
    content: bytes, network: Network, calibration: Calibration, examples: list[Array]
) -> str | None:
    """Say how the standalone file `content` departs from NumPy on `examples`, if it does."""
    if network.device.name != "cpu":  # both in one engine, since another may round differently
        network = Network(network.path, content=network.content)
    expected = calibration.judge(NUMPY, network.features(examples))["score"]
    session = Session(Model(content, "The standalone file"))
    differences = np.concatenate([session.run(x[None])["score"] for x in examples]) - expected

    held_out = calibration.threshold.scores
    tolerance = _SCORE_TOLERANCE * held_out.std() + 1e-4 * np.abs(expected) + 1e-6
    if network.info.precision == "fp32" and not np.all(np.abs(differences) <= tolerance):
        return f"scores differ from NumPy's by {np.abs(differences).max():.2g}"
    changed = changed_verdicts(calibration, differences)
    # One held-out score is the threshold itself, and any rounding moves that across.
    if not changed <= _MOST_CHANGED_VERDICTS * calibration.false_alarm_rate + 1 / len(held_out):
        return f"verdicts would differ from NumPy's on {changed:.1%} of good images"
    return None


def changed_verdicts(calibration: Calibration, differences: Array) -> float:
    """Return the share of good images whose verdict changes if scores move by `differences`.

    Few examples lie near the threshold, so each difference is tried on every held-out score.
    """
    if not np.isfinite(differences).all():
        return 1.0
    held_out = calibration.threshold.scores
    cutoff = calibration.threshold.cutoff(calibration.false_alarm_rate)
    moved = held_out[:, None] + differences
    return float(np.mean((moved > cutoff) != (held_out[:, None] > cutoff)))


def check_resize(model: ir.Model, planes: ir.Value, recipe: ImageRecipe, frames: Frames) -> None:
    """Compare a photo's resized `planes` with Pillow's. This cuts `model` down to them."""
    model.graph.outputs.clear()
    add = Builder(model.graph, "check")
    add.output(add("Cast", planes, to=ir.DataType.FLOAT), "seen", ir.DataType.FLOAT)
    model.graph.outputs[0].shape = None
    finish(model, {})
    width, height = frames.size
    frame = _photo(width, height, recipe.channels)
    fed = np.ascontiguousarray(frame[..., ::-1]) if frames.bgr else frame
    seen = Session(Model(serialise(model))).run(fed[None])["seen"][0].transpose(1, 2, 0)
    expected = recipe.prepare(frame)
    if seen.shape == expected.shape:
        difference = np.abs(seen - expected)
        large = np.mean(difference > _LARGE_DIFFERENCE)
        if difference.mean() <= _MOST_MEAN_DIFFERENCE and large <= _MOST_LARGE_DIFFERENCES:
            return
    raise InputError(
        f"onnxruntime does not resize {width}x{height} frames as Pillow does, so nothing "
        "was written. Leave out --frame-size, and resize in the app."
    )


def _photo(width: int, height: int, channels: int) -> Array:
    """A frame with a real photo's detail at every pixel, which a smooth pattern would lack."""
    photo = load_sample_image("china.jpg")[200:, 150:]  # its roofs and trees, without the sky
    if channels == 1:
        photo = to_pixels(to_picture(photo).convert("L"))
    return np.pad(photo, [(0, height), (0, width), (0, 0)], "reflect")[:height, :width].copy()
