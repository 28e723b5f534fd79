"""A .pt2 file from torch.export.save."""

import io
import re
import warnings
import zipfile
from pathlib import Path

import torch

from export.graph import sizes
from export.sources.source import Source, at_any_batch
from export.sources.torch_module import convert_program, tensors_in
from runtime.arrays import Array
from runtime.errors import InputError, refusing

# The loader evaluates shape expressions as Python, so only arithmetic on symbols may pass.
_SHAPE_TOKEN = (
    r"Symbol\('\w+'(, \w+=(True|False))*\)|(Integer|Add|Mul|FloorDiv|Mod|Max|Min|Pow)\(|[-\d, )]"
)


def load_program(path: Path, trust: bool) -> Source:
    with refusing("it is not a readable .pt2 archive"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not trust and not _is_plain(path):
            raise InputError("it holds objects that run code when loaded. Add --trust to allow it.")
        with path.open("rb") as file:
            program = torch.export.load(file)
        program._guards_code = []  # source text that `module()` would execute
        model, module = convert_program(program), program.module()

    def run(batch: Array) -> list[Array]:
        with torch.no_grad():
            return [tensor.numpy() for tensor in tensors_in(module(torch.from_numpy(batch)))]

    fixed = sizes(model.graph.inputs[0])[0]
    return Source(model, "torch.export program", at_any_batch(run, fixed or 2))


def _is_plain(path: Path) -> bool:
    """Whether torch.export.load, which has no weights-only mode, would read only data."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if re.search(r"(custom_obj|opaque_obj|aotinductor)", name):
                return False
            if name.endswith(".json"):
                text = archive.read(name).decode()
                expressions = re.findall(r'"expr_str"\s*:\s*"(.*?)(?<!\\)"', text)
                pickled = re.search(r'"use_pickle"\s*:\s*(?!\s|false)|\\u00[2-7]', text)
                if pickled or any(re.sub(_SHAPE_TOKEN, "", e) for e in expressions):
                    return False
            elif name.endswith(".pt") and (content := archive.read(name)):
                try:
                    torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
                except Exception:
                    return False
    return True
