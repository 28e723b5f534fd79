"""A fitted scorer with its threshold: everything that turns features into a verdict."""

from dataclasses import dataclass

import numpy as np

from runtime.arrays import Features
from runtime.ops import Ops, Tensor
from runtime.scorers import Fused, Scorer
from runtime.threshold import Threshold

_WORST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Calibration:
    scorer_name: str
    scorer: Scorer
    threshold: Threshold
    false_alarm_rate: float
    network_hash: str

    @property
    def members(self) -> list[str]:
        return list(self.scorer.members.names) if isinstance(self.scorer, Fused) else []

    def judge(self, xp: Ops, x: Features[Tensor]) -> dict[str, Tensor]:
        """label, confidence, score and p_value; for `fused`, member_p_values too."""
        why = {}
        if isinstance(self.scorer, Fused):
            score, why["member_p_values"] = self.scorer.explain(xp, x)
        else:
            score = self.scorer.score(xp, x)
        confidence = xp.max(xp.softmax(x.logits))
        # Zero, unless something is NaN or infinite. Such an input is never accepted.
        total = xp.sum(xp.concat([xp.column(score), x.latent, x.logits]))
        broken = total - total
        score = xp.where_zero(broken, score, _WORST)
        return {
            "label": xp.argmax(x.logits),
            "confidence": xp.where_zero(broken, confidence, 0.0),
            "score": score,
            "p_value": self.threshold.p_value(xp, score),
            **why,
        }
