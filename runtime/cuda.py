"""Run on CUDA by replaying captured CUDA graphs, since kernel launches dominate small batches."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.arrays import Array


def cuda_provider(gpu: int) -> tuple[str, dict[str, Any]]:
    # TF32 keeps 10 bits of each product, which would move scores away from their calibration.
    # With enable_cuda_graph, onnxruntime refuses a model with compute nodes left on the CPU.
    return "CUDAExecutionProvider", {"device_id": gpu, "use_tf32": 0, "enable_cuda_graph": 1}


@dataclass(frozen=True)
class _Capture:
    """A graph replays fixed addresses, so each batch size owns its buffers."""

    staging: Array
    input: Any
    outputs: list[Any]
    binding: Any
    options: Any


class ReplayRunner:
    def __init__(self, session: Any, device_type: str, device_id: int) -> None:
        self._session = session
        self._device = (device_type, device_id)
        self._captures: dict[int, _Capture] = {}
        # onnxruntime keeps captured graphs per thread and does not let two runs share buffers,
        # so one thread makes every call.
        self._thread = ThreadPoolExecutor(1)

    def run(self, batch: Array) -> list[Array]:
        return self._thread.submit(self._run, batch).result()

    def _run(self, batch: Array) -> list[Array]:
        rows = len(batch)
        # Padding to a power of two bounds the number of captured graphs.
        size = 1 << (rows - 1).bit_length()
        if size not in self._captures:
            self._captures[size] = self._bind(np.zeros((size, *batch.shape[1:]), batch.dtype))
        capture = self._captures[size]
        if rows < size:
            capture.staging[:rows] = batch
            batch = capture.staging
        capture.input.update_inplace(np.ascontiguousarray(batch))
        capture.binding.synchronize_inputs()
        self._session.run_with_iobinding(capture.binding, capture.options)
        capture.binding.synchronize_outputs()
        return [output.numpy()[:rows].copy() for output in capture.outputs]

    def _bind(self, staging: Array) -> _Capture:
        from onnxruntime import OrtValue, RunOptions

        name = self._session.get_inputs()[0].name
        options = RunOptions()
        options.add_run_config_entry("gpu_graph_id", "-1")  # -1 runs without capturing
        examples = self._session.run(None, {name: staging}, options)

        binding = self._session.io_binding()
        buffer = OrtValue.ortvalue_from_numpy(staging.copy(), *self._device)
        binding.bind_ortvalue_input(name, buffer)
        outputs = [OrtValue.ortvalue_from_numpy(array, *self._device) for array in examples]
        for output, value in zip(self._session.get_outputs(), outputs, strict=True):
            binding.bind_ortvalue_output(output.name, value)
        options = RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(len(staging)))
        return _Capture(staging, buffer, outputs, binding, options)
