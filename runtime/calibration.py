"""A fitted scorer with its threshold: everything that turns features into a verdict."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array, Features
from runtime.scorers import Fused, Scorer
from runtime.scorers.ops import Ops, Tensor
from runtime.thresholds.threshold import Threshold

_WORST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Frames:
    """The camera frames that a standalone file takes. An empty size means the network's own."""

    size: tuple[int, ...] = ()  # width, height
    bgr: bool = False


@dataclass(frozen=True)
class SiteThreshold:
    """A threshold that was reset from a standalone file, which does not give up its scorer."""

    fit_id: str
    threshold: Threshold
    false_alarm_rate: float


@dataclass(frozen=True)
class Calibration:
    scorer_name: str
    scorer: Scorer
    threshold: Threshold
    false_alarm_rate: float
    network_hash: str
    # Tells this fit of the scorer from every other, and stays when the threshold is reset.
    fit_id: str = ""
    # Files of version 1 do not say.
    frames: Frames | None = Frames()

    @classmethod
    def of_new_fit(
        cls,
        scorer_name: str,
        scorer: Scorer,
        threshold: Threshold,
        false_alarm_rate: float,
        network_hash: str,
        frames: Frames | None = None,
    ) -> "Calibration":
        fit_id = identify_fit(network_hash, scorer_name, [threshold.scores])
        return cls(
            scorer_name,
            scorer,
            threshold,
            false_alarm_rate,
            network_hash,
            fit_id,
            frames or Frames(),
        )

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


def identify_fit(network_hash: str, scorer_name: str, arrays: Iterable[Array]) -> str:
    """Return a digest of arrays that differ from one fit to the next."""
    digest = hashlib.sha256(f"{network_hash} {scorer_name}".encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
