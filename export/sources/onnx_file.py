"""Someone else's ONNX file."""

from pathlib import Path

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from export.graph import IR_VERSION, OPSET, sizes
from export.sources import ultralytics
from export.sources.onnx_variants import take_floats_for_bytes, to_usual_form, zip_map_presets
from export.sources.source import Source, at_any_batch
from runtime.engine.backend import Model
from runtime.engine.session import Session
from runtime.errors import InputError, refusing
from runtime.system.files import check_readable


def load_onnx(path: Path) -> Source:
    """Read an ONNX classifier with one input, and bring it to our opset."""
    with refusing("it is not a checkpoint or an ONNX model, or it is truncated", "Copy it again."):
        proto = onnx.load_model_from_string(path.read_bytes())
        if not proto.graph.node or not proto.opset_import:
            raise ValueError("no graph")
    if any(entry.key == "ood.format_version" for entry in proto.metadata_props):
        raise InputError("it is already exported. Next, run `python -m calibrate` on it.")
    stored = {
        ExternalDataInfo(t).location for t in proto.graph.initializer if uses_external_data(t)
    }
    for location in sorted(stored):
        if not (path.parent / location).is_file():
            raise InputError(f"its weights are in {location}, which is missing. Put it beside it.")
        check_readable(path.parent / location)
    with refusing("its external weights cannot be read"):
        onnx.load_external_data_for_model(proto, str(path.parent))
    # New onnx releases stamp files with IR versions that onnxruntime does not know yet.
    proto.ir_version = min(proto.ir_version, IR_VERSION)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [value for value in proto.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise InputError(f"it has {len(inputs)} inputs. Only models with one input are supported.")
    del proto.graph.input[:]
    proto.graph.input.extend(inputs)
    proto.ir_version = max(proto.ir_version, 4)  # before 4, weights had to be inputs too
    presets = ultralytics.presets_in({entry.key: entry.value for entry in proto.metadata_props})
    presets += zip_map_presets(proto) + take_floats_for_bytes(proto.graph)
    notes = to_usual_form(proto)

    session = Session(Model(proto.SerializeToString(), name="it"))
    model = ir.from_proto(_at_opset(proto))
    fixed = next(iter(sizes(model.graph.inputs[0])), None)
    run = at_any_batch(lambda batch: list(session.run(batch).values()), fixed)
    return Source(model, "ONNX model", run, presets, notes)


def _at_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    version = max(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    if version == OPSET:
        return proto
    with refusing(f"its opset {version} cannot be converted", f"Export it with opset {OPSET}."):
        proto = onnx.inliner.inline_local_functions(proto)
        used = {node.op_type for node in proto.graph.node if not node.domain}
        if newer := [("", op) for op in sorted(used) if not onnx.defs.has(op, OPSET)]:
            # Such operators, Gelu for one, are defined in terms of older ones.
            proto = onnx.inliner.inline_selected_functions(
                onnx.shape_inference.infer_shapes(proto), newer, inline_schema_functions=True
            )
        return onnx.version_converter.convert_version(proto, OPSET)
