"""NAME.ood.npz: a JSON tree of dataclasses, whose arrays are the archive's other entries."""

import io
import json
import zipfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from runtime.arrays import Array
from runtime.calibration import Calibration, Frames, SiteThreshold, identify_fit
from runtime.engine.network import Network
from runtime.errors import InputError, refusing
from runtime.scorers import PARTS
from runtime.system.files import (
    FORMAT_VERSION,
    MAX_MODEL_BYTES,
    check_readable,
    check_version,
    companion,
)
from runtime.thresholds.threshold import Threshold

_TYPES = {cls.__name__: cls for cls in (Calibration, Frames, SiteThreshold, Threshold, *PARTS)}


def dump_calibration(calibration: Calibration | SiteThreshold) -> bytes:
    arrays: dict[str, Any] = {}
    header = {"format_version": FORMAT_VERSION, **_encode(calibration, "", arrays)}
    file = io.BytesIO()
    np.savez(file, header=np.array(json.dumps(header)), **arrays)
    return file.getvalue()


def load_calibration(path: Path, fitted_on: Network) -> Calibration:
    """Read a network's calibration. A file with a threshold alone takes NAME.ood.npz's scorer."""
    again = f"Run `python -m calibrate {fitted_on.path} IMAGES/`."
    calibration = read_calibration(path, again)
    if isinstance(calibration, SiteThreshold):
        site, own = calibration, companion(fitted_on.path, "npz")
        calibration = read_calibration(own, again)
        if isinstance(calibration, SiteThreshold) or calibration.fit_id != site.fit_id:
            raise InputError(
                f"{path} holds a threshold for another scorer than {own}'s. "
                "Use it with the standalone file that it was reset from, or reset it again."
            )
        calibration = replace(
            calibration, threshold=site.threshold, false_alarm_rate=site.false_alarm_rate
        )
    if calibration.network_hash != fitted_on.hash:
        raise InputError(f"{path} was fitted on another network than {fitted_on.path}. {again}")
    return calibration


def read_calibration(path: Path, remedy: str) -> Calibration | SiteThreshold:
    """Read a file of any released version. `remedy` says what to do if it is missing or damaged."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {remedy}")
    check_readable(path)
    with refusing(f"{path} is damaged or is not a calibration", remedy):
        with zipfile.ZipFile(path) as archive:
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
        version = header.pop("format_version")
        check_version(path, version)
        if version == 1:
            fitted = [arrays[key] for key in sorted(arrays) if key.startswith("scorer.")]
            header["fit_id"] = identify_fit(header["network_hash"], header["scorer_name"], fitted)
            header["frames"] = None
        calibration = _decode(header, arrays)
        if not isinstance(calibration, Calibration | SiteThreshold):
            raise TypeError(f"it holds a {type(calibration).__name__}")
        return calibration


def check_replaceable(path: Path, with_scorer: bool) -> None:
    """Refuse to save a calibration where that would destroy or outdate another file."""
    if path.exists():
        try:
            read_calibration(path, "")
        except InputError:
            raise InputError(
                f"{path} exists and is not a calibration, so it is not overwritten. "
                "Name a new file, such as site.npz."
            ) from None
    standalone = path.with_suffix(".onnx")
    if path.name.endswith(".ood.npz") and (standalone.exists() or not with_scorer):
        raise InputError(
            f"{path} is the calibration that {standalone} is compiled from, and the two must "
            "agree. Name a new file, such as site.npz."
        )


def _encode(value: Any, key: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    if isinstance(value, tuple):
        return [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
    if type(value).__name__ in _TYPES:
        parts = {f.name: getattr(value, f.name) for f in fields(value)}
        encoded = {k: _encode(v, f"{key}.{k}".lstrip("."), arrays) for k, v in parts.items()}
        return {"type": type(value).__name__, **encoded}
    return value


def _decode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    return _TYPES[value.pop("type")](**{k: _decode(v, arrays) for k, v in value.items()})
