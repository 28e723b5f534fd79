"""Find the images in a folder and its subfolders."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from runtime.errors import InputError
from runtime.inputs.decoding import identify

# Such a file is listed even if it cannot be read, so that it is reported and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jxl"}
    | {".jxr", ".heic", ".heif", ".avif", ".tga", ".pcx", ".qoi", ".psd", ".sgi", ".dds", ".exr"}
    | {".hdr", ".fits", ".svg", ".eps", ".dcm", ".dicom", ".dng", ".raw", ".cr2", ".cr3", ".nef"}
    | {".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"}
)
# Under another suffix, a file counts if it starts with one of these formats' signatures.
_SIGNED_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_DICOM_SIGNATURE = slice(128, 132)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "__pycache__", "$RECYCLE.BIN")


@dataclass(frozen=True)
class ImageFile:
    """A file that is, or is meant to be, an image."""

    path: str
    pages: int
    # The folders between the root and the file.
    folders: tuple[str, ...]


def list_images(root: Path, without: Collection[Path] = ()) -> list[ImageFile]:
    """List the images under `root` in sorted order, but for the files and folders `without`."""
    found = list(_walk(root, (), {root.resolve()}, {path.resolve() for path in without}))
    if not found:
        raise InputError(
            f"{root} holds no images. Expected JPEG, PNG, WebP, BMP or TIFF files. "
            "A video is given by its own path."
        )
    return found


def _walk(
    folder: Path, trail: tuple[str, ...], above: set[Path], without: set[Path]
) -> Iterator[ImageFile]:
    with os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    subfolders = []
    for name, is_folder in entries:
        path = folder / name
        if name.startswith(".") or (without and path.resolve() in without):
            continue
        if not is_folder:
            kind, pages = identify(str(path))
            if kind in _SIGNED_FORMATS or _is_meant_as_image(path):
                yield ImageFile(str(path), pages, trail)
        # A link to a folder above itself would never end.
        elif name not in _SYSTEM_FOLDERS and path.resolve() not in above:
            subfolders.append(path)
    for path in subfolders:
        yield from _walk(path, (*trail, path.name), above | {path.resolve()}, without)


def _is_meant_as_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    # Without a suffix, a README or a LICENSE is text, and anything else is likely a frame.
    # DICOM files are often named by a dotted number.
    return start[_DICOM_SIGNATURE] == b"DICM" or (not path.suffix and b"\0" in start)
