"""The one loop that prepares DATA's samples, skips the unreadable ones and works on the rest."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.bit_depth import DeepImage
from runtime.inputs.decoding import decode
from runtime.inputs.recipes import FrameRecipe, Recipe, VectorRecipe
from runtime.inputs.samples import Label, Moment, Sample
from runtime.system.parallel import chunked, ordered_map


@dataclass(frozen=True)
class Prepared:
    """A sample as the network takes it. `index` counts the skipped samples too."""

    index: int
    name: str
    label: Label
    pixels: Array
    # The sample's own source, which may be a path.
    source: object
    # The largest value of a 16-bit file whose depth neither it nor the recipe states.
    brightest: int | None = None
    moment: Moment | None = None


@dataclass(frozen=True)
class Skipped:
    """A sample that cannot be read, and why."""

    name: str
    reason: str


def map_prepared[Result](
    work: Callable[[list[Prepared]], Iterable[Result]],
    samples: Iterable[Sample],
    recipe: Recipe | FrameRecipe,
    chunk_size: int,
    workers: int = 1,
    bgr: bool = False,
) -> Iterator[Result | Skipped]:
    """Yield one result for each sample, in order and in flat memory.

    `work` takes up to `chunk_size` prepared samples, never none, and gives a result for each.
    It runs on `workers` threads at once. `bgr` is the channel order of samples that are arrays.
    """

    def work_on_chunk(chunk: list[tuple[int, Sample]]) -> list[Result | Skipped]:
        items = [_prepare(index, sample, recipe, bgr) for index, sample in chunk]
        readable = [item for item in items if isinstance(item, Prepared)]
        results = iter(work(readable) if readable else [])
        return [item if isinstance(item, Skipped) else next(results) for item in items]

    for results in ordered_map(work_on_chunk, chunked(enumerate(samples), chunk_size), workers):
        yield from results


def _prepare(
    index: int, sample: Sample, recipe: Recipe | FrameRecipe, bgr: bool
) -> Prepared | Skipped:
    source, brightest = sample.source, None
    try:
        if not isinstance(source, np.ndarray) and not isinstance(recipe, VectorRecipe):
            source = decode(source)
            if isinstance(source, DeepImage) and not (source.stated_depth or recipe.bit_depth):
                brightest = source.brightest
        pixels = recipe.prepare(source, bgr)
        return Prepared(
            index, sample.name, sample.label, pixels, sample.source, brightest, sample.moment
        )
    except InputError as error:
        # One bad file is an accident; a bad array means that all its siblings are bad.
        if isinstance(source, np.ndarray):
            raise InputError(f"{sample.name}: {error}") from None
        return Skipped(sample.name, str(error))
