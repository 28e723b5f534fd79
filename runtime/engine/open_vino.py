"""The OpenVINO back end, for `device="openvino"`. It runs on the CPU."""

import os
import sys
from collections import deque
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from runtime.arrays import Array
from runtime.engine.backend import Device, Model
from runtime.engine.open_vino_cut import body_and_rest
from runtime.engine.open_vino_input import keep_channels_last
from runtime.errors import InputError, needs_extra, refusing
from runtime.scorers.derived import BATCH_NORM
from runtime.system.cores import cores

BFLOAT16 = "OpenVINO's bf16"
# Importing this converter, which `import openvino` tries, reports the import to its makers.
_CONVERTER = "openvino.tools.ovc"


class OpenVino:
    """A `Backend` that runs one input at a time, since OpenVINO is fastest on fixed shapes."""

    on_host = True

    def __init__(self, model: Model, device: Device) -> None:
        if model.resizes_frames:
            raise InputError(
                f"{model.name} resizes frames, which OpenVINO does differently. "
                "Calibrate again without --frame-size, or open NAME.onnx instead."
            )
        self._name, self._threads = model.name, device.threads or cores()
        self._core, self._process = openvino_core()
        self._check_process()
        with refusing(f"{model.name} cannot be opened in OpenVINO", "Use the device cpu."):
            whole = self._core.read_model(model.content)
            self.input_shape = _shape(whole.input())
            self._outputs = [_name_of(output) for output in whole.outputs]
            self.output_shapes = dict(zip(self._outputs, map(_shape, whole.outputs), strict=True))
            whole.reshape([1, *self.input_shape[1:]])
            keep_channels_last(whole)
            half_type = _half_type(self._core)
            # The standalone file folds the tapped batch norms, and would round differently.
            is_final = model.precision == "fp32" and set(BATCH_NORM).isdisjoint(self._outputs)
            may_halve = is_final and device.arithmetic in (None, BFLOAT16)
            parts = body_and_rest(whole) if half_type and may_halve else None
        self._stages: list[tuple[Any, Any]] = [(whole, "f32")]
        self.arithmetic = "" if model.precision == "fp32" else f"OpenVINO's {model.precision}"
        if parts:
            self._stages, self.arithmetic = [(parts[0], half_type), (parts[1], "f32")], BFLOAT16
        # A compiled model runs one input at a time, so each thread that is running holds its own.
        self._idle: deque[list[_Stage]] = deque()

    def run(self, batch: Array) -> dict[str, Array]:
        """Return every output by name."""
        self._check_process()
        with refusing(f"{self._name} failed to run in OpenVINO"):
            try:
                stages = self._idle.pop()
            except IndexError:
                stages = [_Stage(self._compile(*stage)) for stage in self._stages]
            rows = [_run_stages(stages, batch[row : row + 1]) for row in range(len(batch))]
        self._idle.append(stages)
        arrays = rows[0] if len(rows) == 1 else map(np.concatenate, zip(*rows, strict=True))
        return dict(zip(self._outputs, arrays, strict=True))

    def _compile(self, stage: Any, number_type: str) -> Any:
        settings = {
            "INFERENCE_PRECISION_HINT": number_type,
            "INFERENCE_NUM_THREADS": self._threads,
            "ENABLE_CPU_PINNING": False,  # or every worker would take the same core
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        return self._core.compile_model(stage, "CPU", settings).create_infer_request()

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise InputError(
                "OpenVINO cannot be used by the forks of a process that has used it. "
                'Start the workers with multiprocessing.get_context("spawn").'
            )


class _Stage:
    """A compiled model. Writing into its own buffers saves 0.2 ms over passing it the arrays."""

    def __init__(self, request: Any) -> None:
        self._request = request
        self._buffers = [tensor.data for tensor in request.input_tensors]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the outputs, which the next run overwrites."""
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer[...] = array
        outputs: Sequence[Array] = self._request.infer(share_outputs=True).to_tuple()
        return outputs


def _run_stages(stages: list[_Stage], one_input: Array) -> list[Array]:
    arrays: Sequence[Array] = [one_input]
    for stage in stages:
        arrays = stage.run(arrays)
    return [array.copy() for array in arrays]


@cache
def openvino_core() -> tuple[Any, int]:
    """Return OpenVINO's entry point, and the process that it belongs to."""
    hide = _CONVERTER not in sys.modules
    if hide:
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        with needs_extra("openvino"):
            import openvino
    finally:
        if hide:
            del sys.modules[_CONVERTER]
    return openvino.Core(), os.getpid()


def _half_type(core: Any) -> str | None:
    """OpenVINO prefers bf16 where the processor has instructions for it."""
    preferred = core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return "bf16" if preferred == "bf16" else None


def _shape(value: Any) -> list[Any]:
    return [size.get_length() if size.is_static else None for size in value.get_partial_shape()]


def _name_of(output: Any) -> str:
    """A value has several names where OpenVINO has dropped an Identity. Its Result has ours."""
    return str(output.get_node().get_friendly_name().removesuffix("/sink_port_0"))
