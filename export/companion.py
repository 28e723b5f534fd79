"""Load the companion that the options name, rewrite it and put it into the network."""

import onnx_ir as ir

from export.options import Options
from export.passes.attach_companion import attach_companion
from export.passes.batch_norm import fold_batch_norm, spell_out_batch_norm
from export.passes.image_input import take_bytes
from export.passes.repeat_tokens import repeat_tokens
from export.passes.simplify import simplify
from runtime.arrays import Array

# A multiple of the usual patch sizes, 14 and 16.
_USUAL_SIDE = 112


def add_companion(model: ir.Model, options: Options, probes: Array) -> dict[str, Array]:
    """Add the output `companion`, and return what the self-check should find there for `probes`."""
    if options.companion is None:
        return {}
    from export.sources.companion import load_companion

    companion = load_companion(options.companion, options.companion_size or _USUAL_SIDE)
    guest = companion.source.model
    simplify(guest)
    take_bytes(
        guest, companion.recipe, companion.mean, companion.std, channels_last=False, bgr=False
    )
    if options.target == "cuda":
        repeat_tokens(guest)
    # Any batch norm that stayed would be taken for one of the network's own.
    fold_batch_norm(guest, tapped=[])
    spell_out_batch_norm(guest)
    attach_companion(model, guest)
    return {"companion": companion.features(probes)}
