"""What the rest of oodgate needs from an inference engine, and what users may ask of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from runtime.arrays import Array
from runtime.errors import InputError

Provider = str | tuple[str, dict[str, Any]]
Providers = Sequence[Provider]


@dataclass(frozen=True)
class Device:
    """Where to run a model. The first three are `Detector`'s `device`, `threads`, `providers`."""

    name: str = "cpu"
    threads: int | None = None
    providers: Providers | None = None
    # The `Backend.arithmetic` that a calibration needs. None takes the fastest.
    arithmetic: str | None = None

    def __post_init__(self) -> None:
        if self.providers and self.name != "cpu":
            raise InputError("Give either device or providers, not both.")
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads must be at least 1, not {self.threads}.")


@dataclass(frozen=True)
class Model:
    """An ONNX model with one input, and what a back end should know before it opens it."""

    content: bytes
    # What error messages call it.
    name: str = "The model"
    # The hardware that export laid it out for.
    target: str = "x86"
    resizes_frames: bool = False
    precision: str = "fp32"


class Backend(Protocol):
    """A model that is open on a device."""

    # Shapes start with the batch axis. A size that is not fixed is anything but an int.
    input_shape: list[Any]
    output_shapes: dict[str, list[Any]]
    # Whether it computes on the host's cores, and so competes with decoding and NumPy for them.
    # If not, it gets large batches, and is opened only once however many workers there are.
    on_host: bool
    # Empty if it gives onnxruntime's results but for rounding. Otherwise the name of its own
    # arithmetic, in which scores differ enough to need a calibration of their own.
    arithmetic: str

    def run(self, batch: Array) -> dict[str, Array]:
        """Return every output by name. Several threads may call this at once."""
