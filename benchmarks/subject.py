"""The model under test, both as a PyTorch module and as an exported network."""

import argparse
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from export import export
from export.arguments import add_export_options
from export.input_spec import InputSpec
from export.options import Options, Preset
from export.sources.load import is_timm_name, source_kind
from export.sources.torch_file import download_timm, read_checkpoint
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.data import Data
from runtime.inputs.recipes import parse_size
from runtime.system.files import MAX_CHECKPOINT_BYTES, check_readable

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
    module, path = None, Path(args.model)
    if is_timm_name(args.model):
        module = download_timm(args.model)
    else:
        check_readable(path, MAX_CHECKPOINT_BYTES)
        if (kind := source_kind(path)) in ("checkpoint", "safetensors"):
            reading = Options(**{n: options.pop(n) for n in ("arch", "weights") if n in options})
            reading = replace(reading, trust=options.get("trust", False))
            module, _, preset, _ = read_checkpoint(path, reading, kind == "safetensors")
            options = _from_preset(preset, options.get("resize", "crop")) | options
    if module is not None:
        module.eval().requires_grad_(False)
    if args.keep_classes:
        _keep_rows(module, args.keep_classes)
    result = export(args.model if module is None else module, folder / "model.onnx", **options)
    return Subject(result.path, result.info, module)


def _from_preset(preset: Preset | None, resize: str) -> dict[str, Any]:
    """A module no longer knows the usual preprocessing of the checkpoint that it came from."""
    names = [
        "mean",
        "std",
        "size",
        "interpolation",
        *(["crop_fraction"] if resize == "crop" else []),
    ]
    return {name: getattr(preset, name) for name in names} if preset else {}


def _keep_rows(module: nn.Module | None, rows: list[int]) -> None:
    heads = [layer for layer in module.modules() if isinstance(layer, nn.Linear)] if module else []
    if not heads or not np.isin(rows, range(heads[-1].out_features)).all():
        raise InputError("--keep-classes needs a PyTorch model whose linear head has those rows.")
    for parameter in heads[-1].parameters():
        parameter.data = parameter.data[rows]
    heads[-1].out_features = len(rows)
