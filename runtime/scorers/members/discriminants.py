"""The formula of the members that learn from examples: of corruptions, and of real outliers."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.derived import (
    BATCH_NORM,
    CHANNEL_TAPS,
    channel_taps,
    log_statistics,
    unit_latent,
)
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("discriminants")
@dataclass(frozen=True)
class Discriminants(Scorer):
    """The score is a soft maximum of linear functions, one for each kind of example.

    They read the channel taps or else the batch-norm statistics, and may read the unit latent.
    """

    on_taps: Array | None = stored("on_taps")  # [all the taps' columns, kinds]
    on_statistics: Array | None = stored("on_statistics")  # [2 * layers, kinds]
    on_latent: Array | None = stored("on_latent")  # [D, kinds]
    bias: Array = stored("bias")  # [kinds]

    @property
    def reads(self) -> tuple[str, ...]:
        taps = () if self.on_taps is None else CHANNEL_TAPS
        statistics = () if self.on_statistics is None else BATCH_NORM
        latent = () if self.on_latent is None else ("latent",)
        return (*taps, *statistics, *latent)

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        total = self.bias
        if self.on_taps is not None:
            total = xp.matmul(x.once(channel_taps, xp), self.on_taps) + total
        if self.on_statistics is not None:
            total = xp.matmul(x.once(log_statistics, xp), self.on_statistics) + total
        if self.on_latent is not None:
            total = xp.matmul(x.once(unit_latent, xp), self.on_latent) + total
        return xp.log_sum_exp(total)
