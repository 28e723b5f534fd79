"""Find the classifier's class scores among a graph's outputs.

Requires: simplified, with one input.
Ensures: the one output is the class scores, which may still be probabilities.
"""

import math

import onnx_ir as ir

from export.graph import ancestors, operand, produced_by, prune
from runtime.errors import InputError

RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")
_SQUASHES = ("Softmax", "LogSoftmax", "Sigmoid")


def keep_scores(model: ir.Model, shapes: list[tuple[int, ...]], chosen: int | None) -> int:
    """Keep one output, and return its position.

    `shapes` are the outputs' shapes in a real run, without the batch axis.
    """
    graph = model.graph
    found = {
        index: _strip(output)
        for index, (output, shape) in enumerate(zip(graph.outputs, shapes, strict=True))
        if math.prod(shape) == max(shape, default=1)
        and output.dtype is not None
        and output.dtype.is_floating_point()
    }
    # An output that leads to another, such as features beside logits, is not the class scores.
    final = [
        index
        for index, value in found.items()
        if not any(
            _source(value) is not _source(other) and _source(value).producer() in ancestors([other])
            for other in found.values()
        )
    ]
    if not final or any(node.op_type == "NonMaxSuppression" for node in graph):
        listed = ", ".join(str(["batch", *shape]).replace("'", "") for shape in shapes[:4])
        raise InputError(
            f"it outputs {listed}, like a detector or segmenter. "
            "Only classifiers, which output [batch, classes], are supported."
        )
    index = _choose(graph, {i: math.prod(shapes[i]) for i in final}) if chosen is None else chosen
    if index not in found:
        raise InputError(f"--logits must be one of {list(found)}, the outputs that are vectors.")
    scores = graph.outputs[index]
    graph.outputs.clear()
    graph.outputs.append(scores)
    prune(model)
    return index


def _choose(graph: ir.Graph, widths: dict[int, int]) -> int:
    """Among heads of one width, auxiliary ones come later or are named so."""
    names = {index: (graph.outputs[index].name or "").lower() for index in widths}
    main = [i for i in widths if names[i] == "logits"] or [
        i for i in widths if "aux" not in names[i]
    ]
    main = main or list(widths)
    if len({widths[index] for index in main}) > 1:
        listed = " or ".join(f"--logits {index} ({widths[index]} values)" for index in main)
        raise InputError(f"several of its outputs could be the class scores. Choose {listed}.")
    return main[0]


def _source(value: ir.Value) -> ir.Value:
    while node := produced_by(value, *RESHAPES):
        value = operand(node)
    return value


def _strip(output: ir.Value) -> ir.Value:
    """Logits and their softmax count as the same output."""
    squash = produced_by(_source(output), *_SQUASHES)
    return output if squash is None else operand(squash)
