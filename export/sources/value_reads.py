"""Catch a model whose Python code reads the values that it computes from its input.

A trace records tensor operations only. Whatever Python did with a value, such as choosing a branch
or counting a loop, is frozen as it happened for the example input, and is wrong for others.
Reading shapes or weights is harmless, because they are the same for every input.
"""

import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from runtime.errors import InputError

_VALUE_READS = {"__bool__", "__int__", "__index__", "__float__", "__complex__", "__contains__"}
_VALUE_READS |= {"item", "tolist", "numpy", "__array__", "__dlpack__"}
_VALUE_READS |= {"equal", "allclose", "is_nonzero", "__format__"}
# These copy the numbers out of a list of tensors, unseen by any operator or trace.
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_SIZE_READS = {"shape", "size", "numel", "nelement", "__len__", "__iter__"}
# Operators whose number of results depends on the values, as does indexing with a mask.
_SELECTIONS = ("nonzero", "masked_select", "unique", "_unique")


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Every tensor in nested tuples, lists and mappings, in order."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)


def run_without_value_reads(module: nn.Module, example: Tensor) -> None:
    """Run the module once, and raise InputError if its Python code reads the input's values."""
    flow = _Flow(example)
    reads = _Reads(flow)
    with torch.no_grad(), flow, reads:
        module(example)
    if reads.refusal:  # the model's own code caught it
        raise reads.refusal


class _Marks:
    """A set of tensors that goes by their memory, so that it holds their views too."""

    def __init__(self) -> None:
        self._storages: WeakSet[torch.UntypedStorage] = WeakSet()

    def add(self, value: Any) -> None:
        self._storages.update(self._storages_in(value))

    def any_in(self, value: Any) -> bool:
        return any(storage in self._storages for storage in self._storages_in(value))

    @staticmethod
    def _storages_in(value: Any) -> list[torch.UntypedStorage]:
        return [t.untyped_storage() for t in tensors_in(value) if t.layout == torch.strided]


class _Flow(TorchDispatchMode):
    """Follows the input's values through every operator, including those in scripted functions."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.from_input, self.sized_by_input = _Marks(), _Marks()
        self.from_input.add(example)
        self.scalars_taken = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = func.overloadpacket.__name__
        takes_only_the_shape = name.startswith("new_") or name.endswith("_like")
        if not takes_only_the_shape and self.from_input.any_in((args, kwargs)):
            self.from_input.add(result)
            if name == "_local_scalar_dense":
                self.scalars_taken += 1
            masks = [t for t in tensors_in(args[1:]) if t.dtype == torch.bool]
            if name.startswith(_SELECTIONS) or (name == "index" and self.from_input.any_in(masks)):
                self.sized_by_input.add(result)
        return result


class _Reads(TorchFunctionMode):
    """Stops the model where a value leaves torch for Python, since a loop on it may never end."""

    def __init__(self, flow: _Flow) -> None:
        self._flow = flow
        self.refusal: InputError | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":  # a property, such as `shape`
            name = getattr(func.__self__, "__name__", "")
        reads_value = name in _VALUE_READS and self._flow.from_input.any_in(args)
        reads_size = name in _SIZE_READS and self._flow.sized_by_input.any_in(args)
        lists = [a for a in (*args, *(kwargs or {}).values()) if isinstance(a, list | tuple)]
        copies_values = name in _CONSTRUCTORS and self._flow.from_input.any_in(lists)
        if reads_value or reads_size or copies_values:
            self.refusal = InputError(
                f"its code reads the input's values in Python ({_calling_line()}), so an exported "
                "graph would repeat one input's branch or number for all others. Use tensor "
                "operations such as torch.where, or move that step out of the model."
            )
            raise self.refusal
        taken_before = self._flow.scalars_taken
        result = func(*args, **kwargs or {})
        # A function that takes a tensor as a number, as torch.full does, passes its value on.
        if self._flow.scalars_taken > taken_before:
            self._flow.from_input.add(result)
        return result


def _calling_line() -> str:
    """The innermost line on the stack that is neither torch's nor this file's."""
    skipped = (Path(torch.__file__).parent, Path(__file__))
    for frame in reversed(traceback.extract_stack()):
        path = Path(frame.filename)
        if not any(path.is_relative_to(place) for place in skipped):
            return f"{path.name}, line {frame.lineno}"
    return "in torch"
