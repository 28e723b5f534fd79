"""An architecture that a state dict might belong to, and whether it does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from export.options import Preset

State = dict[str, Tensor]


@dataclass(frozen=True)
class Candidate:
    """An architecture, with the weights to try in it and its usual preprocessing."""

    name: str
    build: Callable[[], nn.Module]
    state: State  # under this architecture's key names
    preset: Preset | None = None

    def load(self) -> nn.Module:
        module = self.build()
        own = module.state_dict()
        # In place, because `own` carries version metadata that some modules insist on.
        own.update({key: self.state[key] for key in own.keys() & self.state.keys()})
        module.load_state_dict(own)
        return module


class Weightless(TorchFunctionMode):
    """Builds modules without allocating or initialising their weights.

    Unlike `torch.device("meta")`, it leaves alone the small tensors that RegNet computes with.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **(kwargs or {}) | ({"device": "meta"} if func is torch.empty else {}))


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
