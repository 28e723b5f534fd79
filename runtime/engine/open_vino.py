"""The OpenVINO back end, for `device="openvino"`. It runs on the CPU."""

import os
import sys
from collections import deque
from functools import cache
from typing import Any

import numpy as np

from runtime.arrays import Array
from runtime.engine.backend import Device, Model
from runtime.errors import InputError, needs_extra, refusing
from runtime.system.cores import cores

BFLOAT16 = "OpenVINO's bf16"
# Importing this converter, which `import openvino` tries, reports the import to its makers.
_CONVERTER = "openvino.tools.ovc"
_OUR_SCOPE = "ood/"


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
            half_type = _half_type(self._core)
            may_halve = model.precision == "fp32" and device.arithmetic in (None, BFLOAT16)
            parts = _body_and_rest(whole) if half_type and may_halve else None
        self._stages: list[tuple[Any, Any]] = [(whole, "f32")]
        self.arithmetic = "" if model.precision == "fp32" else f"OpenVINO's {model.precision}"
        if parts:
            self._stages, self.arithmetic = [(parts[0], half_type), (parts[1], "f32")], BFLOAT16
        # A compiled model runs one input at a time, so each thread that is running holds its own.
        self._idle: deque[list[Any]] = deque()

    def run(self, batch: Array) -> dict[str, Array]:
        """Return every output by name."""
        self._check_process()
        with refusing(f"{self._name} failed to run in OpenVINO"):
            try:
                requests = self._idle.pop()
            except IndexError:
                requests = [self._compile(*stage) for stage in self._stages]
            rows = [_run_stages(requests, batch[row : row + 1]) for row in range(len(batch))]
        self._idle.append(requests)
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


def _run_stages(requests: list[Any], one_input: Array) -> list[Array]:
    arrays = [np.ascontiguousarray(one_input)]
    for request in requests:
        arrays = list(request.infer(arrays, share_outputs=True).values())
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


def _body_and_rest(whole: Any) -> tuple[Any, Any] | None:
    """Cut the model where oodgate's own nodes read the classifier's, so that those keep float32.

    Returns None for a model that is only a head.
    """
    from openvino import Model as Graph
    from openvino import opset13

    ordered, varying = whole.get_ordered_ops(), set(whole.get_parameters())
    for node in ordered:
        sources = {value.get_node() for value in node.input_values()}
        if sources & varying:
            varying.add(node)
    body, outputs = set(), {output.get_node().input_value(0) for output in whole.outputs}
    for node in reversed(ordered):
        if node not in varying or node.get_type_name() in ("Result", "Parameter"):
            continue
        inner = [value for value in node.outputs() if value not in outputs]
        is_foreign = any(not n.startswith(_OUR_SCOPE) for value in inner for n in value.get_names())
        if is_foreign or any(reader.get_node() in body for reader in _readers(node.outputs())):
            body.add(node)
    if not body:
        return None

    source, cut, inputs = whole.get_parameters()[0], [], []
    for value in (v for node in ordered if node in body or node == source for v in node.outputs()):
        if readers := [reader for reader in _readers([value]) if reader.get_node() not in body]:
            cut.append(value)
            inputs.append(opset13.parameter(value.get_partial_shape(), value.get_element_type()))
            for reader in readers:
                reader.replace_source_output(inputs[-1].output(0))
    return Graph(cut, [source]), Graph(whole.get_results(), inputs)


def _readers(values: list[Any]) -> list[Any]:
    return [reader for value in values for reader in value.get_target_inputs()]


def _shape(value: Any) -> list[Any]:
    return [size.get_length() if size.is_static else None for size in value.get_partial_shape()]


def _name_of(output: Any) -> str:
    """A value has several names where OpenVINO has dropped an Identity. Its Result has ours."""
    return str(output.get_node().get_friendly_name().removesuffix("/sink_port_0"))
