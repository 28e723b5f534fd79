"""Find the architecture that a state dict fits."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from export.architectures.candidate import Candidate, State, Weightless, mismatch
from export.architectures.changes import ACTIVATIONS, STEMS, apply_changes
from export.architectures.cifar_weights import cifar_candidates
from export.architectures.libraries import (
    Size,
    timm_candidate,
    timm_candidates,
    torchvision_candidate,
    torchvision_candidates,
    torchvision_names,
)
from runtime.errors import InputError, refusing

_DETECTOR_PARTS = {"rpn", "roi_heads", "aux_classifier", "bbox_head", "decode_head", "fpn"}
_HOW = "Name it with --arch: a torchvision or timm name, or module:callable."


@dataclass(frozen=True)
class _Fit:
    """A candidate with its changes, and what a build without weights showed."""

    candidate: Candidate
    problem: str
    # The layers, as torch prints them. Candidates that print alike compute alike.
    layers: str = ""


def recognise(state: State, arch: str | None, size: Size = None) -> Candidate:
    """Return the architecture `arch`, or without it, the known one that fits.

    If several fit, it is the plainest, and its `guesses` name the others. `size` is the input's,
    if it is known.
    """
    if arch is not None:
        return _user_defined(arch, state) if ":" in arch else _named(arch, state, size)
    for bare in _unprefixed(state):
        for candidate in cifar_candidates(bare):
            with Weightless():
                if not mismatch(candidate.build().state_dict(), candidate.state):
                    return candidate
    for candidates in (torchvision_candidates, timm_candidates):
        distinct: dict[str, Candidate] = {}
        for bare in _unprefixed(state):
            for candidate in candidates(bare, size):
                with suppress(Exception):  # mostly DoesNotFitError; any model may refuse a size
                    fit = _fit(candidate, (), hurry=candidates is timm_candidates)
                    if not fit.problem:
                        distinct.setdefault(fit.layers, fit.candidate)
        if distinct:
            first, *others = distinct.values()
            names = [fit.name.split()[-1].partition("+")[0] for fit in (first, *others)]
            return replace(first, guesses=first.guesses | {"arch": names}) if others else first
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


def _fit(candidate: Candidate, named: Sequence[str], hurry: bool = False) -> _Fit:
    """`named` are the choices that --arch makes. With `hurry`, a misfit raises at once."""
    with Weightless(candidate.state if hurry else None):
        module = candidate.build()
    with Weightless():
        choices = apply_changes(module, candidate.state, named)

    def build() -> nn.Module:
        built = candidate.build()
        apply_changes(built, candidate.state, named)
        return built

    problem = mismatch(module.state_dict(), candidate.state)
    open_parts = {"arch": set(STEMS), "head": set(ACTIVATIONS)}
    for name in named:
        if not any(name in open_parts[part] for part in choices):
            problem = problem or f"they have no new stem or head that +{name} applies to"
    base = "+".join([candidate.name.split()[-1], *named])
    guesses = {
        part: [f"{base}+{choice}" for choice in choices[part]]
        for part in choices
        if open_parts[part].isdisjoint(named)
    }
    name = "+".join([candidate.name, *named, *(choices[part][0] for part in guesses)])
    return _Fit(replace(candidate, name=name, build=build, guesses=guesses), problem, repr(module))


def _named(arch: str, state: State, size: Size) -> Candidate:
    import timm

    name, *named = arch.split("+")
    makers = []
    if name in torchvision_names():
        makers.append(torchvision_candidate)
    if timm.is_model(name):
        makers.append(timm_candidate)
    if not makers:
        raise InputError(f"--arch {name} is neither a torchvision nor a timm model name.")
    if unknown := set(named) - {*STEMS, *ACTIVATIONS}:
        known = ", ".join([*ACTIVATIONS, *STEMS])
        raise InputError(f"--arch {arch} has the unknown +{min(unknown)}. Choose from: {known}.")
    if any(sum(choice in part for choice in named) > 1 for part in (STEMS, ACTIVATIONS)):
        raise InputError(f"--arch {arch} names two stems or two activations. Leave out one.")
    candidates = [make(name, bare, size) for make in makers for bare in _unprefixed(state)]
    with refusing(f"--arch {arch} cannot be built"):
        fits = [_fit(candidate, named) for candidate in candidates]
    return _closest({fit.problem: fit.candidate for fit in reversed(fits)})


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
