"""Lower a network's precision, and measure what that changes."""

import platform
import time
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export.examples import Examples
from export.graph import open_graph, serialise
from export.passes.channel_int8 import is_transformer, to_channel_int8
from export.passes.channel_taps import DEPTHS
from export.passes.finish import finish
from export.passes.precision import to_float16, to_int8
from runtime.arrays import Array
from runtime.engine.backend import Device, Model
from runtime.engine.backends import open_backend
from runtime.errors import InputError
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.labels import match_labels
from runtime.system.parallel import chunked

# Without labels, a prediction that changes need not be a loss, so more may.
_MOST_LOST_ACCURACY, _MOST_CHANGED = 0.01, 0.1
# With the ranges of four images, a ResNet-18 lost 30 points of accuracy on others.
FEWEST_FOR_INT8 = 32
# On the field models, noise of up to 0.14 cost under half a point of AUROC, and 0.4 cost 2 to 6.
_MOST_TAP_NOISE = 0.3
_TIMED_TURNS = 15
# A loss of fewer seconds than this may be the clock's noise.
_LEAST_LOSS = 1e-4
_ON_X86 = platform.machine().lower() in ("x86_64", "amd64")


@dataclass(frozen=True)
class PrecisionChange:
    """The reduced network against the float32 one. Accuracy needs labelled data.

    inputs: how many distinct ones it was measured on.
    tap_noise: the channel taps' errors, as a share of how much they vary between those inputs.
    """

    inputs: int
    same_prediction: float
    statistics_error: float | None
    accuracy_before: float | None
    accuracy_after: float | None
    tap_noise: float


def reduce_precision(
    model: ir.Model, info: NetworkInfo, examples: Examples
) -> tuple[bytes, PrecisionChange]:
    """Return the network in `info.precision`, and what that changed on the examples."""
    metadata = dict(model.metadata_props)
    before = _run(serialise(model), examples.inputs)
    batches = map(np.stack, chunked(examples.inputs, 4))
    if info.precision == "int8" and (info.target == "openvino" or is_transformer(model)):
        to_channel_int8(model, batches)
    elif info.precision == "int8":
        model = to_int8(model, batches)
    else:
        to_float16(model)
    finish(model, metadata)
    stored = ir.DataType.INT8 if info.precision == "int8" else ir.DataType.FLOAT16
    if not any(value.dtype == stored for value in model.graph.initializers.values()):
        raise InputError(
            f"it has no layer to run in {info.precision}, since the head stays in float32. "
            "Leave out --precision."
        )
    content = serialise(model)
    after = _run(content, examples.inputs)
    if not all(np.isfinite(array).all() for array in after.values()):
        raise InputError(f"it overflows in {info.precision}. Use --precision fp32.")
    old, new = before["logits"].argmax(axis=1), after["logits"].argmax(axis=1)
    labels = match_labels(examples.labels, old, info.classes).labels
    known = labels >= 0
    accuracies = [float(np.mean((p == labels)[known])) if known.any() else None for p in (old, new)]
    error = None
    if "bn_std" in before:
        error = float(
            np.mean(np.abs(after["bn_std"] - before["bn_std"])) / np.mean(before["bn_std"])
        )
    distinct, same = len({hash(x.tobytes()) for x in examples.inputs}), float(np.mean(old == new))
    noise = _tap_noise(before, after) if distinct > 1 else 0.0
    return content, PrecisionChange(distinct, same, error, accuracies[0], accuracies[1], noise)


def _tap_noise(before: dict[str, Array], after: dict[str, Array]) -> float:
    """An error that all inputs share does no harm, since calibration sees it too."""
    taps = [name for name in DEPTHS if name in before]
    noise = sum((after[name] - before[name]).var(axis=0).sum() for name in taps)
    signal = sum(before[name].var(axis=0).sum() for name in taps)
    return float(np.sqrt(noise / signal)) if signal else 0.0


def refuse_lost_accuracy(change: PrecisionChange, info: NetworkInfo) -> None:
    """Refuse a network that has lost accuracy on real inputs. One input may be chance."""
    before, after = change.accuracy_before, change.accuracy_after
    if before is not None and after is not None:
        is_worse = before - after > _MOST_LOST_ACCURACY + 1 / change.inputs
        effect = f"its accuracy on --data falls from {before:.1%} to {after:.1%}"
    else:
        is_worse = 1 - change.same_prediction > _MOST_CHANGED + 1 / change.inputs
        effect = f"it keeps only {change.same_prediction:.1%} of its predictions on --data"
    if is_worse:
        raise InputError(f"in {info.precision}, {effect}. {_remedy(info)}.")


def refuse_lost_detection(change: PrecisionChange, info: NetworkInfo) -> None:
    """Refuse int8 that would drown what the scorer reads, which accuracy does not show."""
    if change.tap_noise > _MOST_TAP_NOISE:
        raise InputError(
            f"in int8, the rounding of its inner layers is {change.tap_noise:.0%} of how much they "
            f"vary on --data, so it would miss more outliers. {_remedy(info)}."
        )


def refuse_too_few(examples: Examples) -> None:
    """Refuse to take int8's ranges from a handful of inputs, which could not show the harm."""
    if len(examples.inputs) < FEWEST_FOR_INT8:
        raise InputError(
            f"int8 takes its ranges from --data, which needs at least {FEWEST_FOR_INT8} inputs, "
            f"from every class, and has {len(examples.inputs)}."
        )


def refuse_lost_speed(in_float: bytes, in_int8: bytes, example: Array, info: NetworkInfo) -> None:
    """Refuse an int8 network that is slower on one thread, if this processor is of its target."""
    if info.target not in (("x86", "openvino") if _ON_X86 else ("arm", "openvino")):
        return
    device = Device("openvino" if info.target == "openvino" else "cpu", threads=1, arithmetic="")
    before, after = best_seconds([in_float, in_int8], example, device)
    if after - before > _LEAST_LOSS:
        hint = " A transformer is faster with --target x86." if info.target == "openvino" else ""
        raise InputError(
            f"in int8 it is slower on this processor, {1000 * after:.1f} ms against "
            f"{1000 * before:.1f}. {_remedy(info)}, or export on the machine that will run it."
            f"{hint}"
        )


def _remedy(info: NetworkInfo) -> str:
    if info.precision == "int8" and info.target == "x86":
        return "Try --target openvino for a convolutional network. Else use --precision fp32"
    return "Use --precision fp32"


def best_seconds(models: list[bytes], example: Array, device: Device) -> list[float]:
    """Return each model's least time. They take turns, so that other work slows all alike."""
    runs = [open_backend(Model(model), device).run for model in models]
    times = np.empty((_TIMED_TURNS, len(runs)))
    for turn, which in np.ndindex(times.shape):
        start = time.perf_counter()
        runs[which](example[None])
        times[turn, which] = time.perf_counter() - start
    return list(times.min(axis=0))


def _run(model: bytes, inputs: Array) -> dict[str, Array]:
    run = open_graph(model)
    parts = [run(np.stack(chunk)) for chunk in chunked(inputs, 4)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
