"""Tell the kinds of source apart by their content, since their suffixes mean little."""

import os
import zipfile
from pathlib import Path
from typing import Any

from export.options import Options
from export.sources.onnx_file import load_onnx
from export.sources.source import Source
from runtime.errors import InputError, refusing

MODEL_SUFFIXES = (".pt", ".pth", ".th", ".tar", ".ckpt", ".bin", ".safetensors", ".pt2", ".onnx")
_MAX_SAFETENSORS_HEADER = 100_000_000  # bytes; the format's own limit
_PROGRAMS = {"torchscript": "a TorchScript program", "pt2": "a torch.export (.pt2) program"}
# Unlike a checkpoint, these hold one architecture with one set of weights.
_WHOLE_MODELS = _PROGRAMS | {
    "module": "a live module",
    "timm": "a timm model name",
    "onnx": "an ONNX model",
}


def is_timm_name(name: str) -> bool:
    """Return whether this is no file, but the name of a timm model."""
    if Path(name).exists() or Path(name).suffix in MODEL_SUFFIXES:
        return False
    import timm

    return bool(timm.is_model(name.removeprefix("timm/")))


def load_source(model: Any, options: Options) -> Source:
    """`model` is a readable file, a timm name or a module."""
    kind = source_kind(Path(model)) if isinstance(model, str | os.PathLike) else "module"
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

    from torch import nn

    from export.sources import torch_file, torch_module, torch_program

    if kind == "module":
        if not isinstance(model, nn.Module):
            raise InputError("expected a file, a timm model name or an nn.Module.")
        return torch_module.from_module(model, options)
    if kind == "timm":
        return torch_file.load_timm(str(model).removeprefix("timm/"), options)
    if kind == "torchscript":
        return torch_file.load_torchscript(Path(model), options)
    if kind == "pt2":
        return torch_program.load_program(Path(model))
    return torch_file.load_checkpoint(Path(model), options, safetensors=kind == "safetensors")


def _refuse_checkpoint_options(kind: str, options: Options) -> None:
    if kind in _WHOLE_MODELS:
        reason = f"it is {_WHOLE_MODELS[kind]}, which brings its own architecture and weights"
        options.refuse(["arch", "weights"], reason)


def source_kind(path: Path) -> str:
    """Return "timm", "safetensors", "pt2", "torchscript", "checkpoint" or "onnx"."""
    if not path.exists():
        return "timm"
    with path.open("rb") as file:
        start = file.read(9)
    # First, because a safetensors file starts with a length, whose bytes may spell anything.
    if start[8:] == b"{" and int.from_bytes(start[:8], "little") <= _MAX_SAFETENSORS_HEADER:
        return "safetensors"
    if start.startswith(b"PK"):
        with refusing("it is truncated or damaged", "Copy it again."), zipfile.ZipFile(path) as z:
            names = {name.rpartition("/")[2] for name in z.namelist()}
        if names & {"archive_format", "serialized_exported_program.json"}:
            return "pt2"
        return "torchscript" if "constants.pkl" in names else "checkpoint"
    return "checkpoint" if start.startswith(b"\x80") else "onnx"
