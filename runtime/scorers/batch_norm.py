"""Scorers on the batch-norm statistics, after "Detecting out-of-distribution samples using
low-order deep feature statistics"."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.scorer import Scorer
from runtime.scorers.whitening import Points

# The features that each choice of `which` reads.
STATISTICS = {"mean": ("bn_mean",), "std": ("bn_std",), "both": ("bn_mean", "bn_std")}


def statistics(xp: Ops, x: Features[Tensor], which: str) -> Tensor:
    """Return the chosen statistics, [batch, layers], or both side by side."""
    chosen = [x[name] for name in STATISTICS[which]]
    return xp.concat(chosen) if len(chosen) > 1 else chosen[0]


@stored_as("bn-logistic")
@dataclass(frozen=True)
class BnLogistic(Scorer):
    """The log odds of being an outlier: (statistics - centre) . weights + bias."""

    which: str = stored("which")
    centre: Array = stored("centre")
    weights: Array = stored("weights")
    bias: float = stored("bias")

    @property
    def reads(self) -> tuple[str, ...]:
        return STATISTICS[self.which]

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return xp.matmul(statistics(xp, x, self.which) - self.centre, self.weights) + self.bias


@stored_as("bn-one-class")
@dataclass(frozen=True)
class BnOneClass(Scorer):
    """-log sum over support vectors s of alpha_s exp(-gamma |x - s|^2), a one-class SVM.

    The logarithm ranks as the SVM's decision function does, but far outliers do not all tie.
    `scale` holds the standardisation and sqrt(2 gamma).
    """

    which: str = stored("which")
    centre: Array = stored("centre")
    scale: Array = stored("scale")
    support: Points = stored("support")
    log_alpha: Array = stored("log_alpha")

    @property
    def reads(self) -> tuple[str, ...]:
        return STATISTICS[self.which]

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        scaled = (statistics(xp, x, self.which) - self.centre) * self.scale
        kernels = self.support.closeness(xp, scaled) + self.log_alpha
        return 0.5 * squared_length(xp, scaled) - xp.log_sum_exp(kernels)
