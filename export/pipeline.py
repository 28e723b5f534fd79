"""Load a model, rewrite its graph pass by pass, check it and write it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from export.blame import refuse_if_at_fault
from export.check import (
    dark_and_bright,
    probe_inputs,
    reference_logits,
    reference_statistics,
    self_check,
)
from export.class_names import read_class_names
from export.earlier_files import write_network
from export.graph import serialise, sizes
from export.input_spec import InputSpec, settle_input
from export.options import Options
from export.passes.batch_norm import choose, find_layers
from export.passes.channel_taps import DEPTHS
from export.passes.finish import finish, require_standard_operators
from export.passes.head import HEAD
from export.passes.image_input import NORMALISATION
from export.passes.logits import keep_scores
from export.passes.simplify import simplify
from export.reduced import Examples, PrecisionChange, read_examples, reduce_precision
from export.sources.load import MODEL_SUFFIXES, is_timm_name, load_source
from export.sources.source import Source
from export.targets import Rewrite, apply_passes
from runtime.arrays import Array
from runtime.errors import InputError, InternalError, brief, refusing
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.recipes import ImageRecipe
from runtime.system.files import (
    MAX_CHECKPOINT_BYTES,
    StrPath,
    check_readable,
    check_writable,
)


@dataclass(frozen=True)
class Exported:
    """What an export found and assumed."""

    path: Path
    info: NetworkInfo
    latent_size: int
    # For each option that was not given, where its value came from.
    assumed: dict[str, str]
    self_check_error: float
    precision_change: PrecisionChange | None
    notes: list[str]
    # The width of `early` and `deep` together, or 0 for a model without feature maps or tokens.
    tap_size: int


@dataclass(frozen=True)
class _Trial:
    """A source, and what it gave for the self-check's inputs."""

    source: Source
    spec: InputSpec
    examples: Examples
    probes: Array
    outputs: list[Array]
    # The source's graph before any pass, which changes it in place.
    original: bytes


def export(model: Any, output: StrPath | None = None, **options: Any) -> Exported:
    """Write the ONNX network that `calibrate` and `Detector` take.

    model: a checkpoint, TorchScript, .pt2 or ONNX file; a timm model name; or an nn.Module, which
        is left unchanged.
    output: the file to write. For a file or a name, it defaults to that name with `.onnx`.
    options: those of the command; `export.Options` describes each.

    Raises InputError, and writes nothing, if the model cannot be exported, and InternalError if
    the fault is in oodgate's own rewriting.
    """
    settings = Options(**options)
    named = isinstance(model, str | os.PathLike)
    if named and not is_timm_name(os.fspath(model)):
        check_readable(Path(model), MAX_CHECKPOINT_BYTES)
    if output is None and not named:
        raise InputError("Give `output`, the file to write.")
    path = _default_output(Path(model)) if output is None else Path(output)
    if path.name.endswith(".ood.onnx"):
        raise InputError(f"{path} is the name of a standalone detector. Leave out the `.ood`.")
    given = (model, settings.classes, settings.data)
    check_writable(path, [Path(p) for p in given if isinstance(p, str | os.PathLike)])
    name = model if named else type(model).__name__
    try:
        with refusing("it is damaged, or not a model that oodgate can read"):
            trial = _try_out(load_source(model, settings), settings)
        content, result = _rewrite_or_blame(trial, settings, path)
    except InputError as error:
        raise InputError(f"Cannot export {name}: {error}") from error
    except (ImportError, OSError):
        raise
    except Exception as error:
        raise InternalError(
            f"Cannot export {name}: oodgate's own rewriting failed ({brief(error)}). "
            "This is a fault in oodgate, not in the model, so please report it."
        ) from error
    if note := write_network(path, content):
        result.notes.append(note)
    return result


