"""NAME.ood.npz: a JSON tree of dataclasses, whose arrays are the archive's other entries."""

import io
import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from runtime.arrays import Array
from runtime.calibration import Calibration
from runtime.errors import InputError, refusing
from runtime.files import FORMAT_VERSION, MAX_MODEL_BYTES, check_readable, check_version
from runtime.network import Network
from runtime.scorers import PARTS
from runtime.threshold import Threshold

_TYPES = {cls.__name__: cls for cls in (Calibration, Threshold, *PARTS)}


def dump_calibration(calibration: Calibration) -> bytes:
    arrays: dict[str, Any] = {}
    header = {"format_version": FORMAT_VERSION, **_encode(calibration, "", arrays)}
    file = io.BytesIO()
    np.savez(file, header=np.array(json.dumps(header)), **arrays)
    return file.getvalue()


def load_calibration(path: Path, fitted_on: Network) -> Calibration:
    again = f"Run `python -m calibrate {fitted_on.path} IMAGES/`."
    if not path.exists():
        raise InputError(f"{path} does not exist. {again}")
    check_readable(path)
    with refusing(f"{path} is damaged or is not a calibration", again):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
                raise ValueError("it unpacks to more than 2 GiB")
            # Reading each entry to its end is what makes zipfile verify its checksum.
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        if "header" not in arrays:
            raise InputError(f"{path} is not a calibration. `python -m calibrate` writes one.")
        header = json.loads(arrays["header"].item())
        check_version(path, header.pop("format_version"))
        calibration = _decode(header, arrays)
        if not isinstance(calibration, Calibration):
            raise TypeError(f"it holds a {type(calibration).__name__}")
        if calibration.network_hash != fitted_on.hash:
            raise InputError(f"{path} was fitted on another network than {fitted_on.path}. {again}")
        return calibration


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
