"""The digests that tie files to their content and to each other.

A standalone file ends in a checksum. It is an ordinary ONNX metadata entry, `ood.sha256`, which
holds the SHA-256 of every byte before it. Protobuf lets an entry be appended, so the file can be
checked before anything parses it.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from runtime.arrays import Array
from runtime.errors import InputError

# Field 14 of the model, 78 bytes long: the key in field 1, then 64 hex digits in field 2.
_ENTRY_START = b"\x72\x4e" + b"\x0a\x0aood.sha256" + b"\x12\x40"
_ENTRY_BYTES = len(_ENTRY_START) + 64


def with_checksum(model: bytes) -> bytes:
    """Return the serialised model with its checksum appended."""
    return model + _entry(model)


def has_checksum(model: bytes) -> bool:
    """Return whether the model ends in a checksum, be it right or wrong."""
    return model[-_ENTRY_BYTES:].startswith(_ENTRY_START)


def verify_checksum(model: bytes, path: Path) -> None:
    """Refuse a model that does not end in the right checksum."""
    if model[-_ENTRY_BYTES:] != _entry(memoryview(model)[:-_ENTRY_BYTES]):
        raise InputError(
            f"{path} is damaged or was edited: it does not match its checksum. Copy it again."
        )


def identify_fit(network_hash: str, scorer_name: str, arrays: Iterable[Array]) -> str:
    """Return a calibration's `fit_id`, from arrays that differ from one fit to the next."""
    digest = hashlib.sha256(f"{network_hash} {scorer_name}".encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def _entry(content: bytes | memoryview) -> bytes:
    return _ENTRY_START + hashlib.sha256(content).hexdigest().encode()
