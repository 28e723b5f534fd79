"""The back ends, by the name that users give as `device`."""

import re
from collections.abc import Callable

from runtime.engine.backend import Backend, Device, Model
from runtime.engine.cuda import CUDA, open_cuda
from runtime.engine.open_vino import OpenVino
from runtime.engine.session import Session, name_of
from runtime.errors import InputError

# The keys are patterns, in which N stands for a number.
BACKENDS: dict[str, Callable[[Model, Device], Backend]] = {
    "cpu": Session,
    "openvino": OpenVino,
    "cuda": open_cuda,
    "cuda:N": open_cuda,
}


def open_backend(model: Model, device: Device) -> Backend:
    """Open `model` on `device`. Nothing falls back to another device."""
    pattern = re.sub(r":\d+$", ":N", device.name)
    if pattern not in BACKENDS or device.name.endswith(":N"):
        raise InputError(f"device must be one of {', '.join(BACKENDS)}, not {device.name!r}.")
    if CUDA in map(name_of, device.providers or ()):
        return open_cuda(model, device)
    return BACKENDS[pattern](model, device)
