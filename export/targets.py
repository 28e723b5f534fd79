"""The passes that rewrite a simplified graph, in order, for each hardware target."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from export.graph import claim_name
from export.input_spec import InputSpec
from export.options import Options
from export.passes.batch_norm import Layer, fold_batch_norm, spell_out_batch_norm
from export.passes.bn_taps import add_bn_taps
from export.passes.channel_taps import add_channel_taps
from export.passes.enlarge_gates import enlarge_gates
from export.passes.free_batch import free_batch
from export.passes.head import expose_latent
from export.passes.image_input import take_bytes
from export.passes.pad_channels import pad_channels
from export.passes.picture_taps import add_picture_taps
from export.passes.repeat_tokens import repeat_tokens
from export.passes.winograd import use_winograd
from runtime.inputs.recipes import ImageRecipe


@dataclass(frozen=True)
class Rewrite:
    """The graph that the passes change in place, and what they need to know about it."""

    model: ir.Model
    spec: InputSpec
    # The batch norms to tap.
    layers: list[Layer]
    logit_count: int
    options: Options

    @property
    def fp32(self) -> bool:
        return self.options.precision == "fp32"


@dataclass(frozen=True)
class Pass:
    """A step of the rewrite, which runs `when` that holds."""

    run: Callable[[Rewrite], object]
    when: Callable[[Rewrite], bool] = lambda _: True


def _take_input(job: Rewrite) -> None:
    spec = job.spec
    if isinstance(spec.recipe, ImageRecipe):
        take_bytes(job.model, spec.recipe, spec.mean, spec.std, spec.channels_last, spec.bgr)
    else:
        claim_name(job.model.graph, job.model.graph.inputs[0], "input")


# Every target starts by getting the network's input and its first two outputs.
_FIRST = (
    Pass(lambda job: free_batch(job.model)),
    Pass(lambda job: expose_latent(job.model, job.logit_count)),
    Pass(_take_input),
)
_LAST = (
    Pass(lambda job: use_winograd(job.model), when=lambda job: job.options.winograd),
    Pass(lambda job: add_picture_taps(job.model), when=lambda job: job.spec.takes_images),
)
_PLAIN = (
    *_FIRST,
    Pass(lambda job: fold_batch_norm(job.model, job.layers)),
    Pass(lambda job: add_bn_taps(job.model, job.layers)),
    Pass(lambda job: add_channel_taps(job.model)),
    *_LAST,
)

PASSES: dict[str, tuple[Pass, ...]] = {
    "x86": (
        *_FIRST,
        Pass(lambda job: fold_batch_norm(job.model, job.layers)),
        Pass(lambda job: pad_channels(job.model), when=lambda job: job.fp32),
        Pass(lambda job: enlarge_gates(job.model), when=lambda job: job.fp32),
        Pass(lambda job: add_bn_taps(job.model, job.layers)),
        Pass(lambda job: add_channel_taps(job.model)),
        *_LAST,
    ),
    "arm": _PLAIN,
    "cuda": (
        *_FIRST,
        Pass(lambda job: repeat_tokens(job.model), when=lambda job: job.spec.takes_images),
        Pass(lambda job: fold_batch_norm(job.model, job.layers, scale_first=job.fp32)),
        Pass(lambda job: add_bn_taps(job.model, job.layers, few_kernels=True)),
        Pass(lambda job: add_channel_taps(job.model, few_kernels=True)),
        Pass(
            lambda job: spell_out_batch_norm(job.model),
            when=lambda job: job.options.precision != "int8",
        ),
        *_LAST,
    ),
    "openvino": _PLAIN,
}


def apply_passes(job: Rewrite) -> None:
    """Run the passes of the target that the options name."""
    for step in PASSES[job.options.target]:
        if step.when(job):
            step.run(job)
