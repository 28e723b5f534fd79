"""Maps under which Mahalanobis distance becomes Euclidean distance."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import NUMPY, Ops, Tensor, squared_length


@stored_as("whitening")
@dataclass(frozen=True)
class Whitening:
    """(x - centre) @ W, where W W^T is the precision matrix.

    W is `matrix` [D, D]. With far fewer images than dimensions it is cheaper to apply as
    scale * I - matrix @ matrix^T, with `matrix` [D, rank].
    """

    centre: Array = stored("centre")
    matrix: Array = stored("matrix")
    scale: float | None = stored("scale", default=None)

    def __call__(self, x: Tensor, xp: Ops = NUMPY) -> Tensor:
        centred = x - self.centre
        if self.scale is None:
            return xp.matmul(centred, self.matrix)
        return centred * self.scale - xp.matmul(xp.matmul(centred, self.matrix), self.matrix.T)


@stored_as("points")
@dataclass(frozen=True)
class Points:
    """Whitened points [count, D], with half their squared lengths."""

    points: Array = stored("points")
    half_squares: Array = stored("half_squares")

    def closeness(self, xp: Ops, x: Tensor) -> Tensor:
        """Return (|x|^2 - d^2) / 2, [batch, count], for the distance d from x to each point."""
        return xp.matmul(x, self.points.T) - self.half_squares

    def nearest(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the squared distance to the nearest point, [batch]."""
        return squared_length(xp, x) - 2.0 * xp.max(self.closeness(xp, x))
