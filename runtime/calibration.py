"""A fitted scorer with its threshold: everything that turns features into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.legend import Legend
from runtime.reasons import Reasons
from runtime.scorers import Scorer
from runtime.scorers.derived import predicted_class
from runtime.scorers.ops import Ops, Tensor
from runtime.streams.watch import STREAM_OUTPUTS, Watch
from runtime.thresholds.threshold import Threshold

# What a standalone file outputs beside features. `judge` gives all but `is_ood`.
VERDICT_OUTPUTS = (
    *("label", "confidence", "score", "p_value", "is_ood", "member_p_values", "reason"),
    *STREAM_OUTPUTS,
)

_WORST_SCORE = float(np.finfo(np.float32).max)


@stored_as("frames")
@dataclass(frozen=True)
class Frames:
    """The camera frames that a standalone file takes. An empty size means the network's own."""

    size: tuple[int, ...] = stored("size", default=())  # width, height
    bgr: bool = stored("bgr", default=False)


@stored_as("site-threshold")
@dataclass(frozen=True)
class SiteThreshold:
    """A threshold that was reset from a standalone file, which does not give up its scorer."""

    fit_id: str = stored("fit_id")
    threshold: Threshold = stored("threshold")
    false_alarm_rate: float = stored("false_alarm_rate")


@stored_as("calibration")
@dataclass(frozen=True)
class Calibration:
    """The content of NAME.ood.npz."""

    scorer_name: str = stored("scorer_name")
    scorer: Scorer = stored("scorer")
    threshold: Threshold = stored("threshold")
    false_alarm_rate: float = stored("false_alarm_rate")
    network_hash: str = stored("network_hash")
    # Tells this fit of the scorer from every other, and stays when the threshold is reset.
    fit_id: str = stored("fit_id")
    # Files of version 1 do not say.
    frames: Frames | None = stored("frames")
    # The names that the labels gave, for a network that has only class numbers. Otherwise empty.
    classes: tuple[str, ...] = stored("classes", default=())
    reasons: Reasons | None = stored("reasons", default=None)
    watch: Watch | None = stored("watch", default=None)
    # 64-bit digests of DATA's images, and of those of --ood and --accept.
    learnt: Array | None = stored("learnt", default=None)
    taught: Array | None = stored("taught", default=None)
    # The `Backend.arithmetic` that it was fitted in, and holds for.
    arithmetic: str = stored("arithmetic", default="")

    @property
    def reads(self) -> tuple[str, ...]:
        """The features that `judge` needs."""
        names = [name for p in (self.scorer, self.reasons, self.watch) if p for name in p.reads]
        return tuple(dict.fromkeys(("logits", "latent", *names)))

    def legend(self, classes: Sequence[str]) -> Legend:
        """Return what turns the results of `judge` into verdicts."""
        return Legend(classes, self.scorer.member_names, self.reasons.texts if self.reasons else ())

    def has_learnt(self, digests: Array) -> Array:
        """Return which of the images with these digests it is known to have been fitted on."""
        known = [own for own in (self.learnt, self.taught) if own is not None]
        return np.isin(digests, np.concatenate([digests[:0], *known]))

    def judge(self, xp: Ops, x: Features[Tensor]) -> dict[str, Tensor]:
        """Return label, confidence, score and p_value, each [batch], and what explains them."""
        explained = self.scorer.explain(xp, x)
        if self.reasons:
            explained["reason"] = self.reasons.choose(xp, x, explained)
        if self.watch:
            explained |= self.watch.outputs(xp, x)
        confidence = xp.max(xp.softmax(x.logits))
        # A number minus itself is zero, unless it is NaN or infinite. Such an input is flagged.
        total = xp.sum(xp.concat([xp.column(explained["score"]), x.latent, x.logits]))
        broken = total - total
        score = xp.where_zero(broken, explained["score"], _WORST_SCORE)
        return explained | {
            "label": x.once(predicted_class, xp),
            "confidence": xp.where_zero(broken, confidence, 0.0),
            "score": score,
            "p_value": self.threshold.p_value(xp, score),
        }
