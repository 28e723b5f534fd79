"""The flat `ood.*` metadata of network and standalone files. docs/formats.md lists the keys."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from runtime.errors import InputError, refusing
from runtime.formats.migrations import FORMAT_VERSION, upgrade_metadata
from runtime.formats.onnx_metadata import read_metadata
from runtime.formats.stored import stored
from runtime.inputs.recipes import ImageRecipe, Recipe, VectorRecipe

_OPTIONAL = ("ood.reasons", "ood.alarm_settings", "ood.arithmetic")


@dataclass(frozen=True)
class NetworkInfo:
    """What a network takes, and what its outputs mean."""

    recipe: Recipe
    architecture: str = stored("architecture")
    mean: list[float] = stored("mean")
    std: list[float] = stored("std")
    model_bgr: bool = stored("model_bgr")
    precision: str = stored("precision")
    classes: list[str] = stored("classes")
    bn_layers: list[str] = stored("bn_layers")
    # Names of initializers: [weight, bias] and [scale, shift], or empty where there is none.
    head: list[str] = stored("head")
    normalisation: list[str] = stored("normalisation")
    target: str = stored("target")

    @property
    def takes_images(self) -> bool:
        return isinstance(self.recipe, ImageRecipe)

    def to_metadata(self) -> dict[str, str]:
        kind = "image" if self.takes_images else "vector"
        own = {"ood.format_version": str(FORMAT_VERSION), "ood.input": kind}
        return own | _encode(self.recipe) | _encode(self)


@dataclass(frozen=True)
class StandaloneInfo:
    """What a standalone file adds to its network's metadata."""

    scorer: str = stored("scorer")
    members: list[str] = stored("members")
    false_alarm_rate: float = stored("false_alarm_rate")
    scenes: int = stored("scenes")
    # [width, height] of the frames that the graph resizes itself, or empty.
    frame_size: list[int] = stored("frame_size")
    frame_bgr: bool = stored("frame_bgr")
    # The calibration's. It is empty in files of version 1.
    fit_id: str = stored("fit_id")
    # What each value of the output `reason` stands for. Empty where the file has no such output.
    reasons: Sequence[str] = stored("reasons", default=())
    # The fields of AlarmSettings, if the file has the outputs for streams.
    alarm_settings: dict[str, Any] | None = stored("alarm_settings", default=None)
    arithmetic: str = stored("arithmetic", default="")  # the calibration's

    def to_metadata(self) -> dict[str, str]:
        return _encode(self)


def read_info(model: bytes, path: Path) -> tuple[NetworkInfo, StandaloneInfo | None]:
    """Return what the file `path`, with the content `model`, says about itself."""
    with refusing(f"{path} cannot be opened as an ONNX model", "Copy it again."):
        stated = read_metadata(model)
    if "ood.format_version" not in stated:
        raise InputError(
            f"{path} is a plain ONNX file. Run `python -m export {path}` and use its output."
        )
    with refusing(f"{path} has damaged metadata", "Copy or make it again."):
        metadata = upgrade_metadata(stated, path)
        info = NetworkInfo(_recipe(metadata), **_decode(NetworkInfo, metadata))
        if "ood.scorer" not in metadata:
            return info, None
        return info, StandaloneInfo(**_decode(StandaloneInfo, metadata))


def _recipe(metadata: Mapping[str, str]) -> Recipe:
    if metadata["ood.input"] != "image":
        return VectorRecipe(tuple(json.loads(metadata["ood.shape"])))
    try:
        return ImageRecipe(**_decode(ImageRecipe, metadata))
    except InputError as error:  # its message is for options, and names no file
        raise ValueError(error) from error


def _encode(info: Any) -> dict[str, str]:
    """Text stays as it is, and anything else becomes JSON."""
    metadata = {}
    for own in fields(info):
        if "key" in own.metadata:
            value = getattr(info, own.name)
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            metadata[f"ood.{own.metadata['key']}"] = text
    return metadata


def _decode(cls: type, metadata: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for own in fields(cls):
        key = f"ood.{own.metadata.get('key')}"
        if "key" in own.metadata and (key in metadata or key not in _OPTIONAL):
            values[own.name] = metadata[key] if own.type is str else json.loads(metadata[key])
    return values
