"""What a Monitor adds to `detect`, and how fast a 1080p H.264 file is scored."""

import argparse
import tracemalloc
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.speed.timing import interleave, processor, seconds
from benchmarks.table import Table
from runtime import Detector, Monitor
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.errors import needs_extra
from runtime.inputs.data import open_data
from runtime.inputs.recipes import as_picture
from runtime.system.cores import cores

_WIDTH, _HEIGHT, _FRAMES_AN_OBJECT = 1920, 1080, 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add = parser.add_argument
    add("detector", type=Path, help="NAME.ood.onnx")
    add("images", type=Path, help="good images, to make the video of")
    add("--frames", type=int, default=600, metavar="N", help="in the video (default: 600)")
    add("--updates", type=int, default=1_000_000, metavar="N", help="for the test of memory")
    add("--seconds", type=float, default=6, help="for the first table (default: 6)")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    network, detector = Network(args.detector, ONE_THREAD), Detector(args.detector, threads=1)
    images = [network.recipe.prepare(s.source) for s in islice(open_data(args.images).samples, 200)]
    monitor, frames = Monitor(detector), cycle(images)
    calls = {
        "detect": lambda: detector.detect(next(frames)),
        "update, each frame a new scene": lambda: monitor.update(next(frames)),
    }
    times = interleave(calls, args.seconds)
    rows = {name: {"median ms": 1000 * float(np.median(own))} for name, own in times.items()}
    yield Table(f"One thread; {processor()}", rows, digits=3)

    path = folder / "video.mp4"
    _write_video(path, images, args.frames)
    yield Table(f"{args.frames} frames of 1080p H.264", _scoring(path, network, args.frames), 2)

    judged, sizes = cycle([detector.inspect(image) for image in images]), {}
    tracemalloc.start()
    for name, count in (("1% of the updates", 1), ("all of them", 99)):
        deque(map(monitor.add, islice(judged, count * args.updates // 100)), maxlen=0)
        sizes[f"after {name}"] = {"bytes held": tracemalloc.get_traced_memory()[0]}
    tracemalloc.stop()
    yield Table(f"A Monitor's memory over {args.updates} frames, already judged", sizes)


def _write_video(path: Path, images: list[Array], frames: int) -> None:
    with needs_extra("video"):
        import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = _WIDTH, _HEIGHT
        for number in range(frames):
            which, step = divmod(number, _FRAMES_AN_OBJECT)
            if step == 0:
                picture = Image.fromarray(np.squeeze(images[which % len(images)])).convert("RGB")
                large = np.asarray(picture.resize((_WIDTH, _HEIGHT)))
            moved = np.roll(large, 3 * step, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(moved, "rgb24")))
        container.mux(stream.encode())


def _scoring(path: Path, network: Network, frames: int) -> dict[str, dict[str, float]]:
    """Each floor shares its steps perfectly between the cores."""

    def sources() -> Iterator[object]:
        return (sample.source for sample in open_data(path, every_frame=True).samples)

    def cost(results: Iterator[object]) -> float:
        return 1000 * seconds(partial(deque, results, maxlen=0)) / frames

    decoding = cost(as_picture(source, None) for source in sources())
    preparing = cost(map(network.recipe.prepare, sources()))
    pixels = network.recipe.prepare(next(sources()))
    inference = cost(network.run([pixels]) for _ in range(frames))
    scan = cost(Detector(network.path, threads=1).scan(path, cores()))
    floors = {
        "decoding and inference": (decoding + inference) / cores(),
        "those and the resize": (preparing + inference) / cores(),
        "scan": scan,
    }
    return {
        name: {"ms a frame": time, "share that scan reaches": time / scan}
        for name, time in floors.items()
    }
