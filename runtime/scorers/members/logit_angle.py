"""The member that measures confidence which a merely large latent cannot give."""

from dataclasses import dataclass

from runtime.features import Features
from runtime.formats.stored import stored_as
from runtime.scorers.derived import latent_length, top_logit
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("logit-angle")
@dataclass(frozen=True)
class LogitAngle(Scorer):
    """The score is -max(l) / |z|, for the logits l and the latent z."""

    reads = ("logits", "latent")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return -x.once(top_logit, xp) / x.once(latent_length, xp)
