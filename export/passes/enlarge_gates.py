"""Keep squeeze-and-excite gates in onnxruntime's blocked x86 layout.

A Mul that broadcasts leaves that layout, which copies the large tensor out and in again. A Mul of
equal shapes stays in it, and so does a nearest-neighbour Resize.

Requires: shapes inferred.
Ensures: the outputs are unchanged. The values under SCOPE have shapes that the file must keep.
"""

import numpy as np
import onnx_ir as ir

from export.graph import Builder, operand, prune, sizes

SCOPE = "gate"
_REPEAT = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


def enlarge_gates(model: ir.Model) -> None:
    """Repeat each gate to the size of the feature map that it multiplies."""
    add = Builder(model.graph, SCOPE)
    for node in [node for node in model.graph if node.op_type == "Mul"]:
        for index in (0, 1):
            gate, full = sizes(operand(node, index)), sizes(operand(node, 1 - index))
            known = len(full) == 4 and None not in full[1:]
            if known and gate == [None, full[1], 1, 1] != full:
                scales = np.array([1, 1, *full[2:]], np.float32)
                enlarged = add("Resize", operand(node, index), None, scales, **_REPEAT)
                # Shape inference loses the batch axis at a Resize, and the Mul needs to know it.
                enlarged.shape = ir.Shape(["batch", *full[1:]])
                enlarged.type = ir.TensorType(ir.DataType.FLOAT)
                node.replace_input_with(index, enlarged)
                break
    prune(model)
