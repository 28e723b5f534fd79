"""Run on CUDA by replaying captured CUDA graphs, since kernel launches dominate small batches."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.arrays import Array

# While onnxruntime captures a graph, a CUDA call from any other thread fails and spoils it.
GPU_LOCK = threading.Lock()
_ALIGNMENT = 256  # cudaMalloc's, which kernels may count on


def can_replay(version: str) -> bool:
    """Return whether this onnxruntime replays CUDA graphs safely.

    Before 1.30, a run at another batch size overwrites host memory that a captured Concat reads
    on every replay (onnxruntime pull request 32121).
    """
    return tuple(map(int, version.split(".")[:2])) >= (1, 30)


@dataclass(frozen=True)
class _Buffers:
    """A graph replays fixed addresses, so each batch size owns its buffers."""

    staging: Array
    input: Any
    # All outputs lie in one buffer, because each copy from the device has a fixed cost.
    outputs: Any
    layout: np.dtype[np.void]
    binding: Any
    options: Any


class ReplayRunner:
    """Runs an onnxruntime session on buffers that stay in place, as a captured graph needs."""

    def __init__(self, session: Any, device_type: str, device_id: int) -> None:
        self._session = session
        self._device = (device_type, device_id)
        self._names = [output.name for output in session.get_outputs()]
        self._buffers: dict[int, _Buffers] = {}
        # onnxruntime captures anew for each thread, and keeps those graphs for good. So only two
        # threads call it: the one that opened the session, and one that serves all the others.
        self._owner = threading.current_thread()
        self._deputy = ThreadPoolExecutor(1)

    def run(self, batch: Array) -> list[Array]:
        """Return the session's outputs, in order."""
        if threading.current_thread() is self._owner:
            return self._run(batch)
        return self._deputy.submit(self._run, batch).result()

    def _run(self, batch: Array) -> list[Array]:
        rows = len(batch)
        # Padding to a power of two bounds the number of captured graphs.
        size = 1 << (rows - 1).bit_length()
        with GPU_LOCK:
            if size not in self._buffers:
                self._buffers[size] = self._bind(np.zeros((size, *batch.shape[1:]), batch.dtype))
            buffers = self._buffers[size]
            if rows < size:
                buffers.staging[:rows] = batch
                batch = buffers.staging
            buffers.input.update_inplace(np.ascontiguousarray(batch))
            buffers.binding.synchronize_inputs()
            self._session.run_with_iobinding(buffers.binding, buffers.options)
            record = np.array(buffers.outputs.numpy()).view(buffers.layout)[0]
        return [record[name][:rows] for name in self._names]

    def _bind(self, staging: Array) -> _Buffers:
        from onnxruntime import OrtValue, RunOptions

        name = self._session.get_inputs()[0].name
        options = RunOptions()
        options.add_run_config_entry("gpu_graph_id", "-1")  # -1 runs without capturing
        examples = self._session.run(None, {name: staging}, options)
        padded = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in examples]
        *offsets, end = np.cumsum([0, *padded])
        formats = [(array.dtype, array.shape) for array in examples]
        layout = np.dtype(
            {"names": self._names, "formats": formats, "offsets": offsets, "itemsize": int(end)}
        )

        binding = self._session.io_binding()
        image = OrtValue.ortvalue_from_numpy(staging.copy(), *self._device)
        binding.bind_ortvalue_input(name, image)
        outputs = OrtValue.ortvalue_from_numpy(np.zeros(end, np.uint8), *self._device)
        for output, (dtype, shape), offset in zip(self._names, formats, offsets, strict=True):
            address = outputs.data_ptr() + int(offset)
            binding.bind_output(output, *self._device, dtype.type, shape, address)
        options = RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(len(staging)))
        return _Buffers(staging, image, outputs, layout, binding, options)
