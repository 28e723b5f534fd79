"""Get logits from a model that outputs probabilities, or their logarithms.

There are too many ways to write such an ending to list them. So a copy of the graph runs with
random numbers in place of its last linear layers' results, and the output is compared with the
softmax and the sigmoid of each value between those layers and the end, which is called the tail.

Requires: simplified, with one output of class scores.
Ensures: the output is logits: the value that was squashed, or a distribution's centred logarithms.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from scipy.special import expit, softmax

from export.graph import Builder, constant_input, exposing, ints, open_graph, prune, sizes
from export.passes.logits import RESHAPES
from export.sources.source import at_any_batch
from runtime.arrays import Array
from runtime.errors import InputError

_LINEAR = ("Gemm", "MatMul", "Conv")
# Random logits of this deviation reach both the steep and the flat part of a sigmoid.
_SPREAD = 4.0
_LEAST_SAMPLES = 64
# As a share of the outputs' range. Rounding to whole percents is off by 0.005, and a hard sigmoid,
# which is another function, by 0.07.
_MATCH = 0.02
_TIE = 1e-4  # above float32's rounding
_SUM_TOLERANCE = 1e-3
# What certainty is written as: a fraction, a percentage or a byte.
_SCALES = (1, 100, 255)
_LEAST_PROBABILITY = 1e-30  # keeps the logarithm finite


@dataclass(frozen=True)
class Ending:
    """What was undone at the model's end."""

    note: str
    # The source's outputs are probabilities times `scale`, or their logarithms.
    scale: float = 1.0
    logarithmic: bool = False

    def probabilities(self, outputs: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(outputs) if self.logarithmic else outputs / self.scale


def unsquash(model: ir.Model, inputs: Array, outputs: Array) -> Ending | None:
    """Returns None if the output already is logits. `outputs` is what it gave for `inputs`."""
    graph, ending = model.graph, None
    # A model may squash twice, as where a softmax was added to one that had its own.
    while True:
        tail, starts = _tail(graph)
        samples = _sample_tail(model, tail, starts, inputs, outputs.shape[1])
        match = _best_match(samples, graph.outputs[0]) if samples else None
        if match is None:
            break
        graph.outputs[0], ending = match[0], ending or match[1]
        prune(model)
    seen = [] if ending else [outputs]
    if samples:
        seen.append(samples[graph.outputs[0]])
    distribution = _as_distribution(np.concatenate(seen), tail) if seen else None
    if distribution is None:
        return ending
    _take_centred_logarithms(graph, distribution, outputs.shape[1])
    return replace(ending or distribution, note=distribution.note)


def _take_centred_logarithms(graph: ir.Graph, distribution: Ending, width: int) -> None:
    """Centring keeps their softmax. Without it, every input would have the same energy."""
    add = Builder(graph, "ood/logarithm")
    scores = add("Reshape", graph.outputs[0], ints(-1, width))
    if not distribution.logarithmic:
        scores = add("Log", add("Div", scores, np.array(float(distribution.scale))))
    scores = add("Max", scores, np.array(math.log(_LEAST_PROBABILITY)))
    graph.outputs[0] = add("Sub", scores, add("ReduceMean", scores, ints(1)))


def _as_distribution(outputs: Array, tail: list[ir.Node]) -> Ending | None:
    """How to read rows that are distributions, as an ensemble's average is.

    Returns None for logits, and refuses probabilities that are no distribution.
    """
    outputs = outputs[~np.isnan(outputs).any(axis=1)]
    if not outputs.size:
        return None
    note = "Its probabilities are no layer's softmax, so their centred logarithms are the logits."
    for ending in (*(Ending(note, scale) for scale in _SCALES), Ending(note, logarithmic=True)):
        shares = ending.probabilities(outputs)
        sums_to_one = np.abs(shares.sum(axis=1) - 1).max() < _SUM_TOLERANCE
        if outputs.shape[1] > 1 and shares.min() >= 0 and sums_to_one:
            return ending
    if outputs.min() < 0:
        return None
    squashes = any(node.op_type in ("Softmax", "Sigmoid") for node in tail)
    if squashes or (not _is_affine(tail) and outputs.max() <= 1 + _SUM_TOLERANCE):
        raise InputError(
            "it outputs probabilities from which no logits can be recovered. "
            "Make the model return its scores before the softmax or sigmoid."
        )
    return None


def _tail(graph: ir.Graph) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes after the last linear layers, in running order, and those layers' results."""
    needed: set[ir.Value | None] = {graph.outputs[0]}
    tail, starts = [], []
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs) or node.op_type == "Shape":
            continue
        if node.op_type in _LINEAR or _adds_a_bias(node):
            starts.append(node.outputs[0])
        else:
            tail.append(node)
            needed.update(node.inputs)
    return tail[::-1], starts


