"""Put a second network into the graph, which sees the same image and adds the output `companion`.

Requires: both models take `image`. The companion's one output is [batch, width].
Ensures: all of the companion's nodes are named under SCOPE. Its own model is left empty.
"""

import onnx_ir as ir

from export.graph import Builder, ints, prune, sizes
from export.passes.frame_input import FILTERS
from export.passes.image_input import grey_levels

SCOPE = "ood/companion"


def attach_companion(model: ir.Model, companion: ir.Model) -> None:
    """Stretch the network's image to the companion's size, and run the companion on that."""
    graph, guest = model.graph, companion.graph
    add, image = Builder(graph, SCOPE), grey_levels(graph)
    _, height, width, _ = (size or 0 for size in sizes(guest.inputs[0]))
    if sizes(graph.inputs[0])[1:3] != [height, width]:
        size = ints(height, width)
        image = add("Resize", image, None, None, size, axes=[2, 3], **FILTERS["bicubic"])
    # A grey image becomes three channels as it is normalised.
    grey_levels(guest).replace_all_uses_with(image)
    # A transformer's class token reads the input too, for its batch size alone.
    guest.inputs[0].replace_all_uses_with(graph.inputs[0])

    output, nodes, constants = guest.outputs.pop(), list(guest), list(guest.initializers.values())
    guest.initializers.clear()
    guest.remove(nodes)
    parts: list[ir.Node | ir.Value] = [*nodes, *constants, *(x for n in nodes for x in n.outputs)]
    for part in parts:
        part.name = f"{SCOPE}/own/{part.name}"
    graph.initializers.update({value.name or "": value for value in constants})
    graph.extend(nodes)
    add.output(output, "companion", ir.DataType.FLOAT, sizes(output)[1] or 0)
    prune(model)
