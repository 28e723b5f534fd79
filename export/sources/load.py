"""Tell the kinds of source apart by their content, since their suffixes mean little."""

import os
import re
import shlex
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from export.options import Options
from export.sources.onnx_file import load_onnx
from export.sources.source import Source
from runtime.errors import InputError, refusing
from runtime.system.files import MAX_CHECKPOINT_BYTES, check_readable

if TYPE_CHECKING:
    from export.sources.torch_module import Loaded

MODEL_SUFFIXES = (
    *(".pt", ".pth", ".th", ".tar", ".ckpt", ".bin", ".safetensors"),
    *(".pt2", ".torchscript", ".onnx"),
)
_MAX_SAFETENSORS_HEADER = 100_000_000  # bytes; the format's own limit
_PROGRAMS = {"torchscript": "a TorchScript program", "pt2": "a torch.export (.pt2) program"}
# Unlike a checkpoint, these hold one architecture with one set of weights.
_WHOLE_MODELS = _PROGRAMS | {
    "module": "a live module",
    "timm": "a timm model name",
    "onnx": "an ONNX model",
    "huggingface": "a Hugging Face model",
}
_FOLDERS = {"config.json": "huggingface", "saved_model.pb": "TensorFlow"}
_CONVERSIONS = {
    "Keras": "in Keras 3, keras.saving.load_model(FILE).export('model.onnx', format='onnx'); "
    "with Keras 2, python -m tf2onnx.convert --keras {path} --output model.onnx",
    "TFLite": "python -m tf2onnx.convert --tflite {path} --output model.onnx",
    "TensorFlow": "python -m tf2onnx.convert --saved-model {path} --output model.onnx",
}


def load_source(model: Any, options: Options) -> Source:
    """`model` is a file, a folder, the name of a model or a module."""
    kind = source_kind(os.fspath(model)) if isinstance(model, str | os.PathLike) else "module"
    if kind in _CONVERSIONS:
        raise InputError(
            f"it is a {kind} model. Convert it to ONNX, and give that file: "
            + _CONVERSIONS[kind].format(path=shlex.quote(os.fspath(model)))
        )
    if kind in _PROGRAMS and not options.trust:
        raise InputError(
            f"it is {_PROGRAMS[kind]}, which can run any code when it is loaded. "
            "Add --trust if you know who made it, or give the model's state dict."
        )
    if kind == "onnx":
        source = load_onnx(Path(model))  # first, since any unknown file is taken for ONNX
        _refuse_checkpoint_options(kind, options)
        return source
    _refuse_checkpoint_options(kind, options)

    from export.sources import torch_module, torch_program

    if kind == "pt2":
        return torch_program.load_program(Path(model))
    return torch_module.from_module(load_module(model, kind, options), options)


def load_module(model: Any, kind: str, options: Options) -> Loaded:
    """Return the PyTorch module of a source of this `kind`."""
    from torch import nn

    from export.sources import torch_file
    from export.sources.torch_module import Loaded

    if kind == "module":
        if not isinstance(model, nn.Module):
            raise InputError("expected a file, the name of a model or an nn.Module.")
        return Loaded(model)
    if kind == "timm":
        return torch_file.load_timm(os.fspath(model))
    if kind == "huggingface":
        return torch_file.load_hugging_face(os.fspath(model), options)
    if kind == "torchscript":
        return torch_file.load_torchscript(Path(model))
    return torch_file.load_checkpoint(Path(model), options, safetensors=kind == "safetensors")


def _refuse_checkpoint_options(kind: str, options: Options) -> None:
    if kind in _WHOLE_MODELS:
        reason = f"it is {_WHOLE_MODELS[kind]}, which brings its own architecture and weights"
        options.refuse(["arch", "weights"], reason)


def check_source(name: str) -> None:
    """Refuse what is neither a readable file, a model's folder nor a model's name."""
    if not _kind_without_reading(name):
        check_readable(Path(name), MAX_CHECKPOINT_BYTES)


def source_kind(name: str) -> str:
    """Return "checkpoint", "safetensors", or a key of the tables above."""
    if kind := _kind_without_reading(name):
        return kind
    path = Path(name)
    with path.open("rb") as file:
        start = file.read(9)
    # First, because a safetensors file starts with a length, whose bytes may spell anything.
    if start[8:] == b"{" and int.from_bytes(start[:8], "little") <= _MAX_SAFETENSORS_HEADER:
        return "safetensors"
    if start.startswith(b"\x89HDF"):
        return "Keras"
    if start[4:8] == b"TFL3":
        return "TFLite"
    if start.startswith(b"PK"):
        with refusing("it is truncated or damaged", "Copy it again."), zipfile.ZipFile(path) as z:
            names = {name.rpartition("/")[2] for name in z.namelist()}
        if names & {"archive_format", "serialized_exported_program.json"}:
            return "pt2"
        if "model.weights.h5" in names:
            return "Keras"
        return "torchscript" if "constants.pkl" in names else "checkpoint"
    return "checkpoint" if start.startswith(b"\x80") else "onnx"


def _kind_without_reading(name: str) -> str | None:
    """The kind of a folder, or of a model's name."""
    path = Path(name)
    if path.exists():
        return next((kind for file, kind in _FOLDERS.items() if (path / file).is_file()), None)
    # A mistyped path must not be sent to the hub, so what looks like a file is no name.
    if path.suffix.lower() in (*MODEL_SUFFIXES, ".h5", ".keras", ".tflite"):
        return None
    import timm

    if timm.is_model(name.removeprefix("timm/")):
        return "timm"
    on_the_hub = re.fullmatch(r"\w[\w-]*/\w[\w.-]*", name) and not path.parent.exists()
    return "huggingface" if on_the_hub else None
