"""Compile a calibration into its network, so that any onnxruntime binding gives verdicts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from calibrate.standalone.gpu_kernels import use_quick_kernels
from calibrate.standalone.graph_ops import GpuGraphOps, GraphOps, Symbol
from calibrate.standalone.parity import check_resize, scoring_mismatch
from export.check import probe_inputs
from export.graph import Builder, serialise
from export.passes.batch_norm import drop_statistics
from export.passes.finish import finish
from export.passes.frame_input import take_frames
from runtime.arrays import Array
from runtime.calibration import Calibration, Frames
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features
from runtime.formats.calibration_file import load_calibration
from runtime.formats.checksum import with_checksum
from runtime.formats.metadata import StandaloneInfo, read_info
from runtime.formats.stored import encode
from runtime.inputs.pixels import MAX_PIXELS
from runtime.inputs.recipes import ImageRecipe, Recipe
from runtime.scorers.derived import BATCH_NORM
from runtime.system.files import StrPath, check_writable, ood_file, write_files

_TYPES = {"label": ir.DataType.INT64, "is_ood": ir.DataType.BOOL}
_ADDED = ("label", "confidence", "score", "p_value", "is_ood")


def write_standalone(
    network: StrPath,
    calibration: StrPath,
    output: StrPath,
    frame_size: tuple[int, int] | None = None,
    frame_bgr: bool | None = None,
) -> None:
    """Compile a saved calibration, such as one whose threshold was reset on site.

    The file takes the frames that were asked for at calibration, unless `frame_size` or
    `frame_bgr` says otherwise. Only a standalone file is ever overwritten.
    """
    path = Path(output)
    check_writable(path, [Path(network), Path(calibration)])
    if path.exists() and b"ood.scorer" not in path.read_bytes():
        raise InputError(f"{path} exists and is not a standalone detector. Choose another name.")
    opened = Network(network)
    fitted = load_calibration(Path(calibration), opened.path, opened.hash)
    opened.name_classes(fitted.classes)
    frames = fitted.frames or _frames_of(ood_file(opened.path, "onnx"))
    if frame_size is not None:
        frames = replace(frames, size=tuple(frame_size))
    if frame_bgr is not None:
        frames = replace(frames, bgr=frame_bgr)
    probes = list(probe_inputs(opened.info.recipe))
    write_files({path: compile_standalone(opened, replace(fitted, frames=frames), probes)})


def _frames_of(standalone: Path) -> Frames:
    """A calibration of version 1 does not record its frames, but its standalone file does."""
    if not standalone.exists():
        return Frames()
    _, info = read_info(standalone.read_bytes(), standalone)
    return Frames(tuple(info.frame_size), info.frame_bgr) if info else Frames()


def check_frames(recipe: Recipe, frames: Frames, in_openvino: bool) -> None:
    """Refuse frames that this network cannot be given."""
    if not isinstance(recipe, ImageRecipe):
        if frames != Frames():
            raise InputError("This network takes no images, so it has no frame size or colours.")
        return
    if frames.bgr and recipe.channels == 1:
        raise InputError("This network takes grey frames, so --frame-bgr does not apply.")
    if not frames.size:
        return
    if np.shape(frames.size) != (2,) or min(frames.size) < 1 or np.prod(frames.size) > MAX_PIXELS:
        raise InputError(
            "The frame size must be (width, height), with at most "
            f"{MAX_PIXELS // 10**6} million pixels, not {frames.size}."
        )
    if in_openvino and frames.size != (recipe.width, recipe.height):
        raise InputError("OpenVINO resizes frames differently. Leave out --frame-size.")
    scaled = recipe.place(*frames.size)
    if scaled.width * scaled.height > MAX_PIXELS:
        raise InputError(f"Frames of {frames.size} are too elongated to crop. Use --resize.")


def compile_standalone(network: Network, calibration: Calibration, examples: list[Array]) -> bytes:
    """Return the file's content, after it has given the NumPy runtime's verdicts on `examples`."""
    recipe, frames = network.info.recipe, calibration.frames or Frames()
    check_frames(recipe, frames, in_openvino=bool(calibration.arithmetic))
    if frames.bgr and not frames.size:
        frames = replace(frames, size=(recipe.shape[1], recipe.shape[0]))
    watch = calibration.watch
    info = StandaloneInfo(
        calibration.scorer_name,
        list(calibration.scorer.member_names),
        calibration.false_alarm_rate,
        calibration.threshold.scenes,
        list(frames.size),
        frames.bgr,
        calibration.fit_id,
        calibration.reasons.texts if calibration.reasons else (),
        encode(watch.settings.at_site(calibration.threshold))[0] if watch else None,
        calibration.arithmetic,
    )
    metadata = network.info.to_metadata() | info.to_metadata()
    model = _matching_model(network, calibration, examples, metadata)
    if not frames.size or not isinstance(recipe, ImageRecipe):
        return with_checksum(serialise(model))
    width, height = frames.size
    planes = take_frames(model, recipe, width, height, frames.bgr, network.info.target == "cuda")
    finish(model, metadata)
    content = serialise(model)
    check_resize(model, planes, recipe, frames)
    return with_checksum(content)


def _matching_model(
    network: Network, calibration: Calibration, examples: list[Array], metadata: dict[str, str]
) -> ir.Model:
    """Without its unused taps, an fp16 or int8 network fuses other operators, which round
    differently. Where that would change verdicts, the taps stay. So they do for an arithmetic of
    OpenVINO's, which the check in onnxruntime cannot see."""
    for drop_unused in (False,) if calibration.arithmetic else (True, False):
        model = ir.from_proto(onnx.load_model_from_string(network.content))
        _add_verdicts(model.graph, calibration, network.info.target, drop_unused)
        if network.info.precision == "fp32" and set(BATCH_NORM).isdisjoint(calibration.reads):
            drop_statistics(model)
        if network.info.target == "cuda":
            use_quick_kernels(model)
        finish(model, metadata)
        mismatch = scoring_mismatch(serialise(model), network, calibration, examples)
        if mismatch is None:
            return model
    raise InputError(
        f"The standalone file's {calibration.scorer_name} {mismatch}, so nothing was written. "
        "Try another --scorer."
    )


def _add_verdicts(
    graph: ir.Graph, calibration: Calibration, target: str, drop_unused: bool
) -> None:
    add = Builder(graph, "ood/score")
    ops = GpuGraphOps(add) if target == "cuda" else GraphOps(add)
    features = Features(**{value.name or "": Symbol(ops, value) for value in graph.outputs})
    results = calibration.judge(ops, features.only(calibration.reads))
    results["is_ood"] = ops.emit("LessOrEqual", results["p_value"], calibration.false_alarm_rate)
    for value in list(graph.outputs):
        if drop_unused and value.name not in calibration.reads:
            graph.outputs.remove(value)
    for name in _ADDED:
        add.output(results[name].value, name, _TYPES.get(name, ir.DataType.FLOAT))
    if members := calibration.scorer.member_names:
        why = results["member_p_values"].value
        add.output(why, "member_p_values", ir.DataType.FLOAT, len(members))
    if calibration.reasons:
        add.output(results["reason"].value, "reason", ir.DataType.INT64)
    for name, width in (calibration.watch.widths if calibration.watch else {}).items():
        add.output(results[name].value, name, ir.DataType.FLOAT, width)
