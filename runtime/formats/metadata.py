"""The flat `ood.*` metadata of network and standalone files. docs/formats.md lists the keys."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from runtime.errors import InputError, refusing
from runtime.inputs.recipes import ImageRecipe, Recipe, VectorRecipe
from runtime.system.files import FORMAT_VERSION, check_version

# What a file of version 1, which may lack the key, means.
_OPTIONAL = {"ood.target": "x86", "ood.bit_depth": "null", "ood.fit_id": ""}


def targets_cuda(model: bytes) -> bool:
    """Read from the file's bytes, since it decides how the session is opened."""
    return b"\n\nood.target\x12\x04cuda" in model  # protobuf: each text follows a tag and a length


@dataclass(frozen=True)
class NetworkInfo:
    architecture: str
    recipe: Recipe
    mean: list[float]
    std: list[float]
    model_bgr: bool
    precision: str
    classes: list[str]
    bn_layers: list[str]
    # Names of initializers: [weight, bias] and [scale, shift], or empty where there is none.
    head: list[str]
    normalisation: list[str]
    target: str

    def to_metadata(self) -> dict[str, str]:
        values = asdict(self)
        kind = "image" if isinstance(self.recipe, ImageRecipe) else "vector"
        recipe = values.pop("recipe")
        return _encode({"format_version": FORMAT_VERSION, "input": kind, **recipe, **values})

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "NetworkInfo":
        if "ood.format_version" not in metadata:
            raise InputError(
                f"{path} is a plain ONNX file. Run `python -m export {path}` and use its output."
            )
        with refusing(f"{path} has damaged metadata", "Export it again."):
            check_version(path, int(metadata["ood.format_version"]))
            recipe: Recipe
            if metadata["ood.input"] == "image":
                try:
                    recipe = ImageRecipe(**_decode(ImageRecipe, metadata))
                except InputError as error:  # its message is for options, and names no file
                    raise ValueError(error) from error
            else:
                recipe = VectorRecipe(tuple(json.loads(metadata["ood.shape"])))
            return cls(recipe=recipe, **_decode(cls, metadata))


@dataclass(frozen=True)
class StandaloneInfo:
    """What a standalone file adds."""

    scorer: str
    members: list[str]
    false_alarm_rate: float
    scenes: int
    # [width, height] of the frames that the graph resizes itself, or empty.
    frame_size: list[int]
    frame_bgr: bool
    # The calibration's. It is empty in files of version 1.
    fit_id: str

    def to_metadata(self) -> dict[str, str]:
        return _encode(asdict(self))

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "StandaloneInfo | None":
        if "ood.scorer" not in metadata:
            return None
        with refusing(f"{path} has damaged metadata", "Calibrate again."):
            return cls(**_decode(cls, metadata))


def _encode(values: Mapping[str, object]) -> dict[str, str]:
    return {
        f"ood.{key}": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in values.items()
    }


def _decode(cls: type, metadata: Mapping[str, str]) -> dict[str, Any]:
    metadata = {**_OPTIONAL, **metadata}
    texts = {f: metadata[f"ood.{f.name}"] for f in fields(cls) if f.name != "recipe"}
    return {f.name: text if f.type is str else json.loads(text) for f, text in texts.items()}
