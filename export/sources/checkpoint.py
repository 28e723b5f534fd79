"""Find the model, or its weights, in whatever a training script saved."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from export.architectures.candidate import State
from export.sources.unpickle import stands_for
from runtime.errors import InputError

_USUAL_KEYS = ("state_dict", "model", "net", "model_state_dict")
_EMA = re.compile(r"(^|[._])(ema|EMA)($|[._A-Z])|[a-z](Ema|EMA)($|[._A-Z])")
_WRAPPERS = re.compile(r"(^|(?<=\.))_orig_mod\.")


def find_model(saved: Any, weights: str | None) -> tuple[Any, list[str]]:
    """The state dict or module in `saved`, and notes on any choice that was made."""
    found = dict(_search(saved, "", depth=3))
    if not found:
        raise InputError(f"it holds no model weights, only a {type(saved).__name__}.")
    averaged = [key for key in found if _EMA.search(key)]
    plain = [key for key in found if key not in averaged]
    if weights and not (averaged if weights == "ema" else plain):
        raise InputError(f"it holds no {weights} weights. Leave out --weights.")
    keys = plain if weights == "plain" or not averaged else averaged
    keys = [key for key in keys if key.split(".")[-1] in _USUAL_KEYS] or keys
    if len(keys) > 1:
        raise InputError(f"it holds several models ({', '.join(keys)}). Save the one you want.")
    notes = []
    if averaged and plain:
        taken, other = ("EMA", "plain") if keys[0] in averaged else ("plain", "ema")
        notes.append(f"Took the {taken} weights ({keys[0]}); --weights {other} takes the others.")
    return found[keys[0]], notes


def is_module(value: object) -> bool:
    """Whether this is a module, or the stand-in for one."""
    return isinstance(value, nn.Module) or (bool(stands_for(value)) and "_modules" in vars(value))


def foreign_part(module: Any) -> str | None:
    """The first class or function in a module that was not loaded, if any."""
    if name := stands_for(module):
        return name
    for value in vars(module).values():
        inner = value.values() if isinstance(value, dict) else ()
        for part in (value, *inner, *(value if isinstance(value, list | tuple) else ())):
            if name := foreign_part(part) if is_module(part) else stands_for(part):
                return name
    return None


def state_of(found: Any) -> State:
    """Plain float32 weights, without the traces of wrappers and of training."""
    tensors = dict(_module_tensors(found, "")) if is_module(found) else found
    state = {
        _WRAPPERS.sub("", key): tensor.detach().float() if tensor.is_floating_point() else tensor
        for key, tensor in tensors.items()
        if isinstance(tensor, Tensor)
        and not key.endswith(("num_batches_tracked", "n_averaged"))
        and not re.match(r"(criterion|loss|loss_fn)\.", key)
    }
    if not state:
        raise InputError("it holds no model weights.")
    return state


def _search(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if is_module(value):
        yield path, value
    elif isinstance(value, Mapping) and depth:
        tensors = {k: v for k, v in value.items() if isinstance(k, str) and isinstance(v, Tensor)}
        if any(tensor.ndim > 1 and "weight" in key for key, tensor in tensors.items()):
            # Lightning keeps averaged weights in the same dict, under a prefix of their own.
            averaged = {k: v for k, v in tensors.items() if _EMA.search(k.split(".")[0])}
            if 0 < len(averaged) < len(tensors):
                yield f"{path}.{next(iter(averaged)).split('.')[0]}".lstrip("."), averaged
                tensors = {k: v for k, v in tensors.items() if k not in averaged}
            yield path, tensors
        else:
            for key, inner in value.items():
                yield from _search(inner, f"{path}.{key}".lstrip("."), depth - 1)


def _module_tensors(module: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    own = vars(module)
    for name, tensor in (own["_parameters"] | own["_buffers"]).items():
        if name not in own.get("_non_persistent_buffers_set", ()):
            yield prefix + name, tensor
    for name, child in own["_modules"].items():
        if child is not None:
            yield from _module_tensors(child, f"{prefix}{name}.")
