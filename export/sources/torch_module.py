"""A live PyTorch module, traced to ONNX with its batch norms intact."""

import copy
import io
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from export.architectures.libraries import timm_presets
from export.graph import OPSET, claim_name
from export.options import Options
from export.preprocessing.presets import Preset, first_with
from export.sources import hugging_face, ultralytics
from export.sources.source import Guesses, Source
from export.sources.value_reads import run_without_value_reads, tensors_in
from runtime.arrays import Array
from runtime.errors import InputError, brief, refusing
from runtime.inputs.recipes import ImageRecipe
from runtime.system.files import MAX_MODEL_BYTES

_USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384)


@dataclass(frozen=True)
class Loaded:
    """A module, with what its file said about it. The fields are those of `Source`."""

    module: nn.Module
    architecture: str | None = None
    presets: tuple[Preset, ...] = ()
    notes: list[str] = field(default_factory=list)
    guesses: Guesses = field(default_factory=dict)


def from_module(loaded: Loaded, options: Options) -> Source:
    """Trace a copy of the module, at the size that the options or the presets give."""
    module = loaded.module
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)
    _check_weights(module)
    presets = (*loaded.presets, *ultralytics.presets_of(module), *hugging_face.presets_of(module))
    presets += timm_presets(module)
    name = loaded.architecture or getattr(module, "original_name", type(module).__name__)
    scripted = isinstance(module, torch.jit.ScriptModule)
    # A copy, so that the caller's module keeps its mode, device and type.
    with torch.no_grad():
        module = copy.deepcopy(module).cpu().float().eval()
    sized = first_with("size", presets)
    example = _example(module, options.width_height, sized)
    if options.size is None and example.ndim == 4 and not (sized and sized.stated):
        size = (example.shape[3], example.shape[2])
        if _takes_no_other_size(module, example):
            presets = (
                Preset("its layers, which take no other size", size=size, stated=True),
                *presets,
            )
        elif sized is None or sized.size != size:
            presets = (Preset("a guess", size=size), *presets)

    def run(batch: Array) -> list[Array]:
        with torch.no_grad():
            return [tensor.numpy() for tensor in tensors_in(module(torch.from_numpy(batch)))]

    with refusing("PyTorch cannot convert it to ONNX"), warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        model = _trace(module, example) if scripted else _convert(_thawed(module), example)
        names = module(example)
    if isinstance(names, Mapping) and len(names) == len(model.graph.outputs):
        for value, key in zip(model.graph.outputs, names, strict=True):
            claim_name(model.graph, value, str(key))
    return Source(model, str(name), run, presets, list(loaded.notes), True, loaded.guesses)


def _check_weights(module: nn.Module) -> None:
    state = {k: t for k, t in module.state_dict().items() if isinstance(t, Tensor)}
    if 4 * sum(tensor.numel() for tensor in state.values()) > MAX_MODEL_BYTES:
        raise InputError("its weights exceed 2 GiB as float32, the limit of one ONNX file.")
    for key, tensor in state.items():
        if tensor.isnan().any() or (tensor.isinf().any() and "mask" not in key):
            raise InputError(
                f"{key} holds NaN or infinity: training diverged. Use an earlier epoch."
            )


def _example(module: nn.Module, size: tuple[int, int] | None, preset: Preset | None) -> Tensor:
    """An input that the module accepts. Its batch is 2, since exporters treat 1 as fixed."""
    matrices = [p for name, p in module.named_parameters() if p.ndim > 1 and "weight" in name]
    kernels = [p for p in matrices if p.ndim == 4]
    if size is None and preset and preset.stated:
        size = preset.size
    likely = [preset.size] if preset and preset.size else []
    sizes = [size] if size else [*likely, *((side, side) for side in _USUAL_SIDES)]
    ImageRecipe(*sizes[0])  # refuses a size past the limit
    channels = [kernels[0].shape[1]] if kernels else []
    shapes: list[tuple[int, ...]] = [
        (c, height, width) for c in dict.fromkeys([*channels, 3, 1]) for width, height in sizes
    ]
    if matrices and not kernels and not size:
        shapes.insert(0, (matrices[0].shape[1],))
    errors = []
    for shape in shapes:
        try:
            run_without_value_reads(module, example := torch.zeros(2, *shape))
        except InputError:
            raise
        except Exception as error:
            errors.append(error)
        else:
            return example
    raise InputError(
        f"it does not run on an input of shape {shapes[0]} ({brief(errors[0])}). "
        "For images, give --size. For other shapes, export to ONNX first and give that file."
    )


def _takes_no_other_size(module: nn.Module, example: Tensor) -> bool:
    """Whether the layers fix the size, as a position embedding or a flattened feature map does."""
    _, channels, height, width = example.shape
    for more in (16, 32, max(height, width)):
        with suppress(Exception), torch.no_grad():
            module(torch.zeros(1, channels, height + more, width + more))
            return False
    return True


def _thawed(module: nn.Module) -> nn.Module:
    """Frozen batch norms export as Mul and Add; real ones in their place keep their statistics."""
    frozen = {n: m for n, m in module.named_modules() if "FrozenBatchNorm" in type(m).__name__}
    module = copy.deepcopy(module) if frozen else module
    for name in frozen:
        layer: Any = module.get_submodule(name)

        def forward(x: Tensor, at: Any = layer) -> Tensor:
            statistics = at.running_mean, at.running_var, at.weight, at.bias
            x = nn.functional.batch_norm(x, *statistics, eps=getattr(at, "eps", 1e-5))
            return at.act(x) if hasattr(at, "act") else x

        layer.forward = forward
    return module


def _convert(module: nn.Module, example: Tensor) -> ir.Model:
    # The tracer is over ten times as fast as torch.export, which knows more operators.
    with suppress(Exception):
        return _trace(module, example)
    return convert_program(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


def convert_program(program: Any, arguments: tuple[Any, ...] = (), **options: Any) -> ir.Model:
    """Convert a module or an exported program with torch.export's ONNX exporter."""
    # optimize=True would fold the batch norms away.
    result = torch.onnx.export(
        program, arguments, opset_version=OPSET, optimize=False, verbose=False, **options
    )
    if result is None:
        raise ValueError("the exporter returned no model")
    return ir.from_proto(result.model_proto)


def _trace(module: nn.Module, example: Tensor) -> ir.Model:
    file = io.BytesIO()
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused kernel has no ONNX form
    # The tracer prints its whole graph from C++ when it fails. It switches that log on itself
    # whatever `verbose` says, so the only way to quiet is to replace the switch.
    switch = torch._C._jit_set_onnx_log_enabled
    switch(False)
    torch._C._jit_set_onnx_log_enabled = lambda enabled: None
    try:
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            do_constant_folding=False,  # it would fold the batch norms away
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
        )
    finally:
        torch._C._jit_set_onnx_log_enabled = switch
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return ir.from_proto(onnx.load_model_from_string(file.getvalue()))
