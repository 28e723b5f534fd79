"""Run a source on test inputs, rewrite its graph pass by pass, and check the result against it."""

from dataclasses import dataclass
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
from export.companion import add_companion
from export.examples import Examples, Spread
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
from export.preprocessing.presets import first_with
from export.reduced import (
    PrecisionChange,
    reduce_precision,
    refuse_lost_accuracy,
    refuse_lost_detection,
    refuse_lost_speed,
    refuse_too_few,
)
from export.sources.load import load_source
from export.sources.source import Source
from export.targets import Rewrite, apply_passes
from runtime.arrays import Array
from runtime.errors import InputError, refusing
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.recipes import ImageRecipe


@dataclass(frozen=True)
class Trial:
    """A source, and what it gave for the self-check's inputs."""

    source: Source
    spec: InputSpec
    examples: Examples
    probes: Array
    outputs: list[Array]
    # The source's graph before any pass, which changes it in place.
    original: bytes


@dataclass(frozen=True)
class Rewritten:
    """A network's content, with those fields of `Exported` that the rewrite decides."""

    content: bytes
    info: NetworkInfo
    latent_size: int
    tap_size: int
    self_check_error: float
    precision_change: PrecisionChange | None
    notes: list[str]


def try_out(model: Any, options: Options, data: Spread | None) -> Trial:
    """Load the model, settle its input and run it. Any failure here is the model's."""
    with refusing("it is damaged, or not a model that oodgate can read"):
        source = load_source(model, options)
        spec = settle_input(source.model, source.presets, options, source.traced)
        probes = probe_inputs(spec.recipe)
        examples = Examples(probes, [None] * len(probes), list(probes))
        if isinstance(spec.recipe, ImageRecipe):
            probes = np.concatenate([probes, dark_and_bright(probes[-1])])
        if data is not None:
            examples = data.prepare(spec.recipe)
            probes = np.concatenate([probes, examples.inputs[:4]])
        with refusing(f"it does not run on {len(probes)} inputs", "Let it take any batch size."):
            outputs = source.run(spec.for_source(probes))
        if not all(isinstance(out, np.ndarray) and out.dtype != object for out in outputs):
            raise InputError("one of its outputs is no tensor. Save it with tensor outputs only.")
        return Trial(source, spec, examples, probes, outputs, serialise(source.model))


def rewrite(trial: Trial, options: Options, metadata: dict[str, str]) -> Rewritten:
    """Make the network, with this further metadata. It uses up the trial's graph.

    A failure leaves as an InputError only if the model is shown to be its cause.
    """
    try:
        return _rewrite(trial, options, metadata)
    except InputError, ImportError, OSError:
        raise
    except MemoryError as error:
        raise InputError("the memory ran out. Export it on a machine with more.") from error
    except Exception:
        refuse_if_at_fault(trial.original, trial.spec.for_source(trial.probes), trial.outputs)
        raise


def _rewrite(trial: Trial, options: Options, metadata: dict[str, str]) -> Rewritten:
    source, spec, outputs = trial.source, trial.spec, trial.outputs
    model, graph, inputs = source.model, source.model.graph, spec.for_source(trial.probes)
    simplify(model)
    index = keep_scores(model, [output.shape[1:] for output in outputs], options.logits)
    require_standard_operators(graph)
    if outputs[index].shape[:1] != (len(inputs),):
        raise InputError("its output has no row for each input. Make it [batch, classes].")
    logits, ending = reference_logits(model, inputs, outputs[index].reshape(len(inputs), -1))
    expected, count = {"logits": logits}, logits.shape[1]
    classes = _class_names(source, options, max(count, 2))
    layers = choose(find_layers(graph), options.tapped_layers, options.bn_deepest)
    if options.bn_layers and not layers:
        options.refuse(["bn_layers", "bn_deepest"], "it has no batch norm to tap")
    expected |= reference_statistics(model, layers, inputs)
    if not spec.takes_images:
        options.refuse(["companion"], "it takes no images, and a companion looks at the image")

    apply_passes(Rewrite(model, spec, layers, count, options))
    expected |= add_companion(model, options, trial.probes)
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
    finish(model, info.to_metadata() | metadata)
    content, change = serialise(model), None
    error = self_check(content, trial.probes, expected)
    widths = {output.name: sizes(output)[1] or 0 for output in graph.outputs}
    latent_size, tap_size = widths["latent"], sum(widths.get(name, 0) for name in DEPTHS)
    if options.precision != "fp32":
        content, change = _reduce(trial, options, info, content)
    notes = [*source.notes, ending.note] if ending else list(source.notes)
    if len(outputs) > 1:
        notes.append(f"Took output {index} as the logits; --logits takes another.")
    return Rewritten(content, info, latent_size, tap_size, error, change, notes)


def _reduce(
    trial: Trial, options: Options, info: NetworkInfo, in_float: bytes
) -> tuple[bytes, PrecisionChange]:
    content, change = reduce_precision(trial.source.model, info, trial.examples)
    if options.data is not None:
        refuse_lost_accuracy(change, info)
    if options.precision == "int8":
        refuse_too_few(trial.examples)
        refuse_lost_detection(change, info)
        refuse_lost_speed(in_float, content, trial.examples.inputs[0], info)
    return content, change


def _class_names(source: Source, options: Options, count: int) -> list[str]:
    stated = first_with("classes", source.presets)
    if options.classes is None and stated:
        return read_class_names(stated.classes, count, f"the class list in {stated.origin}")
    return read_class_names(options.classes, count)
