"""NAME.ood.npz: a JSON tree of fitted objects, whose arrays are the archive's other entries."""

import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from runtime.calibration import Calibration, SiteThreshold
from runtime.errors import InputError, refusing
from runtime.formats.migrations import FORMAT_VERSION, upgrade_calibration
from runtime.formats.stored import decode, encode
from runtime.system.files import MAX_MODEL_BYTES, check_readable, ood_file


def dump_calibration(calibration: Calibration | SiteThreshold) -> bytes:
    """Return the content of a calibration file."""
    tree, arrays = encode(calibration)
    header = json.dumps({"format_version": FORMAT_VERSION, **tree})
    entries: dict[str, Any] = {"header": np.array(header), **arrays}
    file = io.BytesIO()
    np.savez(file, **entries)
    return file.getvalue()


def load_calibration(path: Path, network: Path, network_hash: str) -> Calibration:
    """Read a network's calibration. A file with a threshold alone takes NAME.ood.npz's scorer."""
    again = f"Run `python -m calibrate {network} IMAGES/`."
    calibration = read_calibration(path, again)
    if isinstance(calibration, SiteThreshold):
        site, own = calibration, ood_file(network, "npz")
        calibration = read_calibration(own, again)
        if isinstance(calibration, SiteThreshold) or calibration.fit_id != site.fit_id:
            raise InputError(
                f"{path} holds a threshold that is not known to fit {own}'s scorer. "
                "Use it with the standalone file that it was reset from, or reset it again."
            )
        calibration = replace(
            calibration, threshold=site.threshold, false_alarm_rate=site.false_alarm_rate
        )
    if calibration.network_hash != network_hash:
        raise InputError(f"{path} was fitted on another network than {network}. {again}")
    return calibration


def read_calibration(path: Path, remedy: str) -> Calibration | SiteThreshold:
    """Read a file of any released version. `remedy` says what to do if it is missing or damaged."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {remedy}")
    check_readable(path)
    return parse_calibration(path, path, remedy)


def parse_calibration(
    file: Path | BinaryIO, path: Path, remedy: str
) -> Calibration | SiteThreshold:
    """Read a calibration file's content. `path` is what messages call it."""
    with refusing(f"{path} is damaged or is not a calibration", remedy):
        with zipfile.ZipFile(file) as archive:
            if "header.npy" not in archive.namelist():
                raise InputError(f"{path} is not a calibration. `python -m calibrate` writes one.")
            if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
                raise ValueError("it unpacks to more than 2 GiB")
            # Reading each entry to its end is what makes zipfile verify its checksum.
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        header = json.loads(arrays["header"].item())
        calibration = decode(upgrade_calibration(header, arrays, path), arrays)
        if not isinstance(calibration, Calibration | SiteThreshold):
            raise TypeError(f"it holds a {type(calibration).__name__}")
        return calibration


def check_replaceable(path: Path, new: Calibration | SiteThreshold) -> None:
    """Refuse to save `new` where that would destroy or outdate another file."""
    rename = "Name a new file, such as site.npz."
    has_scorer, standalone = isinstance(new, Calibration), path.with_suffix(".onnx")
    if path.name.endswith(".ood.npz") and (standalone.exists() or not has_scorer):
        raise InputError(
            f"{path} is the calibration that {standalone} is compiled from, and the two must "
            f"agree. {rename}"
        )
    if not path.exists():
        return
    try:
        old = read_calibration(path, rename)
    except InputError:
        raise InputError(f"{path} is not a calibration, so it is not replaced. {rename}") from None
    same_network = (
        isinstance(new, Calibration) and getattr(old, "network_hash", "") == new.network_hash
    )
    if isinstance(old, Calibration) and not same_network:
        raise InputError(f"{path} holds a scorer that would be lost. {rename}")
