"""Load a model, settle its preprocessing, rewrite it and write the network."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from export.earlier_files import write_network
from export.examples import Spread
from export.options import Options
from export.preprocessing.from_data import Draft, find_from_data
from export.preprocessing.origins import Origins
from export.preprocessing.record import Record, arguments_of
from export.preprocessing.sample import ImageSample
from export.reduced import PrecisionChange
from export.rewrite import rewrite, try_out
from export.sources.load import MODEL_SUFFIXES, check_source
from runtime.errors import InputError, InternalError, brief
from runtime.formats.metadata import NetworkInfo
from runtime.inputs.recipes import ImageRecipe
from runtime.system.files import StrPath, check_writable


@dataclass(frozen=True)
class Exported:
    """What an export was told, found and assumed."""

    path: Path
    info: NetworkInfo
    latent_size: int
    # For each option that nothing stated and no data showed, where its value came from.
    assumed: dict[str, str]
    self_check_error: float
    precision_change: PrecisionChange | None
    notes: list[str]
    # The width of `early` and `deep` together, or 0 for a model without feature maps or tokens.
    tap_size: int
    # For each option that the model's own file stated, where it did.
    stated: dict[str, str]
    # For each option that `data` showed, how clearly.
    found: dict[str, str]


def export(model: Any, output: StrPath | None = None, **options: Any) -> Exported:
    """Write the ONNX network that `calibrate` and `Detector` take.

    model: a checkpoint, TorchScript, .pt2 or ONNX file; a Hugging Face folder; the name of a timm
        or Hugging Face model; or an nn.Module, which is left unchanged.
    output: the file to write. For a file or a name, it defaults to that name with `.onnx`.
    options: those of the command; `export.Options` describes each.

    Raises InputError, and writes nothing, if the model cannot be exported, and InternalError if
    the fault is in oodgate's own rewriting.
    """
    settings = Options(**options)
    named = isinstance(model, str | os.PathLike)
    if named:
        check_source(os.fspath(model))
    if output is None and not named:
        raise InputError("Give `output`, the file to write.")
    path = _default_output(Path(model)) if output is None else Path(output)
    if path.name.endswith(".ood.onnx"):
        raise InputError(f"{path} is the name of a standalone detector. Leave out the `.ood`.")
    given = (model, settings.classes, settings.data)
    check_writable(path, [Path(p) for p in given if isinstance(p, str | os.PathLike)])
    name = model if named else type(model).__name__
    try:
        content, result = _export(model, settings, path)
    except InputError as error:
        raise InputError(f"Cannot export {name}: {error}") from error
    except ImportError, OSError:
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
    if stem.name in ("", ".."):
        stem = stem.resolve()
    while stem.suffix.lower() in MODEL_SUFFIXES:
        stem = stem.with_suffix("")
    suffix = "-network.onnx" if source.suffix.lower() == ".onnx" else ".onnx"
    path = stem.with_name(stem.name + suffix)
    if path.is_file() and b"ood.format_version" not in path.read_bytes():
        raise InputError(f"{path} exists and is not an oodgate network. Name the output with -o.")
    return path


def _export(model: Any, options: Options, path: Path) -> tuple[bytes, Exported]:
    data = None if options.data is None else Spread.of(options.data)
    trial = try_out(model, options, data)
    origins = Origins.of(trial.spec, trial.source, options)
    arguments, guesses = options, trial.source.guesses
    searched = origins.open_to_search(options)
    if data and isinstance(recipe := trial.spec.recipe, ImageRecipe) and searched:
        sample = ImageSample.of(trial.examples.sources, trial.examples.labels, recipe)
        found = find_from_data(partial(_draft, model, options), sample, searched)
        origins, options = origins.with_evidence(found.evidence), replace(options, **found.options)
        arguments = replace(arguments, **origins.only_found(found.options))
        if found.differs:
            trial = try_out(model, options, data)
            guesses = guesses | trial.source.guesses
    record = Record(arguments_of(model, arguments, path), sorted(origins.unsettled), guesses)
    made = rewrite(trial, options, record.to_metadata())
    return made.content, Exported(
        path,
        made.info,
        made.latent_size,
        origins.assumed,
        made.self_check_error,
        made.precision_change,
        made.notes,
        made.tap_size,
        origins.stated,
        origins.found,
    )


def _draft(model: Any, options: Options, arch: str | None) -> Draft:
    """Export the model in the plainest way, which keeps every batch norm and runs at any size."""
    options = replace(options, precision="fp32", target="arm", winograd=False)
    options = replace(options, arch=arch or options.arch, bn_layers=None, bn_deepest=False)
    options = replace(options, companion=None, companion_size=None)
    trial = try_out(model, options, None)
    made = rewrite(trial, options, {})
    return Draft(made.content, trial.spec, made.info.classes, trial.source.guesses)
