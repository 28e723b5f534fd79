"""Open an ONNX model on the device that was asked for, or say why that cannot be."""

import ctypes
import os
import re
import sys
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Any

from runtime.arrays import Array
from runtime.engine.cuda import CUDA, GPU_LOCK, ReplayRunner, can_replay, cuda_provider
from runtime.errors import InputError, MissingExtraError, brief, needs_extra, refusing
from runtime.system.cores import cores, cores_are_limited

Providers = Sequence[str | tuple[str, dict[str, Any]]]
_CPU = "CPUExecutionProvider"
_MIXED = (
    "If it has operators that CUDA lacks, as int8 does, use the CPU, or give Detector "
    'providers=["CUDAExecutionProvider"], which leaves those to the CPU.'
)
_FORKED = (
    "A GPU that a process has used cannot be used by its forks. "
    'Start the workers with multiprocessing.get_context("spawn").'
)


def uses_cuda(device: str, providers: Providers | None) -> bool:
    return device != "cpu" or CUDA in map(_name_of, providers or ())


class Session:
    """A model with one input. `run` may be called from several threads at once, and after a fork.

    On CUDA, `tf32` rounds each factor of a product to 10 bits, and `nhwc` keeps channels last.
    """

    # Set in a fork of the process that opened it on an accelerator.
    _lost_gpu = False

    def __init__(
        self,
        model: bytes,
        device: str = "cpu",
        threads: int | None = None,
        providers: Providers | None = None,
        name: str = "The model",
        tf32: bool = False,
        nhwc: bool = False,
    ) -> None:
        if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
            raise InputError(f"device must be cpu, cuda or cuda:N, not {device!r}.")
        if providers and device != "cpu":
            raise InputError("Give either device or providers, not both.")
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}.")
        cuda = uses_cuda(device, providers)
        onnxruntime = _import_onnxruntime(cuda)
        gpu = int(device.partition(":")[2] or 0)
        recent = can_replay(onnxruntime.__version__)
        # A CUDA graph cannot hold operators that run on the CPU, which `providers` allows.
        replay = recent and device != "cpu"
        ours = cuda_provider(gpu, replay, tf32, nhwc and recent)
        self._providers = [_completed(p, ours) for p in providers or [CUDA if cuda else _CPU]]
        wanted = list(map(_name_of, self._providers))
        _require(wanted, onnxruntime.get_available_providers(), "is not in this onnxruntime")
        if cuda and any(session._lost_gpu for session in _SESSIONS):
            raise InputError(_FORKED)
        if cuda and hasattr(onnxruntime, "preload_dlls"):
            with redirect_stdout(sys.stderr):  # it prints, and standard output may be CSV
                onnxruntime.preload_dlls()

        self.accelerated = wanted != [_CPU]
        self._model, self._threads = model, threads
        self._lock: AbstractContextManager[object] = GPU_LOCK if cuda else nullcontext()
        self._failure = f"{name} failed to run"
        place = wanted[0] if providers else device
        problem = f"{name} cannot be opened as an ONNX model on {place}"
        with self._lock, refusing(problem, _MIXED if device != "cpu" else ""):
            self._session = self._start()
            self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
            self.shapes: dict[str, list[Any]] = {
                output.name: output.shape for output in self._session.get_outputs()
            }
            self.outputs = list(self.shapes)
            self._input: str = self._session.get_inputs()[0].name
            self.input_shape: list[Any] = self._session.get_inputs()[0].shape
        _require(wanted, self._session.get_providers(), "did not start")
        self._replay = ReplayRunner(self._session, "cuda", gpu) if replay else None
        _SESSIONS.add(self)

    def run(self, batch: Array) -> dict[str, Array]:
        with refusing(self._failure):
            if self._session is None:
                if self._lost_gpu:
                    raise InputError(_FORKED)
                self._session = self._start()
            if self._replay:
                arrays = self._replay.run(batch)
            else:
                with self._lock:
                    arrays = self._session.run(self.outputs, {self._input: batch})
        return dict(zip(self.outputs, arrays, strict=True))

    def _start(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Left to itself, onnxruntime starts a thread on every physical core of the machine.
        options.intra_op_num_threads = self._threads or (cores() if cores_are_limited() else 0)
        options.log_severity_level = 3 if self.accelerated else 4
        # Threads that spin between runs would take the cores from decoding and from the scorers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(
            self._model, options, providers=self._providers, enable_fallback=False
        )
        session.disable_fallback()
        return session

    def _leave_to_parent(self) -> None:
        """A fork has none of onnxruntime's threads, and freeing a session waits for them.

        So the inherited session is never freed, and the next run starts another.
        """
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._session, self._replay)))
        self._session = self._replay = None
        self._lost_gpu = self.accelerated


_SESSIONS: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _after_fork() -> None:
    for session in _SESSIONS:
        session._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _import_onnxruntime(cuda: bool) -> Any:
    try:
        with needs_extra("gpu" if cuda else "cpu"):
            import onnxruntime
    except ImportError as error:
        if isinstance(error, MissingExtraError):
            raise
        raise MissingExtraError(
            f"onnxruntime is installed, but does not load ({brief(error)}). "
            'Before version 1.19 it needs NumPy 1: upgrade it, or run: pip install "numpy<2"'
        ) from error
    return onnxruntime


def _name_of(provider: str | tuple[str, dict[str, Any]]) -> str:
    return provider if isinstance(provider, str) else provider[0]


def _completed(
    provider: str | tuple[str, dict[str, Any]], cuda: tuple[str, dict[str, Any]]
) -> str | tuple[str, dict[str, Any]]:
    """CUDA gets our settings, under any that the user gave."""
    if _name_of(provider) != CUDA:
        return provider
    return cuda if isinstance(provider, str) else (CUDA, cuda[1] | provider[1])


def _require(wanted: list[str], present: list[str], problem: str) -> None:
    for provider in wanted:
        if provider not in present:
            remedy = f"Working providers: {', '.join(present)}."
            if provider == CUDA:
                remedy = (
                    "It needs an NVIDIA driver, CUDA, cuDNN and the GPU build: "
                    'pip uninstall onnxruntime && pip install "oodgate[gpu]"'
                )
            raise InputError(f"{provider} {problem}. {remedy}")
