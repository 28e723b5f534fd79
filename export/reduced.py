"""Lower a network's precision, and measure what that changes."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
import onnx_ir as ir

from export.graph import open_graph, serialise
from export.passes.finish import finish
from export.passes.precision import to_float16, to_int8
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.data import Data, open_data
from runtime.inputs.labels import match_labels
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.recipes import Recipe
from runtime.system.parallel import chunked

MAX_INPUTS = 512


@dataclass(frozen=True)
class Examples:
    """Prepared inputs from --data, with their labels."""

    inputs: Array
    labels: list[str | int | None]


@dataclass(frozen=True)
class PrecisionChange:
    """The reduced network against the float32 one. Accuracy needs labelled data."""

    inputs: int
    same_prediction: float
    statistics_error: float | None
    accuracy_before: float | None
    accuracy_after: float | None


def read_examples(data: Data, recipe: Recipe) -> Examples:
    """Return up to MAX_INPUTS prepared inputs, spread over the data set."""
    dataset = open_data(data)
    samples = islice(dataset.samples, 0, None, math.ceil((dataset.size or 1) / MAX_INPUTS))
    results = list(islice(map_prepared(iter, samples, recipe, chunk_size=1), MAX_INPUTS))
    usable = [item for item in results if isinstance(item, Prepared)]
    if not usable:
        reasons = (item.reason for item in results if isinstance(item, Skipped))
        raise InputError(f"{dataset.name} holds no usable input. {next(reasons, 'It is empty.')}")
    return Examples(np.stack([item.pixels for item in usable]), [item.label for item in usable])


def reduce_precision(
    model: ir.Model, info: NetworkInfo, examples: Examples
) -> tuple[bytes, PrecisionChange]:
    """Return the network in `info.precision`, and what that changed on the examples."""
    before = _run(serialise(model), examples.inputs)
    if info.precision == "int8":
        model = to_int8(model, map(np.stack, chunked(examples.inputs, 4)))
    else:
        to_float16(model)
    finish(model, info.to_metadata())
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
    return content, PrecisionChange(len(old), float(np.mean(old == new)), error, *accuracies)


def _run(model: bytes, inputs: Array) -> dict[str, Array]:
    run = open_graph(model)
    parts = [run(np.stack(chunk)) for chunk in chunked(inputs, 4)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
