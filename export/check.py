"""The self-check: the rewritten network must agree with its source."""

import numpy as np
import onnx_ir as ir
from PIL import Image

from export.graph import exposing, operand, sizes
from export.passes.batch_norm import Layer
from export.sources.source import at_any_batch
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.images import to_pixels
from runtime.preprocessing import Recipe, VectorRecipe
from runtime.session import Session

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


def reference_statistics(model: ir.Model, layers: list[Layer], inputs: Array) -> dict[str, Array]:
    """bn_mean and bn_std by their definition, in float64, from the graph before any rewrite."""
    if not layers:
        return {}
    tensors = [operand(layer.node) for layer in layers]
    session = Session(exposing(model, tensors), name="its graph")

    def statistics(batch: Array) -> list[Array]:
        outputs, columns = session.run(batch), []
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


def self_check(
    network: bytes, inputs: Array, expected: dict[str, Array], squash: str | None
) -> float:
    """The largest error, relative to 1 + |expected|. `squash` was taken off the source's end."""
    session = Session(network, name="the rewritten graph")
    worst = 0.0
    for rows in (slice(None), slice(1)):
        outputs = session.run(inputs[rows])
        for name, wanted in expected.items():
            if not np.isfinite(wanted).all():
                raise InputError(f"its {name} are NaN or infinite: its weights are damaged.")
            got, wanted = outputs[name], wanted[rows]
            if name == "logits":
                got = _squashed(got.astype(np.float64), squash, wanted.shape[1])
            error = np.inf
            if got.shape == wanted.shape:
                # Logits are sums that cancel, so their rounding follows the largest of them.
                floor = max(1, np.abs(wanted).max() / 10) if name == "logits" else 1
                error = float(np.max(np.abs(got - wanted) / (floor + np.abs(wanted))))
            if not error <= TOLERANCE:
                raise InputError(
                    f"the self-check failed: {name} differ from the source's by {error:.2g} at "
                    f"batch {len(got)}. The model may be random or depend on its batch size."
                )
            worst = max(worst, error)
    return worst


def _squashed(logits: Array, squash: str | None, outputs: int) -> Array:
    if outputs == 1:
        logits = logits[:, 1:] - logits[:, :1]
    if squash == "Sigmoid":
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    log_softmax = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.asarray(
        {None: logits, "LogSoftmax": log_softmax, "Softmax": np.exp(log_softmax)}[squash]
    )
