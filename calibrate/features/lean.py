"""Spare the altered copies the batch-norm statistics, which can take half a MobileNet's time."""

import onnx
import onnx_ir as ir

from export.graph import serialise
from export.passes.batch_norm import drop_statistics
from export.passes.finish import finish
from runtime.engine.network import Network
from runtime.scorers.derived import BATCH_NORM


def without_statistics(network: Network) -> Network:
    """Return a network that gives the other features faster, or else `network` itself.

    Without channel taps, the default scorer reads the statistics. In int8 and fp16, a network
    without them would round differently.
    """
    is_needless = {*BATCH_NORM, "early"} <= set(network.feature_names)
    if not is_needless or network.info.precision != "fp32":
        return network
    model = ir.from_proto(onnx.load_model_from_string(network.content))
    drop_statistics(model)
    finish(model, dict(model.metadata_props))
    return Network(network.path, network.device, serialise(model))
