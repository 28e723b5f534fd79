"""Find the architecture that a state dict fits exactly."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from torch import nn

from export.architectures.candidate import Candidate, State, Weightless, mismatch
from export.architectures.cifar_weights import cifar_candidates
from export.architectures.libraries import (
    timm_candidate,
    torchvision_candidate,
    torchvision_candidates,
    torchvision_names,
)
from runtime.errors import InputError, refusing

_DETECTOR_PARTS = {"rpn", "roi_heads", "aux_classifier", "bbox_head", "decode_head", "fpn"}
_HOW = "Name it with --arch: a torchvision or timm name, or module:callable."


def recognise(state: State, arch: str | None) -> Candidate:
    """Return the architecture `arch`, or without it, the one known one that fits."""
    if arch is not None:
        return _user_defined(arch, state) if ":" in arch else _named(arch, state)
    for candidates in (cifar_candidates, torchvision_candidates):
        fitting = [c for bare in _unprefixed(state) for c in _fitting(candidates(bare))]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            names = " or ".join(f"--arch {c.name.split()[-1]}" for c in fitting)
            raise InputError(f"its weights fit several architectures. Choose one: {names}.")
    if _DETECTOR_PARTS & {part for key in state for part in key.split(".")}:
        raise InputError("it is a detector or segmenter. Only classifiers are supported.")
    raise InputError(f"its weights ({next(iter(state))}, ...) fit no known architecture. {_HOW}")


def _unprefixed(state: State) -> Iterator[State]:
    """The state dict, then each version of it with one more common prefix removed."""
    yield state
    # A wrapper's own loose buffers, such as class weights, go with its prefix.
    while len({key.partition(".")[0] for key in state if "." in key}) == 1:
        state = {key.partition(".")[2]: tensor for key, tensor in state.items() if "." in key}
        yield state


def _mismatch(candidate: Candidate) -> str:
    with Weightless():
        return mismatch(candidate.build().state_dict(), candidate.state)


def _fitting(candidates: Iterable[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if not _mismatch(candidate)]


def _named(arch: str, state: State) -> Candidate:
    import timm

    makers = []
    if arch in torchvision_names():
        makers.append(torchvision_candidate)
    if timm.is_model(arch):
        makers.append(timm_candidate)
    if not makers:
        raise InputError(f"--arch {arch} is neither a torchvision nor a timm model name.")
    candidates = [make(arch, bare) for make in makers for bare in _unprefixed(state)]
    with refusing(f"--arch {arch} cannot be built"):
        return _closest({_mismatch(candidate): candidate for candidate in reversed(candidates)})


def _user_defined(arch: str, state: State) -> Candidate:
    module_name, _, attribute = arch.partition(":")
    # Console scripts, unlike `python -m`, do not search the working directory.
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = getattr(importlib.import_module(module_name.removesuffix(".py")), attribute)()
    except Exception as error:
        raise InputError(
            f"--arch {arch} failed: {error}. It must name a function or class that is importable "
            "from the working directory and builds the model without arguments."
        ) from error
    finally:
        del sys.path[0]
    if not isinstance(module, nn.Module):
        raise InputError(f"--arch {arch} returned {type(module).__name__}, not an nn.Module.")
    own = module.state_dict()
    candidates = [Candidate(arch, lambda: module, bare) for bare in _unprefixed(state)]
    return _closest({mismatch(own, candidate.state): candidate for candidate in candidates})


def _closest(by_mismatch: dict[str, Candidate]) -> Candidate:
    problem = min(by_mismatch, key=len)
    if problem:
        raise InputError(f"its weights do not fit {by_mismatch[problem].name}: {problem}.")
    return by_mismatch[problem]
