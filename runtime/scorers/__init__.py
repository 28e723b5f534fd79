"""Each scorer's formula, written against runtime.scorers.ops. calibrate.methods fits them."""

from runtime.scorers.batch_norm import BnLogistic, BnOneClass
from runtime.scorers.cdr import CdrKde, CdrMahalanobis, Posterior
from runtime.scorers.fused import Discriminants, Fused, Members
from runtime.scorers.knn import Knn
from runtime.scorers.mahalanobis import Gem, Mahalanobis
from runtime.scorers.scorer import Scorer, score_all
from runtime.scorers.softmax import Energy, GradNorm, MaxSoftmax
from runtime.scorers.whitening import Points, Whitening

# What a calibration file may hold. These classes' names and fields are part of its format.
PARTS: tuple[type, ...] = (
    *(BnLogistic, BnOneClass, CdrKde, CdrMahalanobis, Energy, Fused, Gem, GradNorm, Knn),
    *(Mahalanobis, MaxSoftmax, Discriminants, Members, Points, Posterior, Whitening),
)

__all__ = ["PARTS", "Fused", "Scorer", "score_all"]
