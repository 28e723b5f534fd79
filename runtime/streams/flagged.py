"""Keep flagged images in a folder, one a scene, for a person to sort."""

import hashlib
import io
import os
import re
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from runtime.errors import InputError
from runtime.inputs.decoding import FileContent
from runtime.inputs.pixels import swap_channels, to_picture, to_pixels
from runtime.inputs.recipes import as_picture
from runtime.streams.recent_scenes import RecentScenes
from runtime.system.files import StrPath, write_files
from runtime.verdict import Inspection

USUAL_CAP = 200
# No more scenes than this are compared with, however large the cap is.
_MOST_SCENES = 1000
_LONGEST_PART, _DIGITS = 60, 10
_SAVED_NAME = re.compile(rf"-([0-9a-f]{{{_DIGITS}}})\.\w+$")


class FlaggedFolder:
    """A folder of flagged images that holds up to `cap` of them. No file in it is ever replaced.

    Images that were moved into its subfolders, or deleted, make room for others.

    saved: how many images this object has written.
    left_out: how many further scenes it has met while the folder was full.
    """

    def __init__(self, folder: StrPath, cap: int, bit_depth: int | None) -> None:
        if cap < 1:
            raise InputError(f"--most-saved must be at least 1, not {cap}.")
        self.folder, self.cap, self._bit_depth = Path(folder), cap, bit_depth
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{folder} is a file. Give --save-flagged a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"The folder {folder} is read-only, so nothing can be saved in it.")
        self.saved = self.left_out = 0
        self._scenes, self._lock = RecentScenes(_MOST_SCENES), threading.Lock()
        self._scenes_left_out = RecentScenes(_MOST_SCENES)
        # An image that an earlier run saved does not come back, even after it has been sorted.
        matches = (_SAVED_NAME.search(path.name) for path in self.folder.rglob("*"))
        self._earlier = {match[1] for match in matches if match}

    def offer(self, seen: Inspection, source: object, name: str, bgr: bool) -> None:
        """Save the image if it is flagged, its scene is new and there is room."""
        if not seen.verdict.is_ood:
            return
        scene = seen.outputs["signature"], seen.outputs["cells"]
        with self._lock:
            if self._scenes.holds(*scene):
                return
            digest = hashlib.sha256(seen.pixels.tobytes()).hexdigest()[:_DIGITS]
            if digest not in self._earlier and self._is_full():
                self.left_out += self._scenes_left_out.add(*scene)
                return
            self._scenes.add(*scene)
            if digest in self._earlier:
                return
            content, suffix = self._encoded(source, bgr)
            parts = (seen.verdict.reason, _stem(name), digest)
            path = self.folder / ("-".join(filter(None, map(_plain, parts))) + suffix)
            if not path.exists():
                write_files({path: content})
                self.saved += 1

    def _is_full(self) -> bool:
        self.folder.mkdir(parents=True, exist_ok=True)
        return (
            sum(bool(_SAVED_NAME.search(path.name)) for path in self.folder.iterdir()) >= self.cap
        )

    def _encoded(self, source: object, bgr: bool) -> tuple[bytes, str]:
        """A file is copied, and all else is saved without loss, so it scores the same again."""
        if isinstance(source, str | os.PathLike):
            source = Path(source).read_bytes()
        elif isinstance(source, FileContent):
            source = source.content
        if isinstance(source, bytes | bytearray | memoryview):
            with Image.open(io.BytesIO(source)) as image:
                kind = (image.format or "").lower()
            return bytes(source), ".jpg" if kind in ("jpeg", "mpo") else f".{kind}"
        if isinstance(source, np.ndarray) and bgr and source.ndim == 3:
            source = swap_channels(source)
        # Pixels alone, since a picture's EXIF would turn it again.
        picture, file = to_picture(to_pixels(as_picture(source, self._bit_depth))), io.BytesIO()
        picture.save(file, "PNG", compress_level=1)  # the least, since the next frame is waiting
        return file.getvalue(), ".png"


def name_of(source: object) -> str:
    """Return an input's path, or nothing if it has none."""
    if isinstance(source, FileContent):
        return source.name
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


def _stem(name: str) -> str:
    """A file's name without its folder and suffix, but with the number of its page or frame."""
    return re.sub(r"\.\w+(?=(\[\d+\])?$)", "", Path(name).name)


def _plain(text: str) -> str:
    """Text that is safe in a file's name on any system."""
    return re.sub(r"[\W_]+", "_", text).strip("_").encode()[:_LONGEST_PART].decode(errors="ignore")
