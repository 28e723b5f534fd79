"""Choose the batch-norm layers to tap, and move what can be moved into their convolutions.

Requires: simplified, with shapes inferred.
Ensures: an untapped batch norm after a convolution is folded away. Before a tapped one, the
convolution outputs standardised values. Their second moments then neither cancel in float32 nor
overflow in float16, and their channels share one int8 range. Gamma and beta stay in the batch
norm: real weights have gammas too close to zero to be divided out again.

With `scale_first`, the convolution takes gamma and leaves all shifts to the batch norm, where that
is as accurate. A float32 value loses nothing by a scale, and a GPU is left one addition to do.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, operand, produced_by, prune, sizes, weights
from runtime.arrays import Array
from runtime.scorers.derived import BATCH_NORM

# Below this gamma, squares underflow. Past this many deviations from zero, variances cancel.
_LEAST_GAMMA, _MOST_SHIFT = 1e-12, 20


@dataclass(frozen=True)
class Layer:
    """A batch norm with running statistics, under the name of its module."""

    name: str
    node: ir.Node

    @property
    def mean(self) -> Array:
        return weights(self.node, 3)

    @property
    def epsilon(self) -> float:
        return self.node.attributes.get_float("epsilon", 1e-5)

    @property
    def std(self) -> Array:
        """Negative for a channel whose convolution has taken a negative gamma."""
        sign: Array = self.node.meta.get("sign", np.ones(1))
        return np.asarray(sign * np.sqrt(weights(self.node, 4) + self.epsilon))


def find_layers(graph: ir.Graph) -> list[Layer]:
    """Every batch norm with running statistics, in running order."""
    layers: dict[str, Layer] = {}
    for node in graph:
        if node.op_type == "BatchNormalization" and all(
            constant_input(node, index) is not None for index in range(1, 5)
        ):
            name = base = str(node.meta.get("layer", node.name))
            call = 1
            while name in layers:
                call += 1
                name = f"{base}#{call}"
            layers[name] = Layer(name, node)
    return list(layers.values())


def choose(layers: list[Layer], count: int | None, deepest: bool = False) -> list[Layer]:
    """`count` of the layers that have spatial extent, evenly spread or the deepest."""
    spatial = [la for la in layers if any(size != 1 for size in sizes(operand(la.node))[2:])]
    return (
        spatial if count is None else [spatial[i] for i in positions(len(spatial), count, deepest)]
    )


def positions(total: int, count: int, deepest: bool) -> list[int]:
    """Return `count` of the numbers below `total`: evenly spread, or the last."""
    if deepest or count >= total:
        return list(range(max(total - count, 0), total))
    return [int((i + 0.5) * total / count) for i in range(count)]


def fold_batch_norm(model: ir.Model, tapped: list[Layer], scale_first: bool = False) -> None:
    """Fold the untapped batch norms away, and standardise the inputs of the tapped ones."""
    add = Builder(model.graph, "fold")
    keep = {layer.node for layer in tapped}
    for layer in find_layers(model.graph):
        node, source = layer.node, operand(layer.node)
        conv = produced_by(source, "Conv")
        if conv is None or len(source.uses()) > 1 or constant_input(conv, 1) is None:
            continue
        bias = 0 if constant_input(conv, 2) is None else weights(conv, 2)
        gamma, scale, shift = weights(node, 1), 1 / layer.std, (bias - layer.mean) / layer.std
        accurate = np.abs(gamma).min() > _LEAST_GAMMA and np.abs(shift).max() < _MOST_SHIFT
        if node not in keep:
            scale = scale * gamma
            add.set_input(conv, 2, shift * gamma + weights(node, 2))
            node.outputs[0].replace_all_uses_with(source, replace_graph_outputs=True)
        elif scale_first and accurate:
            scale = scale * gamma
            conv.resize_inputs(2)
            for index, array in ((1, np.abs(gamma)), (3, -shift * gamma), (4, gamma**2)):
                add.set_input(node, index, array)
            node.attributes["epsilon"] = ir.AttrFloat32("epsilon", 0)
            node.meta["sign"] = np.sign(gamma)
        else:
            add.set_input(conv, 2, shift)
            add.set_input(node, 3, np.zeros_like(scale))
            add.set_input(node, 4, np.full_like(scale, 1 - layer.epsilon))
        kernel = weights(conv, 1)
        add.set_input(conv, 1, kernel * scale.reshape(-1, *[1] * (kernel.ndim - 1)))
    prune(model)


def drop_statistics(model: ir.Model) -> None:
    """Take `bn_mean` and `bn_std` out of a finished network, and fold every batch norm."""
    outputs = model.graph.outputs
    for value in [value for value in outputs if value.name in BATCH_NORM]:
        outputs.remove(value)
    prune(model)
    fold_batch_norm(model, tapped=[])


def as_affine(layer: Layer) -> tuple[Array, Array]:
    """Each channel's scale and shift."""
    scale = weights(layer.node, 1) / np.abs(layer.std)
    return scale, weights(layer.node, 2) - scale * layer.mean


def spell_out_batch_norm(model: ir.Model) -> None:
    """As Mul and Add, because cuDNN's channels-last batch norm takes several times as long."""
    add = Builder(model.graph, "affine")
    for layer in find_layers(model.graph):
        x = operand(layer.node)
        if axes := len(sizes(x)[2:]):
            scale, shift = (array.reshape(1, -1, *[1] * axes) for array in as_affine(layer))
            scaled = x if np.allclose(scale, 1, rtol=1e-6, atol=0) else add("Mul", x, scale)
            layer.node.outputs[0].replace_all_uses_with(add("Add", scaled, shift))
    prune(model)
