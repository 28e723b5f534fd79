"""Cut an OpenVINO model where oodgate's own nodes read the classifier's.

OpenVINO has one number type for a whole model. In two parts, the classifier's body can run in bf16
while the taps, the head and the scorer keep float32.
"""

from typing import Any

_OUR_SCOPE = "ood/"


def body_and_rest(whole: Any) -> tuple[Any, Any] | None:
    """Return the two parts, which uses `whole` up, or None for a model that is only a head."""
    from openvino import Model, opset13

    _unshare_means(whole)
    ordered, body = whole.get_ordered_ops(), _body(whole)
    if not body:
        return None
    source, cut, inputs = whole.get_parameters()[0], [], []
    for value in (v for node in ordered if node in body or node == source for v in node.outputs()):
        if readers := [reader for reader in _readers([value]) if reader.get_node() not in body]:
            cut.append(value)
            inputs.append(opset13.parameter(value.get_partial_shape(), value.get_element_type()))
            for reader in readers:
                reader.replace_source_output(inputs[-1].output(0))
    return Model(cut, [source]), Model(whole.get_results(), inputs)


def _unshare_means(whole: Any) -> None:
    """OpenVINO merges a tap's mean with the classifier's own pooling of the same tensor.

    In bf16, that mean's rounding would swamp the variance of a nearly constant channel.
    """
    from openvino import opset13, passes

    passes.ConstantFolding().run_on_model(whole)  # which makes the axes constants
    body = _body(whole)
    for node in body:
        if node.get_type_name() == "ReduceMean":
            own = opset13.reduce_mean(*node.input_values(), node.get_keep_dims())
            for reader in _readers(node.outputs()):
                if reader.get_node() not in body:
                    reader.replace_source_output(own.output(0))


def _body(whole: Any) -> set[Any]:
    """The classifier's nodes that depend on the input, and all that lies on the way to them."""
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
    return body


def _readers(values: list[Any]) -> list[Any]:
    return [reader for value in values for reader in value.get_target_inputs()]
