"""Checkpoints, TorchScript files and timm model names."""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from export.architectures.libraries import timm_preset
from export.architectures.recognise import recognise
from export.options import Options, Preset
from export.sources.checkpoint import find_model, foreign_part, is_module, state_of
from export.sources.source import Source
from export.sources.torch_module import from_module
from export.sources.unpickle import unpickle
from runtime.errors import InputError, refusing


def load_torchscript(path: Path, options: Options) -> Source:
    """Load a TorchScript file, which runs its code."""
    with refusing("it is a damaged TorchScript file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = torch.jit.load(path, map_location="cpu")
    return from_module(module, options)


def load_timm(name: str, options: Options) -> Source:
    """Download timm's pretrained model `name`, and trace it."""
    return from_module(download_timm(name), options, f"timm {name}")


def download_timm(name: str) -> nn.Module:
    """Return timm's pretrained model `name` as a module."""
    import timm

    with refusing(f"timm cannot download {name}", "Check the name and the connection."):
        return timm.create_model(name, pretrained=True)


def load_checkpoint(path: Path, options: Options, safetensors: bool) -> Source:
    """Find the model in a checkpoint, and trace it."""
    module, name, preset, notes = read_checkpoint(path, options, safetensors)
    return from_module(module, options, name, preset, notes)


def read_checkpoint(
    path: Path, options: Options, safetensors: bool = False
) -> tuple[nn.Module, str | None, Preset | None, list[str]]:
    """The module, its architecture's name and preset, and notes for the user."""
    found, notes = find_model(_read(path, options.trust, safetensors), options.weights)
    if is_module(found) and options.arch is None:
        if foreign := foreign_part(found):
            raise InputError(
                f"it needs the code of {foreign}. Give --arch module:callable to load its weights "
                "alone, or --trust to let the file run code."
            )
        return found, None, _library_preset(found), notes
    candidate = recognise(state_of(found), options.arch)
    return candidate.load(), candidate.name, candidate.preset, notes


def _library_preset(module: nn.Module) -> Preset | None:
    if type(module).__module__.startswith("torchvision."):
        try:
            return recognise(state_of(module), None).preset
        except InputError:  # a changed head or stem
            return None
    return timm_preset(module)


def _read(path: Path, trust: bool, safetensors: bool) -> Any:
    if safetensors:
        from safetensors.torch import load_file

        with refusing("it is a truncated or damaged safetensors file", "Copy it again."):
            return load_file(path)
    # A trusted pickle imports the user's classes, which live in the working directory.
    sys.path.insert(0, str(Path.cwd()) if trust else sys.path[0])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return unpickle(path, trust)
    finally:
        del sys.path[0]
