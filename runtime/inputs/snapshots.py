"""Keep each frame of a stream as it was, although the stream puts the next in the same place."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from runtime.errors import InputError
from runtime.inputs.decoding import FileContent, decode_now

# No camera rewrites a larger file from frame to frame, and holding many would fill the memory.
_LARGEST_SNAPSHOT = 2**26


def snapshot(source: object) -> object:
    """Return an input as it is now, since a stream may put its next frame in the same place."""
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Image.Image):
        return decode_now(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_file() and os.access(path, os.R_OK) and path.stat().st_size < _LARGEST_SNAPSHOT:
            return FileContent(os.fspath(source), path.read_bytes())
    return source


def snapshots(sources: Iterable[object]) -> Iterable[object]:
    """Return inputs that stay as they are while a stream moves on and other threads read them."""
    refuse_lost_frames(sources)
    # Two threads must not load one PIL image at the same time.
    if not isinstance(sources, list | tuple) or _repeated_images(sources):
        return map(snapshot, sources)
    return sources


def _repeated_images(sources: Sequence[object]) -> list[Image.Image]:
    images = [source for source in sources if isinstance(source, Image.Image)]
    times = Counter(map(id, images))
    return [image for image in images if times[id(image)] > 1]


def refuse_lost_frames(sources: object) -> None:
    """Refuse a list that was made of an animation's frames, which are all one object."""
    if not isinstance(sources, list | tuple):
        return
    if any(getattr(image, "is_animated", False) for image in _repeated_images(sources)):
        raise InputError(
            "The list holds one animated PIL image several times, and so only its last frame. "
            "Pass ImageSequence.Iterator(image) itself, without making a list of it."
        )
