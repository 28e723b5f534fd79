"""Name sets of outliers for reasons and reports, without giving the machine's paths away."""

import os
from collections.abc import Sequence
from pathlib import Path

from runtime.inputs.data import Data
from runtime.inputs.video import is_url

# A folder with such a name is known by the one above it too.
_SAYS_NOTHING = {"images", "image", "imgs", "img", "frames", "photos", "data", "test", "val"}


def short_names(sets: Sequence[Data]) -> list[str]:
    """Return the shortest ending of each path that tells it from the others.

    A set that is no path, or is given twice, gets its number.
    """
    trails = [_trail(item) for item in sets]
    names = []
    for number, trail in enumerate(trails, 1):
        length = 2 if trail and trail[-1].lower() in _SAYS_NOTHING else 1
        while any(other != trail and other[-length:] == trail[-length:] for other in trails):
            length += 1
        name = "/".join(trail[-length:]) or "set"
        names.append(f"{name} {number}" if trails.count(trail) > 1 or not trail else name)
    return names


def _trail(item: Data) -> tuple[str, ...]:
    if not isinstance(item, str | os.PathLike) or is_url(item):
        return ()
    # A name that is not valid text could not be stored in an ONNX file.
    whole = os.path.normpath(Path(item).absolute()).encode(errors="replace").decode()
    return Path(whole).parts[1:]
