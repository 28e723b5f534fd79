"""Compile a calibration into its network, so that any onnxruntime binding gives verdicts."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from calibrate.graph_ops import GraphOps, Symbol
from export.check import probe_inputs
from export.graph import Builder, serialise
from export.passes.finish import finish
from export.passes.frame_input import take_frames
from runtime.arrays import Array, Features
from runtime.calibration import Calibration
from runtime.calibration_file import load_calibration
from runtime.errors import InputError
from runtime.files import StrPath, check_writable, write_files
from runtime.images import MAX_PIXELS
from runtime.metadata import StandaloneInfo
from runtime.network import Network
from runtime.ops import NUMPY
from runtime.preprocessing import ImageRecipe, Recipe
from runtime.session import Session

_TYPES = {"label": ir.DataType.INT64, "is_ood": ir.DataType.BOOL}
_ADDED = ("label", "confidence", "score", "p_value", "is_ood")


def write_standalone(
    network: StrPath,
    calibration: StrPath,
    output: StrPath,
    frame_size: tuple[int, int] | None = None,
    frame_bgr: bool = False,
) -> None:
    """Compile a saved calibration, such as one whose threshold was reset on site."""
    check_writable(Path(output), [Path(network), Path(calibration)])
    opened = Network(network)
    fitted = load_calibration(Path(calibration), fitted_on=opened)
    probes = list(probe_inputs(opened.info.recipe))
    write_files({Path(output): compile_standalone(opened, fitted, probes, frame_size, frame_bgr)})


def check_frames(recipe: Recipe, frame_size: tuple[int, int] | None, frame_bgr: bool) -> None:
    if (frame_size or frame_bgr) and not isinstance(recipe, ImageRecipe):
        raise InputError("This network takes no images, so it has no frame size or channel order.")
    if frame_size and isinstance(recipe, ImageRecipe):
        if np.shape(frame_size) != (2,) or min(frame_size) < 1 or np.prod(frame_size) > MAX_PIXELS:
            raise InputError(
                "The frame size must be (width, height), with at most "
                f"{MAX_PIXELS // 10**6} million pixels, not {frame_size}."
            )
        scaled = recipe.place(*frame_size)
        if scaled.width * scaled.height > MAX_PIXELS:
            raise InputError(f"Frames of {frame_size} are too elongated to crop. Use --resize.")


def compile_standalone(
    network: Network,
    calibration: Calibration,
    examples: list[Array],
    frame_size: tuple[int, int] | None = None,
    frame_bgr: bool = False,
) -> bytes:
    """The file's content, after it has given the NumPy runtime's scores on `examples`."""
    recipe = network.info.recipe
    check_frames(recipe, frame_size, frame_bgr)
    if frame_bgr and not frame_size:
        frame_size = (recipe.shape[1], recipe.shape[0])
    model = ir.from_proto(onnx.load_model_from_string(network.content))
    _add_verdicts(model.graph, calibration)
    info = StandaloneInfo(
        calibration.scorer_name,
        calibration.members,
        calibration.false_alarm_rate,
        calibration.threshold.scenes,
        list(frame_size or ()),
        frame_bgr,
    )
    metadata = network.info.to_metadata() | info.to_metadata()
    finish(model, metadata)
    content = serialise(model)
    _check_scores(content, network, calibration, examples)
    if frame_size and isinstance(recipe, ImageRecipe):
        take_frames(model, recipe, *frame_size, frame_bgr, network.info.target == "cuda")
        finish(model, metadata)
        content = serialise(model)
        _check_resize(model, recipe, frame_size, frame_bgr)
    return content


def _add_verdicts(graph: ir.Graph, calibration: Calibration) -> None:
    add = Builder(graph, "ood/score")
    ops = GraphOps(add)
    taps = {value.name: Symbol(ops, value) for value in graph.outputs}
    features = Features(*(taps.get(name) for name in ("logits", "latent", "bn_mean", "bn_std")))
    results = calibration.judge(ops, features)
    results["is_ood"] = ops.emit("LessOrEqual", results["p_value"], calibration.false_alarm_rate)
    for value in list(graph.outputs)[2:]:
        if not value.uses():
            graph.outputs.remove(value)
    for name in _ADDED:
        add.output(results[name].value, name, _TYPES.get(name, ir.DataType.FLOAT))
    if members := calibration.members:
        why = results["member_p_values"].value
        add.output(why, "member_p_values", ir.DataType.FLOAT, len(members))


def _check_scores(
    content: bytes, network: Network, calibration: Calibration, examples: list[Array]
) -> None:
    if network.session.accelerated:  # both on the CPU, since a GPU may round differently
        network = Network(network.path, content=network.content)
    expected = calibration.judge(NUMPY, network.features(examples))["score"]
    got = Session(content, name="The standalone file").run(np.stack(examples))["score"]
    # Without its unused taps, a reduced network fuses other operators, which round differently.
    tolerance = 1e-2 if network.info.precision == "fp32" else 0.5
    spread = tolerance * calibration.threshold.scores.std() + 1e-4 * np.abs(expected) + 1e-6
    if not np.all(np.abs(got - expected) <= spread):
        raise InputError(
            f"The standalone file's {calibration.scorer_name} scores differ from NumPy's by "
            f"{np.abs(got - expected).max():.2g}, so nothing was written. Try another --scorer."
        )


def _check_resize(model: ir.Model, recipe: ImageRecipe, size: tuple[int, int], bgr: bool) -> None:
    """Leaves `model` cut down to its resize."""
    cast = next(n for n in model.graph if (n.name or "").startswith("ood/input/Cast"))
    model.graph.outputs.clear()
    Builder(model.graph, "check").output(cast.outputs[0], "seen", ir.DataType.FLOAT)
    model.graph.outputs[0].shape = None
    finish(model, {})
    tile = probe_inputs(recipe)[2]
    frame = np.pad(tile, [(0, size[1]), (0, size[0]), (0, 0)], "reflect")[: size[1], : size[0]]
    seen = Session(serialise(model)).run((frame[..., ::-1] if bgr else frame)[None])["seen"]
    # Sorted, because a network that was trained on BGR has swapped the channels by now.
    got, expected = np.sort(seen[0].transpose(1, 2, 0)), np.sort(recipe.prepare(frame))
    if got.shape != expected.shape or np.abs(got - expected).mean() > 1:
        raise InputError(
            f"onnxruntime does not resize {size[0]}x{size[1]} frames as Pillow does, so nothing "
            "was written. Leave out --frame-size, and resize in the app."
        )
