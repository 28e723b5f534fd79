"""Say in an operator's words why an input would be flagged. calibrate.reasons fits the rules."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.picture import PICTURE, log_picture
from runtime.scorers.derived import side_by_side
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.whitening import Points

# The reason that a calibration without rules gives, such as one of format version 1.
UNEXPLAINED = "unfamiliar"


@stored_as("examples")
@dataclass(frozen=True)
class Examples:
    """Some images of each --ood set, to tell which set an input resembles."""

    features: tuple[str, ...] = stored("features")
    # The good images' mean and spread of those features, side by side.
    centre: Array = stored("centre")
    scale: Array = stored("scale")
    references: Points = stored("references")
    columns: Array = stored("columns")  # [sets, count a set]: each set's references
    reaches: Array = stored("reaches")  # [sets]: the squared distance that counts as alike

    def likeness(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        """Return [batch, sets], positive only for the nearest set, if that is within its reach."""
        standard = (side_by_side(xp, x, self.features) - self.centre) / self.scale
        closeness = xp.max(xp.take(self.references.closeness(xp, standard), self.columns))
        distances = xp.column(squared_length(xp, standard)) - 2.0 * closeness
        behind_the_nearest = xp.column(xp.max(closeness)) - closeness
        return 1.0 - distances / self.reaches - behind_the_nearest


@stored_as("reasons")
@dataclass(frozen=True)
class Reasons:
    """Linear rules, of which the first that holds gives the reason. Rule 0 stands where none does.

    A rule holds if its weighted sum of the evidence is above its bar. The evidence is the logarithm
    of `picture`, the likeness to each --ood set, and the logarithm of each member's p-value.
    """

    texts: tuple[str, ...] = stored("texts")  # [rules]; several may give one reason
    # Each is [its evidence, rules], or None where there is no such evidence.
    on_picture: Array | None = stored("on_picture")
    on_examples: Array | None = stored("on_examples")
    on_members: Array | None = stored("on_members")
    bars: Array = stored("bars")  # [rules]
    examples: Examples | None = stored("examples")

    @property
    def reads(self) -> tuple[str, ...]:
        """The features that `choose` needs."""
        picture = () if self.on_picture is None else (PICTURE,)
        return (*picture, *(self.examples.features if self.examples else ()))

    def choose(self, xp: Ops, x: Features[Tensor], explained: dict[str, Tensor]) -> Tensor:
        """Return each input's place in `texts`, [batch]. `explained` is what the scorer gave."""
        sums = []
        if self.on_picture is not None:
            sums.append(xp.matmul(x.once(log_picture, xp), self.on_picture))
        if self.examples and self.on_examples is not None:
            sums.append(xp.matmul(self.examples.likeness(xp, x), self.on_examples))
        if self.on_members is not None:
            sums.append(xp.matmul(xp.log(explained["member_p_values"]), self.on_members))
        total = sum(sums[1:], sums[0]) if sums else xp.column(explained["score"]) * 0.0
        return xp.first_above(total, self.bars)
