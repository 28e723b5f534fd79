"""What a network remembers of its export, so that calibration can check it and say how to mend it.

The record is in NAME.onnx alone. The standalone file, which is the one to ship, has none.
"""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from export.options import Options
from runtime.formats.onnx_metadata import read_metadata

_KEY = "ood.export"
# These name files, which are recorded as seen from the network's folder.
_PATHS = ("model", "classes", "data")
# Stands for a value that is no text or number, such as a module or an array.
_OBJECT = "..."


@dataclass(frozen=True)
class Record:
    """The arguments of an export, and what it had to assume.

    arguments: `model`, and each option that was given or found. A file is {"path": ...}.
    assumed: the names of the settings that nothing stated and no data showed.
    guesses: for "arch" and "head", the values of --arch that the weights fit, from the one taken.
    """

    arguments: dict[str, Any] = field(default_factory=lambda: {"model": _OBJECT})
    assumed: list[str] = field(default_factory=list)
    guesses: dict[str, list[str]] = field(default_factory=dict)

    def to_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(asdict(self))}

    def command(self, network: Path, changes: Mapping[str, Any]) -> str:
        """Return the whole command that exports `network` again with these options changed.

        Where an argument was a Python object, it is a call instead. A change to None is dropped.
        """
        arguments = {name: _located(value, network) for name, value in self.arguments.items()}
        arguments |= changes
        given = {k: v for k, v in arguments.items() if v is not None and v is not False}
        model = given.pop("model")
        if _OBJECT in (model, *given.values()):
            options = "".join(f", {name}={_as_python(value)}" for name, value in given.items())
            source = "model" if model == _OBJECT else repr(model)
            return f"export({source}, {str(network)!r}{options})"
        return (
            f"{shlex.join(['python', '-m', 'export', model, '-o', str(network)])} {as_flags(given)}"
        )


def as_flags(options: Mapping[str, Any]) -> str:
    """Return these options as they are typed. One that is None or False is left out."""
    words = []
    for name, value in options.items():
        if value is not None and value is not False:
            words += [f"--{name.replace('_', '-')}", *_as_words(name, value)]
    return shlex.join(words)


def arguments_of(model: Any, options: Options, network: Path) -> dict[str, Any]:
    """Return the arguments of an export as a record holds them."""
    given = {"model": model}
    for own in fields(options):
        value = getattr(options, own.name)
        if value is not own.default and not (np.isscalar(value) and value == own.default):
            given[own.name] = value
    return {name: _recorded(name, value, network) for name, value in given.items()}


def read_record(content: bytes) -> Record:
    """Return a network's record. One of format version 1 has none, and assumed nothing."""
    text = read_metadata(content).get(_KEY)
    return Record(**json.loads(text)) if text else Record()


def _recorded(name: str, value: Any, network: Path) -> Any:
    if name not in _PATHS:
        return np.asarray(value).tolist()
    if not isinstance(value, str | os.PathLike):
        return _OBJECT
    if not Path(value).exists():  # the name of a model
        return os.fspath(value)
    with suppress(ValueError):  # on another drive
        return {"path": os.path.relpath(value, network.parent.resolve())}
    return Path(value).name


def _located(value: Any, network: Path) -> Any:
    if not isinstance(value, dict):
        return value
    whole = os.path.normpath(network.parent.resolve() / value["path"])
    return os.path.relpath(whole) if Path(whole).is_relative_to(Path.cwd()) else whole


def _as_words(name: str, value: Any) -> list[str]:
    if value is True:
        return []
    if name == "size" and not isinstance(value, int | str):
        return ["x".join(map(str, dict.fromkeys(value)))]
    return [f"{x:.7g}" if isinstance(x, float) else str(x) for x in np.ravel(value).tolist()]


def _as_python(value: Any) -> str:
    return _OBJECT if value == _OBJECT else repr(value)
