"""Open an ONNX model on the device that was asked for, or say why that cannot be."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from runtime.arrays import Array
from runtime.cuda import GPU_LOCK, ReplayRunner, can_replay, cuda_provider
from runtime.errors import InputError, needs_extra, refusing

Providers = Sequence[str | tuple[str, dict[str, Any]]]
_MIXED = (
    "If it has operators that CUDA lacks, as int8 does, use the CPU, or give Detector "
    'providers=["CUDAExecutionProvider"], which leaves those to the CPU.'
)


class Session:
    """A model with one input. `run` may be called from several threads at once.

    On CUDA, `tf32` rounds each factor of a product to 10 bits, and `nhwc` keeps channels last.
    """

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
        cuda = device != "cpu"
        with needs_extra("gpu" if cuda else "cpu"):
            import onnxruntime

        gpu = int(device.partition(":")[2] or 0)
        replay = cuda and can_replay(onnxruntime.__version__)
        chosen = providers or [
            cuda_provider(gpu, replay, tf32, nhwc) if cuda else "CPUExecutionProvider"
        ]
        wanted = [p if isinstance(p, str) else p[0] for p in chosen]
        _require(wanted, onnxruntime.get_available_providers(), "is not in this onnxruntime")
        if cuda and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 3 if cuda or providers else 4
        # Threads that spin between runs would take the cores from decoding and from the scorers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with (
            GPU_LOCK if cuda else nullcontext(),
            refusing(f"{name} cannot be opened as an ONNX model on {device}", _MIXED * cuda),
        ):
            self._session = onnxruntime.InferenceSession(
                model, options, providers=chosen, enable_fallback=False
            )
            self._session.disable_fallback()
            self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
            self.shapes: dict[str, list[Any]] = {
                o.name: o.shape for o in self._session.get_outputs()
            }
            self.outputs = list(self.shapes)
            self._input: str = self._session.get_inputs()[0].name
            self.input_shape: list[Any] = self._session.get_inputs()[0].shape
        _require(wanted, self._session.get_providers(), "did not start")
        self._failure = f"{name} failed to run"
        self._replay = ReplayRunner(self._session, "cuda", gpu) if replay else None
        self.accelerated = wanted != ["CPUExecutionProvider"]

    def run(self, batch: Array) -> dict[str, Array]:
        with refusing(self._failure):
            if self._replay:
                arrays = self._replay.run(batch)
            else:
                arrays = self._session.run(self.outputs, {self._input: batch})
        return dict(zip(self.outputs, arrays, strict=True))


def _require(wanted: list[str], present: list[str], problem: str) -> None:
    for provider in wanted:
        if provider not in present:
            remedy = f"Working providers: {', '.join(present)}."
            if provider == "CUDAExecutionProvider":
                remedy = (
                    "It needs an NVIDIA driver, CUDA, cuDNN and the GPU build: "
                    'pip uninstall onnxruntime && pip install "oodgate[gpu]"'
                )
            raise InputError(f"{provider} {problem}. {remedy}")
