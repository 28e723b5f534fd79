"""The self-check: the rewritten network must agree with its source."""

import numpy as np
import onnx_ir as ir
from PIL import Image

from export.graph import GraphError, exposing, open_graph, operand, serialise, sizes
from export.passes.batch_norm import Layer
from export.passes.unsquash import Ending, unsquash
from export.sources.source import at_any_batch
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.pixels import to_pixels
from runtime.inputs.recipes import Recipe, VectorRecipe

TOLERANCE = 1e-3


def probe_inputs(recipe: Recipe) -> Array:
    """Three inputs, a batch size that no exporter saw. Images are blotches of three scales."""
    random = np.random.default_rng(0)
    if isinstance(recipe, VectorRecipe):
        return random.normal(size=(3, *recipe.shape)).astype(np.float32)
    size = (recipe.width, recipe.height)
    coarse = (random.integers(0, 256, (side, side, 3), np.uint8) for side in (3, 7, 16))
    images = [to_pixels(Image.fromarray(c).resize(size, Image.Resampling.BICUBIC)) for c in coarse]
    return np.stack(images)[..., : recipe.channels]


def dark_and_bright(image: Array) -> Array:
    """Two more probes, made from one.

    Neither is flat, because a model that standardises each image would divide by zero. Noise is no
    probe either: it can blow a sound LeViT's logits up to 1,000, where rounding alone is 20% off.
    """
    dark = image // 8
    return np.stack([dark, 255 - dark])


def reference_logits(model: ir.Model, inputs: Array, scores: Array) -> tuple[Array, Ending | None]:
    """Make the graph's output logits, and return those for `inputs` and what was undone for it.

    `scores` is what the source gave. Where they are probabilities, the graph is checked against
    them first, and its own logits then stand in for the source's.
    """
    before = serialise(model)
    ending = unsquash(model, inputs, scores)
    if ending is None:
        return scores, None
    fixed = sizes(model.graph.inputs[0])[0]

    def output_of(content: bytes) -> Array:
        run = open_graph(content)
        (output,) = at_any_batch(lambda batch: list(run(batch).values()), fixed)(inputs)
        return output.reshape(scores.shape)

    error = largest_error(ending.probabilities(output_of(before)), ending.probabilities(scores))
    if not error <= TOLERANCE:
        raise GraphError(f"the self-check failed: probabilities are off by {error:.2g}")
    return output_of(serialise(model)), ending


def reference_statistics(model: ir.Model, layers: list[Layer], inputs: Array) -> dict[str, Array]:
    """bn_mean and bn_std by their definition, in float64, from the graph before any rewrite."""
    if not layers:
        return {}
    tensors = [operand(layer.node) for layer in layers]
    run = open_graph(exposing(model, tensors))

    def statistics(batch: Array) -> list[Array]:
        outputs, columns = run(batch), []
        for layer, tensor in zip(layers, tensors, strict=True):
            x = (
                outputs[tensor.name or ""]
                .astype(np.float64)
                .reshape(len(batch), len(layer.std), -1)
            )
            mean = ((x.mean(axis=2) - layer.mean) / layer.std).mean(axis=1)
            columns.append((mean, np.sqrt((x.var(axis=2) / layer.std**2).mean(axis=1))))
        return list(np.transpose(columns, (1, 2, 0)))

    results = at_any_batch(statistics, sizes(model.graph.inputs[0])[0])(inputs)
    return dict(zip(("bn_mean", "bn_std"), results, strict=True))


def self_check(network: bytes, inputs: Array, expected: dict[str, Array]) -> float:
    """The largest error over all outputs, at two batch sizes. Raises GraphError if it is large."""
    for name, wanted in expected.items():
        if not np.isfinite(wanted).all():
            raise InputError(f"its {name} are NaN or infinite: its weights are damaged.")
    run = open_graph(network)
    worst = 0.0
    for rows in (slice(None), slice(1)):
        outputs = run(inputs[rows])
        for name, wanted in expected.items():
            got = outputs[name]
            if name == "logits" and wanted.shape[1] == 1:
                got = got[:, 1:] - got[:, :1]
            error = largest_error(got, wanted[rows], cancels=name == "logits")
            if not error <= TOLERANCE:
                raise GraphError(
                    f"the self-check failed: {name} differ from the source's by {error:.2g} at "
                    f"batch {len(got)}"
                )
            worst = max(worst, error)
    return worst


def largest_error(got: Array, wanted: Array, cancels: bool = False) -> float:
    """The largest difference, relative to 1 + |wanted|, wherever `wanted` is finite.

    Logits are sums that cancel, so with `cancels` their rounding may follow the largest of them.
    """
    if got.shape != wanted.shape:
        return np.inf
    finite = np.isfinite(wanted)
    got, wanted = got[finite].astype(np.float64), wanted[finite]
    floor = max(1, np.abs(wanted).max(initial=0) / 10) if cancels else 1
    return float(np.max(np.abs(got - wanted) / (floor + np.abs(wanted)), initial=0))
