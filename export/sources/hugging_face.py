"""Hugging Face's image classifiers, as a folder, a name or a live module."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from export.preprocessing.measure import measure_preprocessing
from export.preprocessing.presets import Preset
from runtime.arrays import Array
from runtime.errors import InputError, brief, needs_extra, refusing

_PROCESSOR = "its image processor"


def is_timm_folder(folder: Path) -> bool:
    """Return whether timm saved this folder, and not transformers."""
    with refusing("its config.json is damaged", "Copy it again."):
        return "pretrained_cfg" in json.loads((folder / "config.json").read_bytes())


def loading_remedy(is_folder: bool) -> str:
    """Return what to suggest when timm or transformers cannot load a model."""
    if is_folder:
        return "If its weights are from before PyTorch 1.6, save them again."
    return "Check the name and the connection."


def load_model(name: str, trust: bool) -> tuple[Any, tuple[Preset, ...]]:
    """Return the module in a folder or on the hub, and what its image processor states."""
    with needs_extra("huggingface"):
        import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        remedy = loading_remedy(is_folder=Path(name).is_dir())
        remedy += " A model with code of its own needs --trust."
        with refusing("it is no file, and transformers cannot load it as a classifier", remedy):
            module, loading = transformers.AutoModelForImageClassification.from_pretrained(
                name, trust_remote_code=trust, output_loading_info=True
            )
        missing = sorted(key for key in loading["missing_keys"] if "num_batches" not in key)
        if missing:
            raise InputError(
                f"it has no weights for {missing[0]}, so it is no trained classifier. "
                "Fine-tune it, and give the folder that save_pretrained writes."
            )
        return module, _processor_presets(name, trust_remote_code=trust)
    finally:
        transformers.logging.set_verbosity(verbosity)


def presets_of(module: Any) -> tuple[Preset, ...]:
    """Return what a transformers module says about itself. Nothing is downloaded."""
    config = getattr(module, "config", None)
    names = getattr(config, "id2label", None)
    if not isinstance(names, dict):
        return ()
    unnamed = all(name == f"LABEL_{index}" for index, name in names.items())
    own = Preset("its configuration", classes=None if unnamed else names, stated=True)
    # It may have been fine-tuned with another processor since it was loaded.
    name = getattr(config, "name_or_path", "")
    first = _processor_presets(name, local_files_only=True, trust_remote_code=False) if name else ()
    return own, *(replace(preset, stated=False) for preset in first)


def _processor_presets(name: str, **options: Any) -> tuple[Preset, ...]:
    """A folder that a Trainer saved may have no processor."""
    import transformers

    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        if (Path(name) / "preprocessor_config.json").exists():
            raise InputError(
                f"its preprocessor_config.json is damaged ({brief(error)})."
            ) from error
        return ()
    return measure_preprocessing(_as_function(processor), _PROCESSOR)


def _as_function(processor: Any) -> Callable[[Image.Image], Array]:
    return lambda image: np.asarray(processor(image, return_tensors="pt")["pixel_values"][0])
