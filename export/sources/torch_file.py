"""Checkpoints, TorchScript files, and the models of timm and Hugging Face."""

import json
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from export.architectures.candidate import Candidate, State
from export.architectures.libraries import timm_presets
from export.architectures.recognise import recognise
from export.options import Options
from export.preprocessing.presets import Preset, first_with
from export.sources import hugging_face, ultralytics
from export.sources.checkpoint import find_model, foreign_part, is_module, state_of
from export.sources.checkpoint_settings import stated_arch, stated_presets, unread_note
from export.sources.torch_module import Loaded
from export.sources.unpickle import unpickle
from runtime.errors import InputError, refusing


def load_torchscript(path: Path) -> Loaded:
    """Load a TorchScript file, which runs its code."""
    # torch still has its loader, but no longer as torch.jit.load.
    from torch.jit._serialization import load

    extra = {"config.txt": b""}  # where Ultralytics keeps its metadata
    with refusing("it is a damaged TorchScript file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = load(path, map_location="cpu", _extra_files=extra)
    metadata = {}
    with suppress(ValueError, TypeError):
        metadata = dict(json.loads(extra["config.txt"]))
    return Loaded(module, presets=ultralytics.presets_in(metadata))


def load_timm(name: str) -> Loaded:
    """Load timm's pretrained model `name`, whose configuration states its preprocessing."""
    module = download_timm(name)
    presets = timm_presets(module)
    if not (name.startswith("local-dir:") and _kept_the_librarys_settings(module)):
        presets = tuple(replace(p, origin="timm", bgr=False, stated=True) for p in presets)
    names = Preset("timm", classes=module.pretrained_cfg.get("label_names"), stated=True)
    return Loaded(module, f"timm {module.pretrained_cfg['architecture']}", (*presets, names))


def _kept_the_librarys_settings(module: Any) -> bool:
    """timm saves a fine-tuned model with its first configuration, however it was trained."""
    import timm

    own = module.pretrained_cfg
    name = ".".join(filter(None, (own["architecture"], own.get("tag"))))
    first = timm.get_pretrained_cfg(name if timm.is_model_pretrained(name) else own["architecture"])
    if first is None or first.num_classes == module.num_classes:
        return False
    return tuple(own["input_size"]) == tuple(first.input_size)


def download_timm(name: str) -> Any:
    """Return timm's pretrained model `name` as a module."""
    import timm

    remedy = hugging_face.loading_remedy(is_folder=name.startswith("local-dir:"))
    with refusing(f"timm cannot load {name}", remedy):
        return timm.create_model(name.removeprefix("timm/"), pretrained=True)


def load_hugging_face(name: str, options: Options) -> Loaded:
    """Load a folder that `save_pretrained` wrote, or a model on the hub."""
    if Path(name).is_dir() and hugging_face.is_timm_folder(Path(name)):
        return load_timm(f"local-dir:{name}")
    module, presets = hugging_face.load_model(name, options.trust)
    return Loaded(module, presets=presets)


def load_checkpoint(path: Path, options: Options, safetensors: bool = False) -> Loaded:
    """Find the model in a checkpoint, and the settings that were saved beside it."""
    saved = _read(path, options.trust, safetensors)
    found, notes = find_model(saved, options.weights)
    presets, notes = stated_presets(saved), notes + unread_note(saved)
    if is_module(found) and options.arch is None:
        if own := ultralytics.presets_of(found):
            # Its transforms, its loss and its arguments take no part in a forward pass.
            for name in ("transforms", "criterion", "args"):
                vars(found).pop(name, None)
        if foreign := foreign_part(found):
            raise InputError(
                f"it needs the code of {foreign}. Give --arch module:callable to load its weights "
                "alone, or --trust to let the file run code."
            )
        return Loaded(found, None, (*own, *presets, *_library_presets(found)), notes)
    sized = first_with("size", presets)
    size = options.width_height or (sized.size if sized else None)
    state, candidate = state_of(found), None
    if options.arch is None and (arch := stated_arch(saved)):
        candidate = _as_stated(state, arch, size, notes)
    candidate = candidate or recognise(state, options.arch, size)
    presets += candidate.presets
    return Loaded(candidate.load(), candidate.name, presets, notes, candidate.guesses)


def _as_stated(
    state: State, name: str, size: tuple[int, int] | None, notes: list[str]
) -> Candidate | None:
    """A script's own name for its model, such as "baseline", need not be a library's."""
    with suppress(InputError):
        candidate = recognise(state, name.removeprefix("timm/"), size)
        notes.append(f"Took the architecture that the checkpoint names, {name}.")
        return candidate
    notes.append(f"The checkpoint names {name}, which is no library's model that its weights fit.")
    return None


def _library_presets(module: nn.Module) -> tuple[Preset, ...]:
    if type(module).__module__.startswith("torchvision."):
        with suppress(InputError):  # layers of the user's own
            return recognise(state_of(module), None).presets
    return ()


def _read(path: Path, trust: bool, safetensors: bool) -> Any:
    if safetensors:
        from safetensors.torch import load_file

        with refusing("it is a truncated or damaged safetensors file", "Copy it again."):
            return load_file(path)
    # A trusted pickle imports the user's classes, which live in the working directory.
    sys.path.insert(0, str(Path.cwd()) if trust else sys.path[0])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return unpickle(path, trust)
    finally:
        del sys.path[0]
