"""The model under test, both as a PyTorch module and as an exported network."""

import argparse
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from export import export
from export.input_spec import InputSpec
from export.options import PRECISIONS, TARGETS, Options
from export.sources.load import is_timm_name
from export.sources.torch_file import download_timm, read_checkpoint
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.data import Data
from runtime.system.files import MAX_CHECKPOINT_BYTES, check_readable

_EXPORT_OPTIONS = {field.name for field in fields(Options)}


@dataclass(frozen=True)
class Subject:
    """An exported network, with the module that it came from."""

    path: Path
    info: NetworkInfo
    # None for an ONNX source, which the PyTorch baselines cannot run.
    module: nn.Module | None

    def tensor(self, inputs: Array) -> Tensor:
        """Prepared inputs, as the module takes them."""
        spec = InputSpec(self.info.recipe, self.info.mean, self.info.std)
        return torch.from_numpy(spec.for_source(inputs))

    def require_module(self) -> nn.Module:
        if self.module is None:
            raise InputError("The PyTorch baselines need a checkpoint or a timm name, not ONNX.")
        return self.module

    def head(self) -> tuple[Array, Array]:
        if not self.info.head:
            raise InputError("pytorch-ood's detectors need a model that ends in a linear layer.")
        stored = {tensor.name: tensor for tensor in onnx.load(self.path).graph.initializer}
        weight, bias = (onnx.numpy_helper.to_array(stored[name]) for name in self.info.head)
        return weight, bias


def add_model_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """Add the model, or `several`, and export's options."""
    add = parser.add_argument_group("the model, as for export").add_argument
    add("model", nargs="+" if several else None, help="a checkpoint, an ONNX file or a timm name")
    add("--arch")
    add("--mean", type=float, nargs="+")
    add("--std", type=float, nargs="+")
    add("--size", type=int)
    add("--bn-layers", type=int)
    add("--bn-deepest", action="store_true")
    add("--precision", choices=PRECISIONS, default="fp32")
    add("--target", choices=TARGETS, default="x86")
    add("--winograd", action="store_true")
    add("--keep-classes", type=int, nargs="+", metavar="N", help="keep these rows of the head")


def load_subject(args: argparse.Namespace, folder: Path, data: Data | None) -> Subject:
    """Export the model into `folder`. `data` is what int8 is calibrated on."""
    options: dict[str, Any] = {k: v for k, v in vars(args).items() if k in _EXPORT_OPTIONS}
    options["data"] = data if args.precision != "fp32" else None
    module = None
    if is_timm_name(args.model):
        module = download_timm(args.model)
    elif not args.model.endswith(".onnx"):
        path = Path(args.model)
        check_readable(path, MAX_CHECKPOINT_BYTES)
        safetensors = path.suffix == ".safetensors"
        module, _, preset, _ = read_checkpoint(path, Options(arch=options.pop("arch")), safetensors)
        for name in ("mean", "std", "size", "crop_fraction", "interpolation") if preset else ():
            options[name] = options.get(name) or getattr(preset, name)
    if module is not None:
        module.eval().requires_grad_(False)
    if args.keep_classes:
        _keep_rows(module, args.keep_classes)
    result = export(args.model if module is None else module, folder / "model.onnx", **options)
    return Subject(result.path, result.info, module)


def _keep_rows(module: nn.Module | None, rows: list[int]) -> None:
    heads = [layer for layer in module.modules() if isinstance(layer, nn.Linear)] if module else []
    if not heads or not np.isin(rows, range(heads[-1].out_features)).all():
        raise InputError("--keep-classes needs a PyTorch model whose linear head has those rows.")
    for parameter in heads[-1].parameters():
        parameter.data = parameter.data[rows]
    heads[-1].out_features = len(rows)
