"""The features of every frame that the streams are made of, as clips of one object each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from benchmarks.detection.study import Study
from benchmarks.streams import footage
from benchmarks.streams.footage import Fault, Random
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.features import Features, join
from runtime.system.cores import cores
from runtime.system.parallel import chunked, ordered_map

UNKNOWN = "one in five unknown"
_FAULTY_STILLS, _FAULTY_OBJECTS, _BLOTS = 60, 12, 3
_IDLE_VIEWS, _IDLE_FRAMES, _COVERED_FRAMES = 4, 100, 40


@dataclass(frozen=True)
class Clips:
    """Frames, of which each clip has a run. A still image is a clip of one frame."""

    features: Features[Array]
    rows: list[Array]

    @classmethod
    def of(cls, features: Features[Array], lengths: Iterable[int] | None = None) -> Clips:
        ends = np.cumsum(list(lengths or [1] * len(features)))
        return cls(features, np.split(np.arange(len(features)), ends[:-1]))


@dataclass(frozen=True)
class Footage:
    """One way to see the test images. A fault has a `Clips` for each of its variants."""

    clean: Clips
    labels: Array
    unknown: Clips
    faults: dict[str, list[Clips]]


@dataclass(frozen=True)
class Material:
    """All that streams are made of. Idle views have sensor noise, and nothing moves in them."""

    views: dict[str, Footage]
    idle: Clips
    covered: Clips


def make_material(study: Study, objects: int) -> Material:
    """Run the network on the frames. The clean video shows `objects` of the test images."""
    random, test = np.random.default_rng(0), np.arange(study.test_start or 0, len(study.inliers))
    chosen = test[spread_rows(len(test), objects)]
    good, labels = study.pixels(study.inlier_paths, chosen), study.inliers.labels
    near = study.outliers[study.near[0]]
    unknown = study.pixels(study.outlier_paths[study.near[0]], spread_rows(len(near), objects))
    faults: dict[str, list[Fault]] = {
        "blot": [footage.blot(good.shape[1:], random) for _ in range(_BLOTS)],
        "defocus": [footage.defocus],
        "30% light": [footage.dim],
    }

    def run(frames: Iterable[Array]) -> Features[Array]:
        chunks = chunked(frames, study.network.chunk_size)
        return join(list(ordered_map(study.network.features, chunks, cores())))

    def stills(fault: Fault) -> Clips:
        return Clips.of(run(map(fault, random.permutation(good)[:_FAULTY_STILLS])))

    def video(images: Array, fault: Fault = footage.unchanged) -> Clips:
        lengths = random.integers(footage.SHORTEST_VIEW, footage.LONGEST_VIEW + 1, len(images))
        views = (footage.in_view(x, n, fault, random) for x, n in zip(images, lengths, strict=True))
        return Clips.of(run(frame for view in views for frame in view), lengths.tolist())

    def still_views(images: Iterable[Array], frames: int) -> Clips:
        noisy = (frame for image in images for frame in islice(_idle(image, random), frames))
        return Clips.of(run(noisy), [frames] * _IDLE_VIEWS)

    independent = Footage(
        Clips.of(study.inliers.features.take(test)),
        labels[test],
        Clips.of(near),
        {name: list(map(stills, variants)) for name, variants in faults.items()},
    )
    moving = Footage(
        video(good),
        labels[chosen],
        video(unknown),
        {
            name: [video(random.permutation(good)[:_FAULTY_OBJECTS], f) for f in variants]
            for name, variants in faults.items()
        },
    )
    some = random.permutation(good)[:_IDLE_VIEWS]
    return Material(
        {"images": independent, "video": moving},
        still_views(some, _IDLE_FRAMES),
        still_views(map(footage.covered, some), _COVERED_FRAMES),
    )


def _idle(image: Array, random: Random) -> Iterator[Array]:
    while True:
        yield footage.with_sensor_noise(image, random)
