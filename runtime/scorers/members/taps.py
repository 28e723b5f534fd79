"""The members that compare a feature with the calibration images, under one Gaussian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.derived import predicted_class
from runtime.scorers.ops import TINY, Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("tap-gaussian")
@dataclass(frozen=True)
class TapGaussian:
    """Class means and one pooled covariance of a feature, of low rank so that it is cheap to apply.

    The covariance has a variance of its own along each axis, and one for all other directions.
    """

    feature: str = stored("feature")
    centre: Array = stored("centre")  # [D]
    axes: Array = stored("axes")  # [D, rank], each divided by its standard deviation
    rest_precision: float = stored("rest_precision")
    # [rank]: 1 - rest_precision * variance, which takes each axis out of the rest again.
    axis_shares: Array = stored("axis_shares")
    # [K, rank]: twice the whitened class means. A class without images has zeros.
    doubled_means: Array = stored("doubled_means")
    squares: Array = stored("squares")  # [K]: the whitened means' squared lengths

    @cached_property
    def _square_weights(self) -> Array:
        return np.append(np.full_like(self.centre, self.rest_precision), self.axis_shares)

    def whiten(self, xp: Ops, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the whitened coordinates, [batch, rank], and the whole squared length, [batch]."""
        centred = vectors - self.centre
        white = xp.matmul(centred, self.axes)
        both = xp.concat([centred, white])
        return white, xp.matmul(both * both, self._square_weights)

    def excess(self, xp: Ops, white: Tensor, classes: Tensor) -> Tensor:
        """Return the squared distance to these classes' means, less that to the centre, [batch]."""
        products = xp.dot(white, xp.lookup(self.doubled_means, classes))
        return xp.lookup(self.squares, classes) - products


def _whitened(xp: Ops, x: Features[Tensor], gaussian: TapGaussian) -> tuple[Tensor, Tensor]:
    return gaussian.whiten(xp, x[gaussian.feature])


def _excess(xp: Ops, x: Features[Tensor], gaussian: TapGaussian) -> Tensor:
    white, _ = x.once(_whitened, xp, gaussian)
    return gaussian.excess(xp, white, x.once(predicted_class, xp))


@dataclass(frozen=True)
class _OnTap(Scorer):
    gaussian: TapGaussian = stored("gaussian")

    @property
    def reads(self) -> tuple[str, ...]:
        return ("logits", self.gaussian.feature)


@stored_as("tap-distance")
@dataclass(frozen=True)
class TapDistance(_OnTap):
    """The squared Mahalanobis distance to the predicted class, over that class's typical one."""

    typical: Array = stored("typical")  # [K]

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        _, square = x.once(_whitened, xp, self.gaussian)
        distance = square + x.once(_excess, xp, self.gaussian)
        return distance / xp.lookup(self.typical, x.once(predicted_class, xp))


@stored_as("tap-class")
@dataclass(frozen=True)
class TapClass(_OnTap):
    """The squared distance to the predicted class, less that to the centre of the classes.

    It is a relative Mahalanobis distance, after Ren et al. 2021, with one covariance for both.
    """

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return x.once(_excess, xp, self.gaussian)


@stored_as("tap-neighbours")
@dataclass(frozen=True)
class TapNeighbours(_OnTap):
    """Minus the sum of the k largest cosines with whitened calibration images."""

    references: Array = stored("references")  # [rank, count], columns of unit length
    k: int = stored("k")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        white, square = x.once(_whitened, xp, self.gaussian)
        nearest = xp.largest(xp.matmul(white, self.references), self.k)
        return -xp.sum(nearest) / xp.sqrt(xp.abs(square) + TINY)
