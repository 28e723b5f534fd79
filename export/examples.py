"""Read `--data` once, for the search, the self-check and quantisation."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.data import Data, open_data
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.recipes import Recipe
from runtime.inputs.samples import Label, Sample
from runtime.system.cores import cores

MAX_INPUTS = 512
# A stream of large arrays is read no further than this.
_MOST_BYTES = 1e9


@dataclass(frozen=True)
class Examples:
    """Prepared inputs, with their labels and the samples that they came from."""

    inputs: Array
    labels: list[Label]
    sources: list[object]


@dataclass(frozen=True)
class Spread:
    """Up to MAX_INPUTS samples, spread over a data set."""

    name: str
    samples: list[Sample]

    @staticmethod
    def of(data: Data) -> Spread:
        dataset = open_data(data)
        step = math.ceil((dataset.size or 1) / MAX_INPUTS)
        samples, held = [], 0
        for sample in islice(dataset.samples, 0, step * MAX_INPUTS, step):
            samples.append(sample)
            held += getattr(sample.source, "nbytes", 0)
            if held > _MOST_BYTES:
                break
        return Spread(dataset.name, samples)

    def prepare(self, recipe: Recipe) -> Examples:
        """Return the samples that can be read, as a network with this recipe takes them."""
        results = list(map_prepared(iter, self.samples, recipe, chunk_size=8, workers=cores()))
        usable = [item for item in results if isinstance(item, Prepared)]
        if not usable:
            reasons = (item.reason for item in results if isinstance(item, Skipped))
            raise InputError(f"{self.name} holds no usable input. {next(reasons, 'It is empty.')}")
        inputs = np.stack([item.pixels for item in usable])
        return Examples(inputs, [item.label for item in usable], [item.source for item in usable])
