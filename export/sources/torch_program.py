"""A .pt2 file from torch.export.save."""

import warnings
from pathlib import Path

import torch

from export.graph import sizes
from export.sources.source import Source, at_any_batch
from export.sources.torch_module import convert_program
from export.sources.value_reads import tensors_in
from runtime.arrays import Array
from runtime.errors import refusing


def load_program(path: Path) -> Source:
    """Loading runs code from the file, so the caller must have the user's trust."""
    with refusing("it is not a readable .pt2 archive"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with path.open("rb") as file:
            program = torch.export.load(file)
        model, module = convert_program(program), program.module()

    def run(batch: Array) -> list[Array]:
        with torch.no_grad():
            return [tensor.numpy() for tensor in tensors_in(module(torch.from_numpy(batch)))]

    fixed = sizes(model.graph.inputs[0])[0]
    return Source(model, "torch.export program", at_any_batch(run, fixed or 2))
