"""Scorers on the batch-norm statistics, after "Detecting out-of-distribution samples using
low-order deep feature statistics"."""

from dataclasses import dataclass

from runtime.arrays import Array, Features
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.whitening import Points

STATISTICS = ("mean", "std", "both")


def statistics(xp: Ops, x: Features[Tensor], which: str) -> Tensor:
    if which == "both":
        return xp.concat([x.bn_mean, x.bn_std])
    return x.bn_mean if which == "mean" else x.bn_std


@dataclass(frozen=True)
class BnLogistic:
    """The log odds of being an outlier: (statistics - centre) . weights + bias."""

    which: str
    centre: Array
    weights: Array
    bias: float

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return xp.sum((statistics(xp, x, self.which) - self.centre) * self.weights) + self.bias


@dataclass(frozen=True)
class BnOneClass:
    """-log sum over support vectors s of alpha_s exp(-gamma |x - s|^2), a one-class SVM.

    The logarithm ranks as the SVM's decision function does, but far outliers do not all tie.
    `scale` holds the standardisation and sqrt(2 gamma).
    """

    which: str
    centre: Array
    scale: Array
    support: Points
    log_alpha: Array

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        scaled = (statistics(xp, x, self.which) - self.centre) * self.scale
        kernels = self.support.closeness(xp, scaled) + self.log_alpha
        return 0.5 * squared_length(xp, scaled) - xp.log_sum_exp(kernels)
