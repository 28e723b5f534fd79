"""An architecture that a state dict might belong to, and whether it does."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from export.preprocessing.presets import Preset
from export.sources.source import Guesses

State = dict[str, Tensor]


@dataclass(frozen=True)
class Candidate:
    """An architecture, with the weights to try in it and its usual preprocessing."""

    name: str
    build: Callable[[], nn.Module]
    state: State  # under this architecture's key names
    presets: tuple[Preset, ...] = ()
    guesses: Guesses = field(default_factory=dict)

    def load(self) -> nn.Module:
        module = self.build()
        own = module.state_dict()
        # In place, because `own` carries version metadata that some modules insist on.
        own.update({key: self.state[key] for key in own.keys() & self.state.keys()})
        module.load_state_dict(own)
        return module


class DoesNotFitError(Exception):
    """A module that is being built already has layers that the weights lack."""


class Weightless(TorchFunctionMode):
    """Builds modules without allocating or initialising their weights.

    Unlike `torch.device("meta")`, it leaves alone the small tensors that RegNet computes with.
    Given a `state`, it gives up at the first layers that are not in it, so that hundreds of
    architectures can be tried in a second.
    """

    def __init__(self, state: State | None = None) -> None:
        super().__init__()
        self._shapes = Counter(tensor.shape for tensor in state.values()) if state else None
        # A head may have been replaced, and timm's builders make two layers just to try them.
        self._spare = 3

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not torch.empty:
            return func(*args, **(kwargs or {}))
        options: dict[str, Any] = {**(kwargs or {}), "device": "meta"}
        tensor = func(*args, **options)
        if self._shapes is not None and tensor.ndim > 1:
            self._shapes[tensor.shape] -= 1
            if self._shapes[tensor.shape] < 0:
                self._spare -= 1
            if self._spare < 0:
                raise DoesNotFitError
        return tensor


def mismatch(expected: Mapping[str, Tensor], state: State) -> str:
    """What keeps `state` from loading strictly, or an empty string."""
    own = {key for key in expected if not key.endswith("num_batches_tracked")}
    reshaped = [
        f"{key} {tuple(state[key].shape)} instead of {tuple(expected[key].shape)}"
        for key in own & state.keys()
        if state[key].shape != expected[key].shape
    ]
    kinds = {"missing": own - state.keys(), "extra": state.keys() - own, "misshapen": reshaped}
    return "; ".join(
        f"{len(keys)} {kind} ({', '.join(sorted(keys)[:3])}{', ...' if len(keys) > 3 else ''})"
        for kind, keys in kinds.items()
        if keys
    )
