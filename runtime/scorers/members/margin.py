"""The member that asks how far the predicted class stands out from its rivals."""

from dataclasses import dataclass

import numpy as np

from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.derived import latent_length, top_logit
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("margin")
@dataclass(frozen=True)
class Margin(Scorer):
    """The score is (log sum exp(the next `rivals` logits) - max(l)) / |z|.

    It is zero near a boundary between classes, and negative away from it.
    """

    reads = ("logits", "latent")

    rivals: int = stored("rivals")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        leading = xp.largest(x.logits, self.rivals + 1)
        rivals = xp.log_sum_exp(xp.take(leading, np.arange(1, self.rivals + 1)))
        return (rivals - x.once(top_logit, xp)) / x.once(latent_length, xp)
