"""What Ultralytics' classifiers say about themselves, in each form that its package saves.

That package is under the AGPL, so it is no dependency, and is imported only to load a checkpoint.
"""

import ast
import importlib
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from export.preprocessing.presets import UNIT, Preset
from runtime.errors import InputError, refusing

LAYER_PACKAGE = "ultralytics.nn."
_ORIGIN = "Ultralytics' metadata"


def presets_in(metadata: Mapping[str, Any]) -> tuple[Preset, ...]:
    """Return what an ONNX or TorchScript file's metadata states, if Ultralytics wrote it."""
    if not {"task", "names", "imgsz"} <= metadata.keys():
        return ()
    with refusing("its Ultralytics metadata is damaged", "Export it from best.pt again."):
        # ONNX keeps every value as text.
        names, size = (
            ast.literal_eval(value) if isinstance(value, str) else value
            for value in (metadata["names"], metadata["imgsz"])
        )
        return (_preset(metadata["task"], names, size),)


def presets_of(module: Any) -> tuple[Preset, ...]:
    """Return what a module states, if it is Ultralytics'."""
    kind = type(module)
    if not (kind.__module__.startswith(LAYER_PACKAGE) and kind.__name__.endswith("Model")):
        return ()
    task = "classify" if kind.__name__ == "ClassificationModel" else kind.__name__
    arguments = getattr(module, "args", None)
    arguments = arguments if isinstance(arguments, dict) else getattr(arguments, "__dict__", {})
    return (_preset(task, getattr(module, "names", None), arguments.get("imgsz")),)


def _preset(task: str, names: Any, size: Any) -> Preset:
    """As `ultralytics.data.augment.classify_transforms`, which stretches to a non-square size."""
    if task != "classify":
        raise InputError(
            f"it is an Ultralytics detector or segmenter ({task}). Only classifiers are supported."
        )
    height, width = np.broadcast_to(size or 0, 2).tolist()
    return Preset(
        _ORIGIN,
        UNIT.mean,
        UNIT.std,
        size=(width, height) if size else None,
        resize="crop" if width == height else "stretch",
        crop_fraction=1.0,
        interpolation="bilinear",
        bgr=False,
        classes=names,
        stated=True,
    )


def import_layers(name: str) -> ModuleType:
    """Import one of its modules, without its network access and its changes to other libraries."""
    import torch

    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}
    environment, open_image, save = dict(os.environ), Image.open, torch.save
    os.environ.update(quiet)
    try:
        with np.printoptions():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != "ultralytics":
            raise
        raise InputError(
            "it is an Ultralytics checkpoint, and that package is not installed. Run `pip install "
            "ultralytics`, or give the file that `yolo export format=onnx` writes."
        ) from error
    finally:
        Image.open, torch.save = open_image, save
        os.environ.clear()
        os.environ.update(environment)
