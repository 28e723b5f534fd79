"""Maps under which Mahalanobis distance becomes Euclidean distance."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.scorers.ops import NUMPY, Ops, Tensor, squared_length


@dataclass(frozen=True)
class Whitening:
    """(x - centre) @ W, where W W^T is the precision matrix.

    W is `matrix` [D, D]. With far fewer images than dimensions it is cheaper to apply as
    scale * I - matrix @ matrix^T, with `matrix` [D, rank].
    """

    centre: Array
    matrix: Array
    scale: float | None = None

    def __call__(self, x: Tensor, xp: Ops = NUMPY) -> Tensor:
        centred = x - self.centre
        if self.scale is None:
            return xp.matmul(centred, self.matrix)
        return centred * self.scale - xp.matmul(xp.matmul(centred, self.matrix), self.matrix.T)


@dataclass(frozen=True)
class Points:
    """Whitened points [count, D], with half their squared lengths."""

    points: Array
    half_squares: Array

    def closeness(self, xp: Ops, x: Tensor) -> Tensor:
        """[batch, count]: (|x|^2 - d^2) / 2, where d is the distance from x to each point."""
        return xp.matmul(x, self.points.T) - self.half_squares

    def nearest(self, xp: Ops, x: Tensor) -> Tensor:
        """The squared distance to the nearest point."""
        return squared_length(xp, x) - 2.0 * xp.max(self.closeness(xp, x))
