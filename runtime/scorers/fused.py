"""The default scorer: members that see different things, put on one scale and added."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("members")
@dataclass(frozen=True)
class Members(Scorer):
    """Several scorers side by side. Unlike any other scorer's, the score is [batch, members]."""

    names: tuple[str, ...] = stored("names")
    scorers: tuple[Scorer, ...] = stored("scorers")

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for scorer in self.scorers for name in scorer.reads))

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return xp.concat([xp.column(scorer.score(xp, x)) for scorer in self.scorers])


@stored_as("fused")
@dataclass(frozen=True)
class Fused(Scorer):
    """Each member passes through two piecewise-linear curves that share their knots.

    One gives its weighted share of the score, and the other its log p-value. A member's score
    fills the segments between its knots from the left, and each full segment adds its rise.
    """

    members: Members = stored("members")
    # Each of these is [members, segments].
    starts: Array = stored("starts")
    slopes: Array = stored("slopes")  # 1 / width
    score_rises: Array = stored("score_rises")
    log_p_rises: Array = stored("log_p_rises")
    # The score of an input that is below every member's first knot.
    floor: float = stored("floor")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.members.reads

    @property
    def member_names(self) -> tuple[str, ...]:
        return self.members.names

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return self.combine(xp, self.members.score(xp, x))

    def explain(self, xp: Ops, x: Features[Tensor]) -> dict[str, Tensor]:
        """Return the score, [batch], and each member's p-value, [batch, members]."""
        return self.explain_members(xp, self.members.score(xp, x))

    def explain_members(self, xp: Ops, member_scores: Tensor) -> dict[str, Tensor]:
        """Return the same from the members' scores, [batch, members]."""
        filled = _filled(xp, member_scores, self.starts, self.slopes)
        p_values = xp.exp(xp.sum(filled * self.log_p_rises))
        return {"score": self._total(xp, filled), "member_p_values": p_values}

    def combine(self, xp: Ops, member_scores: Tensor) -> Tensor:
        """Return the score, [batch], from the members' scores, [batch, members]."""
        return self._total(xp, _filled(xp, member_scores, self.starts, self.slopes))

    def _total(self, xp: Ops, filled: Tensor) -> Tensor:
        return xp.sum(xp.sum(filled * self.score_rises)) + self.floor


@stored_as("taught")
@dataclass(frozen=True)
class Taught(Scorer):
    """The larger of the default's score and one that also knows the user's outliers.

    That one adds weighted members to the default's, and passes through a piecewise-linear curve
    onto the default's scale. Teaching therefore never lowers an input's score.
    """

    default: Fused = stored("default")
    weights: Array = stored("weights")  # [members]
    # Each of these is [segments], as in Fused.
    starts: Array = stored("starts")
    slopes: Array = stored("slopes")
    rises: Array = stored("rises")
    floor: float = stored("floor")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.default.reads

    @property
    def member_names(self) -> tuple[str, ...]:
        return self.default.member_names

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return self.combine(xp, self.default.members.score(xp, x))

    def explain(self, xp: Ops, x: Features[Tensor]) -> dict[str, Tensor]:
        """Return the score, [batch], and each member's p-value, [batch, members]."""
        member_scores = self.default.members.score(xp, x)
        explained = self.default.explain_members(xp, member_scores)
        return explained | {"score": self._joined(xp, explained["score"], member_scores)}

    def combine(self, xp: Ops, member_scores: Tensor) -> Tensor:
        """Return the score, [batch], from the members' scores, [batch, members]."""
        return self._joined(xp, self.default.combine(xp, member_scores), member_scores)

    def _joined(self, xp: Ops, own: Tensor, member_scores: Tensor) -> Tensor:
        taught = own + xp.matmul(member_scores, self.weights)
        on_scale = xp.matmul(_filled(xp, taught, self.starts, self.slopes), self.rises) + self.floor
        return xp.max(xp.concat([xp.column(own), xp.column(on_scale)]))


def _filled(xp: Ops, scores: Tensor, starts: Array, slopes: Array) -> Tensor:
    """How much of each segment a score fills, from 0 to 1, along a further axis."""
    return xp.clip((xp.column(scores) - starts) * slopes, 0.0, 1.0)