def _default_output(source: Path) -> Path:
    stem = source if source.exists() else Path(source.name)
    while stem.suffix.lower() in MODEL_SUFFIXES:
        stem = stem.with_suffix("")
    suffix = "-network.onnx" if source.suffix.lower() == ".onnx" else ".onnx"
    path = stem.with_name(stem.name + suffix)
    if path.is_file() and b"ood.format_version" not in path.read_bytes():
        raise InputError(f"{path} exists and is not an oodgate network. Name the output with -o.")
    return path


def _try_out(source: Source, options: Options) -> _Trial:
    spec = settle_input(source.model.graph.inputs[0], source.preset, options, source.traced)
    probes = probe_inputs(spec.recipe)
    examples = Examples(probes, [None] * len(probes))
    if isinstance(spec.recipe, ImageRecipe):
        probes = np.concatenate([probes, dark_and_bright(probes[-1])])
    if options.data is not None:
        examples = read_examples(options.data, spec.recipe)
        probes = np.concatenate([probes, examples.inputs[:4]])
    with refusing(f"it does not run on {len(probes)} inputs", "Let it take any batch size."):
        outputs = source.run(spec.for_source(probes))
    if not all(isinstance(output, np.ndarray) and output.dtype != object for output in outputs):
        raise InputError("one of its outputs is no tensor. Save it with tensor outputs only.")
    return _Trial(source, spec, examples, probes, outputs, serialise(source.model))


def _rewrite_or_blame(trial: _Trial, options: Options, path: Path) -> tuple[bytes, Exported]:
    """A failure leaves as an InputError only if the model is shown to be its cause."""
    try:
        return _rewrite(trial, options, path)
    except (InputError, ImportError, OSError):
        raise
    except MemoryError as error:
        raise InputError("the memory ran out. Export it on a machine with more.") from error
    except Exception:
        refuse_if_at_fault(trial.original, trial.spec.for_source(trial.probes), trial.outputs)
        raise


def _rewrite(trial: _Trial, options: Options, path: Path) -> tuple[bytes, Exported]:
    source, spec, outputs = trial.source, trial.spec, trial.outputs
    model, graph, inputs = source.model, source.model.graph, spec.for_source(trial.probes)
    simplify(model)
    index = keep_scores(model, [output.shape[1:] for output in outputs], options.logits)
    require_standard_operators(graph)
    if outputs[index].shape[:1] != (len(inputs),):
        raise InputError("its output has no row for each input. Make it [batch, classes].")
    logits, ending = reference_logits(model, inputs, outputs[index].reshape(len(inputs), -1))
    expected, count = {"logits": logits}, logits.shape[1]
    classes = read_class_names(options.classes, max(count, 2))
    layers = choose(find_layers(graph), options.bn_layers, options.bn_deepest)
    if options.bn_layers and not layers:
        options.refuse(["bn_layers", "bn_deepest"], "it has no batch norm to tap")
    expected |= reference_statistics(model, layers, inputs)

    apply_passes(Rewrite(model, spec, layers, count, options))
    info = NetworkInfo(
        architecture=source.architecture,
        recipe=spec.recipe,
        mean=spec.mean,
        std=spec.std,
        model_bgr=spec.bgr,
        precision=options.precision,
        classes=classes,
        bn_layers=[layer.name for layer in layers],
        head=HEAD if HEAD[0] in graph.initializers else [],
        normalisation=NORMALISATION if spec.mean else [],
        target=options.target,
    )
    finish(model, info.to_metadata())
    content, change = serialise(model), None
    error = self_check(content, trial.probes, expected)
    widths = {output.name: sizes(output)[1] or 0 for output in graph.outputs}
    latent_size, tap_size = widths["latent"], sum(widths.get(name, 0) for name in DEPTHS)
    if options.precision != "fp32":
        content, change = reduce_precision(model, info, trial.examples)
    notes = [*source.notes, ending.note] if ending else list(source.notes)
    if len(outputs) > 1:
        notes.append(f"Took output {index} as the logits; --logits takes another.")
    return content, Exported(
        path, info, latent_size, dict(spec.assumed), error, change, notes, tap_size
    )
