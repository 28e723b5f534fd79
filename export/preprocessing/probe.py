"""Run an exported network under any preprocessing, and measure how well its batch norms fit.

Running statistics remember the training images. A channel's *misfit* to a set of images is

    (mean - running mean)^2 / running variance + log(variance / running variance)^2 / 2

and a layer's is the median over its channels.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
import onnx_ir as ir

from export.graph import (
    Builder,
    GraphError,
    ancestors,
    constant_input,
    infer_shapes,
    open_graph,
    operand,
    part_of,
    sizes,
    weights,
)
from export.passes.batch_norm import Layer, choose, find_layers
from export.passes.enlarge_gates import SCOPE as GATES
from export.passes.image_input import NORMALISATION
from export.passes.moments import by_pooling
from runtime.arrays import Array
from runtime.system.cores import cores
from runtime.system.parallel import ordered_map

Run = Callable[[Array], dict[str, Array]]

# More layers than this tell no more, and a DenseNet has over a hundred.
_MOST_LAYERS = 24
_LEAST_VARIANCE = 1e-6
# One run takes up to this many values, so that its activations stay in the cache.
_BATCH_VALUES = 3 * 128 * 128


@dataclass(frozen=True)
class Response:
    """What the network made of a set of images.

    misfit: the mean over its batch norms. Infinite without any, or if it cannot run at this size.
    logits: [images, classes], or None if its head cannot run at this size.
    """

    misfit: float
    logits: Array | None


class Probe:
    """A network without its normalisation, and as far as possible without its fixed size."""

    def __init__(self, content: bytes) -> None:
        self._model = ir.from_proto(onnx.load_model_from_string(content))
        self.swaps_channels = self._model.metadata_props["ood.model_bgr"] == "true"
        graph = self._model.graph
        infer_shapes(self._model)
        self._layers = choose(find_layers(graph), _MOST_LAYERS)
        outputs = {value.name: value for value in graph.outputs}
        self._logits = outputs["logits"]
        self.multiplications = sum(map(_multiplications, ancestors([self._logits])))
        add = Builder(graph, "probe")
        floats = (add("Cast", operand(la.node), to=ir.DataType.FLOAT) for la in self._layers)
        self._moments = [value for x in floats for value in by_pooling(add, x)]
        if not self._layers and "bn_std" in outputs:
            self._moments = [outputs["bn_mean"], outputs["bn_std"]]
        self._own_size = tuple(sizes(graph.inputs[0])[1:3])
        self._input = _take_floats(add)
        _free_size(add)

    @property
    def has_batch_norm(self) -> bool:
        return bool(self._moments)

    @property
    def sees_channels(self) -> bool:
        """A graph for a GPU keeps only each layer's averages, which show gross errors alone."""
        return bool(self._layers)

    def respond(self, floats: Array) -> Response:
        """`floats` is normalised [images, channels, height, width]."""
        if floats.shape[2:] == self._own_size:
            outputs = _in_batches(self._whole, floats)
            return Response(self._misfit(outputs), outputs["logits"])
        with suppress(GraphError):
            outputs = _in_batches(self._whole, floats)
            # At another size, flattening a feature map may just give more rows.
            if len(outputs["logits"]) == len(floats):
                return Response(self._misfit(outputs), outputs["logits"])
        if self.sees_channels:
            with suppress(GraphError):
                return Response(self._misfit(_in_batches(self._headless, floats)), None)
        return Response(np.inf, None)

    def _misfit(self, outputs: dict[str, Array]) -> float:
        if not self._moments:
            return np.inf
        moments = [outputs[value.name or ""].astype(np.float64) for value in self._moments]
        with np.errstate(all="ignore"):
            if self._layers:
                layers = list(
                    map(_layer_misfit, self._layers, moments[::2], moments[1::2], strict=True)
                )
            else:
                layers = list(_misfits(moments[0].mean(axis=0), np.mean(moments[1] ** 2, axis=0)))
        return float(np.clip(np.nan_to_num(np.mean(layers), nan=np.inf), 1e-6, 1e30))

    @cached_property
    def _whole(self) -> Run:
        outputs = [self._logits, *self._moments]
        return open_graph(part_of(self._model, self._input, outputs), threads=1)

    @cached_property
    def _headless(self) -> Run:
        return open_graph(part_of(self._model, self._input, self._moments), threads=1)


def _multiplications(node: ir.Node) -> int:
    """About how many a layer takes for one image, at the size that it was exported at."""
    weight = constant_input(node, 1) if node.op_type in ("Conv", "MatMul") else None
    if weight is None:
        return 0
    results = math.prod(size or 1 for size in sizes(node.outputs[0]))
    return results * int(weight[0].size if node.op_type == "Conv" else len(weight))


def _take_floats(add: Builder) -> ir.Value:
    """Give the graph a new input in place of the normalised image."""
    graph = add.graph
    (shift,) = graph.initializers[NORMALISATION[1]].consumers()
    if shift.op_type == "Expand":  # in an int8 network
        (shift,) = shift.successors()
    shape = ir.Shape(["batch", sizes(graph.inputs[0])[3], "height", "width"])
    floats = ir.Value(name="probe/input", type=ir.TensorType(ir.DataType.FLOAT), shape=shape)
    shift.outputs[0].replace_all_uses_with(floats)
    # A transformer's class token reads the input too, for its batch size alone.
    graph.inputs[0].replace_all_uses_with(floats)
    graph.inputs[0] = floats
    return floats


def _free_size(add: Builder) -> None:
    """Undo the enlarged gates, and let a Reshape of channels keep whatever size it is given."""
    for node in list(add.graph):
        if node.op_type == "Resize" and (node.name or "").startswith(f"{GATES}/"):
            node.outputs[0].replace_all_uses_with(operand(node))
        target = constant_input(node, 1) if node.op_type == "Reshape" else None
        if target is not None and len(target) > 3 and sizes(operand(node))[-2:] == [*target[-2:]]:
            sides = add("Shape", operand(node), start=-2)
            node.replace_input_with(1, add("Concat", target[:-2], sides, axis=0))
    add.graph.sort()
    for node in add.graph:
        for value in node.outputs:
            value.shape = None
            if not value.is_graph_output():  # what read bytes may now read floats
                value.type = None


def _in_batches(run: Run, floats: Array) -> dict[str, Array]:
    size = max(1, _BATCH_VALUES // floats[0].size)
    batches = [floats[start : start + size] for start in range(0, len(floats), size)]
    parts = list(ordered_map(run, batches, cores()))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _layer_misfit(layer: Layer, means: Array, squares: Array) -> float:
    mean = means.mean(axis=0).ravel()
    variance = squares.mean(axis=0).ravel() - mean**2
    misfits = _misfits((mean - layer.mean) / layer.std, variance / layer.std**2)
    # Channels that export added as padding have no gamma.
    in_use = weights(layer.node, 1) != 0
    return float(np.median(misfits[in_use] if in_use.any() else misfits))


def _misfits(mean: Array, variance: Array) -> Array:
    """Both are in units of the running statistics."""
    return np.asarray(mean**2 + np.log(np.maximum(variance, _LEAST_VARIANCE)) ** 2 / 2)
