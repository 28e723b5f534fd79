"""The model under test, both as a PyTorch module and as an exported network."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from export import export
from export.arguments import add_export_options
from export.input_spec import InputSpec
from export.options import Options
from export.preprocessing.presets import Preset, first_with
from export.sources.load import check_source, load_module, source_kind
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.data import Data
from runtime.inputs.recipes import parse_size

_EXPORT_OPTIONS = {field.name for field in fields(Options)}


@dataclass(frozen=True)
class Subject:
    """An exported network, with the module that it came from."""

    path: Path
    info: NetworkInfo
    # None for ONNX, TorchScript and .pt2, which the PyTorch baselines cannot run.
    module: nn.Module | None

    def tensor(self, inputs: Array) -> Tensor:
        """Prepared inputs, as the module takes them."""
        spec = InputSpec(self.info.recipe, self.info.mean, self.info.std)
        return torch.from_numpy(spec.for_source(inputs))

    def require_module(self) -> nn.Module:
        if self.module is None:
            raise InputError("The PyTorch baselines need a checkpoint or a timm name.")
        return self.module

    def head(self) -> tuple[Array, Array]:
        if not self.info.head:
            raise InputError("pytorch-ood's detectors need a model that ends in a linear layer.")
        stored = {tensor.name: tensor for tensor in onnx.load(self.path).graph.initializer}
        weight, bias = (onnx.numpy_helper.to_array(stored[name]) for name in self.info.head)
        return weight, bias


def add_model_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """Add the model, or `several`, and export's options."""
    add = parser.add_argument
    add("model", nargs="+" if several else None, help="whatever export takes")
    add("--keep-classes", type=int, nargs="+", metavar="N", help="keep these rows of the head")
    add_export_options(parser)


def load_subject(args: argparse.Namespace, folder: Path, data: Data | None) -> Subject:
    """Export the model into `folder`. Without --data, int8 is calibrated on `data`."""
    options: dict[str, Any] = {k: v for k, v in vars(args).items() if k in _EXPORT_OPTIONS}
    if "size" in options:
        options["size"] = parse_size(options["size"])
    if options.get("precision", "fp32") != "fp32":
        options.setdefault("data", data)
    check_source(args.model)
    module, kind = None, source_kind(args.model)
    if kind in ("timm", "checkpoint", "safetensors"):
        reading: dict[str, Any] = {
            name: options.pop(name) for name in ("arch", "weights") if name in options
        }
        reading |= {name: options[name] for name in ("trust", "size") if name in options}
        loaded = load_module(args.model, kind, Options(**reading))
        module, options = loaded.module, _from_presets(loaded.presets, options) | options
    if module is not None:
        module.eval().requires_grad_(False)
    if args.keep_classes:
        _keep_rows(module, args.keep_classes)
    result = export(args.model if module is None else module, folder / "model.onnx", **options)
    return Subject(result.path, result.info, module)


def _from_presets(presets: Sequence[Preset], given: dict[str, Any]) -> dict[str, Any]:
    """A module no longer knows the usual preprocessing of the checkpoint that it came from."""
    names = ["mean", "std", "size", "interpolation"]
    if given.get("resize", "crop") == "crop":
        names += ["resize", "crop_fraction"]
    return {name: getattr(p, name) for name in names if (p := first_with(name, presets))}


def _keep_rows(module: nn.Module | None, rows: list[int]) -> None:
    heads = [layer for layer in module.modules() if isinstance(layer, nn.Linear)] if module else []
    if not heads or not np.isin(rows, range(heads[-1].out_features)).all():
        raise InputError("--keep-classes needs a PyTorch model whose linear head has those rows.")
    for parameter in heads[-1].parameters():
        parameter.data = parameter.data[rows]
    heads[-1].out_features = len(rows)
