"""Load a torch.save file without running code from it.

torch's weights-only loader does the reading. It is given the layer classes of torch, torchvision,
timm and Ultralytics, and an inert stand-in for every other name in the file, so that a Namespace or
a config object beside the weights does not stop an export.
"""

import enum
import functools
import importlib
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from export.sources import ultralytics
from runtime.errors import InputError, brief
from runtime.system.files import MAX_CHECKPOINT_BYTES

_LAYER_PACKAGES = (
    "torch.nn.modules.",
    "torch.nn.parallel.data_parallel",
    "torchvision.models.",
    "torchvision.ops.",
    "timm.models.",
    "timm.layers.",
)
# What torch's loader already knows, and needs unchanged.
_BUILT_IN = {"collections.OrderedDict", "collections.Counter", "_codecs.encode"}
_PYTHON_TYPES = {"set", "bytearray", "complex"}
# The format before PyTorch 1.6 starts with this number, pickled.
_LEGACY_MARK = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")


class StandIn:
    """Takes the place of a class or function, and builds an empty dict instead."""

    original = ""

    def __new__(cls, *args: object) -> Any:
        built: OrderedDict[str, Any] = OrderedDict()
        vars(built)["stands_for"] = cls.original
        return built


class Discarded:
    """For NumPy objects, whose pickled state is a tuple that a dict cannot take."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def stands_for(value: object) -> str | None:
    """The name of what the file held here, if it was replaced."""
    if isinstance(value, type) and issubclass(value, StandIn):
        return value.original
    return vars(value).get("stands_for") if isinstance(value, OrderedDict) else None


def unpickle(path: Path, trust: bool) -> Any:
    """Return what the file holds. Without `trust`, none of the file's code runs."""
    try:
        is_legacy = _is_legacy(path)
        if is_legacy and not trust:
            raise InputError(
                "it has the format of PyTorch before version 1.6, which torch cannot load "
                "without letting it run code. Add --trust if you know who made it."
            )
        names = set() if is_legacy else set(_foreign_names(path))
        # Given a path, torch.load would choose a reader by the suffix.
        with path.open("rb") as file:
            if trust:
                for name in _ultralytics_modules(names):
                    ultralytics.import_layers(name)
                return torch.load(file, map_location="cpu", weights_only=False)
            allowed: list[Any] = [(_replacement(name), name) for name in names]
            # If weights_only were left out, an environment variable could switch it off.
            with torch.serialization.safe_globals(allowed):
                return torch.load(file, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:
        if "Weights only load failed" in str(error) or "TorchScript archive" in str(error):
            raise InputError(
                "it is damaged, or holds objects that cannot be loaded without running its code. "
                "Save model.state_dict() alone, or add --trust if you know who made it."
            ) from error
        if isinstance(error, ModuleNotFoundError | AttributeError) and trust:
            raise InputError(
                f"it needs code that is not here ({brief(error)}). "
                "Run the export from the folder that defines the model."
            ) from error
        raise InputError(f"it is truncated or damaged ({brief(error)}). Copy it again.") from error


def _is_legacy(path: Path) -> bool:
    """Whether torch.save wrote a bare pickle, and not an archive. Any other pickle is refused."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"PK"):
        return False
    if _LEGACY_MARK not in start:
        raise InputError("it is a pickle, but not one that torch.save wrote.")
    return True


def _foreign_names(path: Path) -> Iterator[str]:
    """The classes and functions that an archive names, and torch's loader does not know."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            raise InputError(f"it unpacks to more than {MAX_CHECKPOINT_BYTES >> 30} GiB.")
        record = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not record:
            raise InputError("it is an archive, but not one that torch.save wrote.")
        pickled = archive.read(record[0])
    for opcode, argument, _position in pickletools.genops(pickled):
        if opcode.name == "GLOBAL":
            module, name = str(argument).replace("__builtin__", "builtins").split(" ")
            native = module in ("torch", "torch._utils", "torch._tensor", "torch.storage")
            native |= module == "torch.nn.parameter" or f"{module}.{name}" in _BUILT_IN
            if not native and not (module == "builtins" and name in _PYTHON_TYPES):
                yield f"{module}.{'int' if name == 'long' else name}"


def _ultralytics_modules(names: set[str]) -> set[str]:
    """Left to pickle, their import would go online."""
    return {name.rpartition(".")[0] for name in names if name.startswith(ultralytics.LAYER_PACKAGE)}


def _replacement(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if name == "functools.partial":
        return functools.partial
    if module.startswith(_LAYER_PACKAGES) or module in ("torch.nn.functional", "torch._C._nn"):
        with suppress(ImportError, AttributeError):
            found = getattr(importlib.import_module(module), attribute)
            if isinstance(found, type):
                if issubclass(found, nn.Module | enum.Enum) or attribute == "FeatureInfo":
                    return found
            elif attribute in ("relu", "gelu", "silu", "sigmoid", "hardswish", "hardsigmoid"):
                return found
    if module.startswith(ultralytics.LAYER_PACKAGE):
        found = getattr(ultralytics.import_layers(module), attribute, None)
        if isinstance(found, type) and issubclass(found, nn.Module):
            return found
    if module.startswith("numpy"):
        return Discarded
    return type("StandIn", (StandIn,), {"original": name})
