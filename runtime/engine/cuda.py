"""The CUDA back end, for `device="cuda"` and for `providers` that name CUDA."""

import sys
import warnings
from contextlib import redirect_stdout
from typing import Any

from runtime.arrays import Array
from runtime.engine.backend import Device, Model, Provider
from runtime.engine.cuda_graphs import GPU_LOCK, ReplayRunner, can_replay
from runtime.engine.session import FORKED, OPEN_SESSIONS, Session, import_onnxruntime, name_of
from runtime.errors import InputError

CUDA = "CUDAExecutionProvider"
_IF_OPERATORS_ARE_MISSING = (
    "If it has operators that CUDA lacks, as int8 does, use the CPU, or give Detector "
    'providers=["CUDAExecutionProvider"], which leaves those to the CPU.'
)


def open_cuda(model: Model, device: Device) -> CudaSession:
    """Open a model that was exported for CUDA in its fast form, and any other in full float32."""
    fast = model.target == "cuda"
    if model.resizes_frames and not fast:
        raise InputError(
            f"{model.name} resizes frames in a way that CUDA cannot. "
            "Export with --target cuda and calibrate again, or open NAME.onnx instead."
        )
    session = CudaSession(model, device, tf32=fast, nhwc=fast)
    if not fast:
        warnings.warn(
            f"{model.name} was exported for {model.target}, which can be several times as slow on "
            "a GPU. Export it with --target cuda, and calibrate again.",
            stacklevel=2,
        )
    return session


class CudaSession(Session):
    """A `Backend` on a GPU. It replays CUDA graphs, unless the user chose the providers."""

    def __init__(self, model: Model, device: Device, tf32: bool, nhwc: bool) -> None:
        """`tf32` rounds each factor of a product to 10 bits, and `nhwc` keeps channels last."""
        onnxruntime = import_onnxruntime("gpu")
        if any(session.inherited and not session.on_host for session in OPEN_SESSIONS):
            raise InputError(FORKED)
        if CUDA in onnxruntime.get_available_providers():
            with redirect_stdout(sys.stderr):  # it prints, and standard output may be CSV
                onnxruntime.preload_dlls()

        gpu = int(device.name.partition(":")[2] or 0)
        recent = can_replay(onnxruntime.__version__)
        # A CUDA graph cannot hold operators that run on the CPU, which `providers` allows.
        replay = recent and not device.providers
        settings = {"use_tf32": int(tf32), "enable_cuda_graph": int(replay)}
        if gpu:  # naming the default device makes onnxruntime print a warning about plugins
            settings["device_id"] = gpu
        if nhwc and recent:  # older builds may lack the option
            settings["prefer_nhwc"] = 1
        providers = [_with_settings(provider, settings) for provider in device.providers or [CUDA]]

        self._name = CUDA if device.providers else device.name
        remedy = "" if device.providers else _IF_OPERATORS_ARE_MISSING
        with GPU_LOCK:
            super().__init__(model, Device(threads=device.threads, providers=providers), remedy)
        self._replay = ReplayRunner(self._session, "cuda", gpu) if replay else None

    @property
    def _place(self) -> str:
        return self._name

    def _run(self, batch: Array) -> list[Array]:
        if self._replay:
            return self._replay.run(batch)
        with GPU_LOCK:
            return super()._run(batch)

    def _remedy_for(self, provider: str, present: list[str]) -> str:
        if provider != CUDA:
            return super()._remedy_for(provider, present)
        return (
            "It needs an NVIDIA driver, CUDA, cuDNN and the GPU build: "
            'pip uninstall onnxruntime && pip install "oodgate[gpu]"'
        )


def _with_settings(provider: Provider, settings: dict[str, Any]) -> Provider:
    """CUDA gets our settings, under any that the user gave."""
    if name_of(provider) != CUDA:
        return provider
    return CUDA, settings if isinstance(provider, str) else settings | provider[1]
