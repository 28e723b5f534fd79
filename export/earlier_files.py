"""Write a network, without leaving an earlier model's detector under the name that ships."""

import hashlib
from contextlib import suppress
from itertools import count
from pathlib import Path

from runtime.calibration import Calibration
from runtime.errors import InputError
from runtime.formats.calibration_file import read_calibration
from runtime.system.files import ood_file, write_files
from runtime.system.termination import cleaning_up_when_terminated


@cleaning_up_when_terminated()
def write_network(path: Path, content: bytes) -> str | None:
    """Write `content`, and return a note on what became of the earlier network's files, if any.

    They move into a folder together, under their own names, so that they still work there.
    """
    earlier = [ood_file(path, kind) for kind in ("onnx", "npz", "html")]
    earlier = [file for file in earlier if file.exists()]
    if not earlier or _is_calibrated(path, content):
        write_files({path: content})
        return None
    if path.exists():
        earlier.append(path)
    names = (path.with_name(f"{path.stem}.replaced-{number}") for number in count(1))
    folder = next(name for name in names if not name.exists())
    folder.mkdir()
    try:
        for file in earlier:
            file.rename(folder / file.name)
        write_files({path: content})
    except BaseException:
        for file in list(folder.iterdir()):
            file.replace(path.with_name(file.name))
        folder.rmdir()
        raise
    return (
        f"Moved the earlier model's {', '.join(file.name for file in earlier)} to {folder}. "
        "Calibrate the new network before you ship it."
    )


def _is_calibrated(path: Path, content: bytes) -> bool:
    """Whether the calibration beside `path` was fitted on this very network."""
    with suppress(InputError):
        stored = read_calibration(ood_file(path, "npz"), "")
        if isinstance(stored, Calibration):
            return stored.network_hash == hashlib.sha256(content).hexdigest()
    return False