def _adds_a_bias(node: ir.Node) -> bool:
    biased = node.op_type == "Add" and any(constant_input(node, i) is not None for i in (0, 1))
    return biased and any(before.op_type in _LINEAR for before in node.predecessors())


def _is_affine(tail: list[ir.Node]) -> bool:
    return all(node.op_type in (*RESHAPES, "Add", "GlobalAveragePool") for node in tail)


def _sample_tail(
    model: ir.Model, tail: list[ir.Node], starts: list[ir.Value], inputs: Array, width: int
) -> dict[ir.Value, Array]:
    """[samples, width] for each value of that width, in running order, from random `starts`."""
    if _is_affine(tail):
        return {}
    values = [*starts, *(value for node in tail for value in node.outputs)]
    copy = ir.from_proto(ir.to_proto(model))
    twins = ir.convenience.create_value_mapping(copy.graph)
    watched = {value: twins[value.name or ""] for value in values}
    add = Builder(copy.graph, "random")
    for seed, start in enumerate(starts, start=1):
        twin = watched[start]
        uses = list(twin.uses())
        watched[start] = add("RandomNormalLike", twin, scale=_SPREAD, seed=float(seed))
        for use in uses:
            use.node.replace_input_with(use.idx, watched[start])
    copy.graph.sort()
    run = open_graph(exposing(copy, watched.values()))

    def sample(batch: Array) -> list[Array]:
        results = run(batch)
        return [results[twin.name or ""] for twin in watched.values()]

    rows = max(len(inputs), math.ceil(_LEAST_SAMPLES / width))
    repeated = inputs[np.arange(rows) % len(inputs)]
    arrays = at_any_batch(sample, sizes(model.graph.inputs[0])[0])(repeated)
    return {
        value: array.reshape(rows, width).astype(np.float64)
        for value, array in zip(watched, arrays, strict=True)
        if array.size == rows * width and array.dtype.kind == "f"
    }


def _best_match(samples: dict[ir.Value, Array], output: ir.Value) -> tuple[ir.Value, Ending] | None:
    """The value whose softmax or sigmoid the output is, but for a scale, a clamp or a logarithm."""
    usable = ~np.isnan(samples[output]).any(axis=1)  # a hand-written softmax can overflow
    total = float(np.median(samples[output][usable].sum(axis=1))) if usable.any() else 0
    scales = [*_SCALES, total] if 0 < total < np.inf else _SCALES
    forms = [(scale, False) for scale in scales] + [(1, True)]
    best, least = None, _MATCH
    for value, array in samples.items():
        if value is output or not usable.any() or not np.isfinite(array[usable]).all():
            continue
        squashed = {"softmax": softmax(array[usable], axis=1), "sigmoid": expit(array[usable])}
        for name, probabilities in squashed.items():
            for scale, logarithmic in forms:
                ending = Ending(f"Took the final {name} off, to get logits.", scale, logarithmic)
                error = _mismatch(ending.probabilities(samples[output][usable]), probabilities)
                # The earliest wins a tie: later values may be shifted, which a softmax hides.
                if error < least - _TIE:
                    best, least = (value, ending), error
    return best


def _mismatch(given: Array, expected: Array) -> float:
    """The largest difference as a share of `given`'s range, to which `expected` is clamped."""
    low, high = given.min(), given.max()
    if not low < high < np.inf:
        return np.inf
    return float(np.abs(given - expected.clip(low, high)).max() / (high - low))
