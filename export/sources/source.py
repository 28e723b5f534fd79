"""A model as it was found, before any rewrite."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from export.preprocessing.presets import Preset
from runtime.arrays import Array

Run = Callable[[Array], list[Array]]
# By the part that the weights leave open: "arch" for the layers before the head, or "head".
Guesses = dict[str, list[str]]


@dataclass(frozen=True)
class Source:
    """A model's plain graph, with a way to run the original and what is known of it."""

    model: ir.Model
    architecture: str
    # The original model, which the self-check trusts. It returns the graph's outputs, in order.
    run: Run
    # What is known of its preprocessing and classes, with the most trusted first.
    presets: tuple[Preset, ...] = ()
    notes: list[str] = field(default_factory=list)
    # Whether the input size in the graph is the one that we traced it at, not one the file gave.
    traced: bool = False
    # Values for --arch that its weights fit too. The first of each list is the one that was taken.
    guesses: Guesses = field(default_factory=dict)


def at_any_batch(run: Run, fixed: int | None) -> Run:
    """Let a model that takes exactly `fixed` inputs at a time take any number."""

    def one_by_one(batch: Array) -> list[Array]:
        rows = [run(np.repeat(row[None], fixed or 1, axis=0)) for row in batch]
        return [
            np.stack([_first(a, fixed or 1) for a in output]) for output in zip(*rows, strict=True)
        ]

    return one_by_one


def _first(output: Array, batch: int) -> Array:
    # Some models squeeze the batch axis away when it is 1.
    return np.asarray(output[0]) if np.shape(output)[:1] == (batch,) else np.asarray(output)
