"""Keep the image's channels last in OpenVINO, whose convolutions want them so.

The files put the channels first, which suits onnxruntime. OpenVINO would do that and then undo it
twice, which is a fifth of a MobileNetV3's time. A transpose right before a convolution is free.
"""

from typing import Any

import numpy as np

_STEPS = ("Transpose", "Convert", "Multiply", "Add")
_NORMALISATION = ("ood.input.scale", "ood.input.shift")


def keep_channels_last(whole: Any) -> None:
    """Rebuild the steps from bytes to normalised floats, if the model starts with just those."""
    from openvino import opset13

    named = {name: node for node in whole.get_ops() for name in _names(node)}
    steps = _input_steps(whole.get_parameters()[0])
    if not steps or not named.keys() >= set(_NORMALISATION):
        return
    image, grey_levels, normalised = steps[0], steps[2], steps[4]
    shape = np.array(image.get_output_shape(0))

    def rows() -> Any:
        """Arithmetic is slow on three values at a time, so each row becomes one vector."""
        return opset13.convert(opset13.reshape(image, [1, shape[1], -1], False), "f32")

    def replace(old: Any, new_rows: Any) -> None:
        planes = opset13.transpose(opset13.reshape(new_rows, shape, False), [0, 3, 1, 2])
        for reader in old.output(0).get_target_inputs():
            reader.replace_source_output(planes.output(0))

    scale, shift = (np.resize(named[name].data, shape[2] * shape[3]) for name in _NORMALISATION)
    replace(normalised, opset13.add(opset13.multiply(rows(), scale), shift))
    replace(grey_levels, rows())


def _input_steps(image: Any) -> list[Any] | None:
    steps = [image]
    for kind in _STEPS:
        readers = [reader.get_node() for reader in steps[-1].output(0).get_target_inputs()]
        ours = [node for node in readers if node.get_friendly_name().startswith("ood/input/")]
        if [node.get_type_name() for node in ours] != [kind]:
            return None
        steps += ours
    return steps


def _names(node: Any) -> set[str]:
    return {name for value in node.outputs() for name in value.get_names()}
