"""Each scorer's formula, written once against `ops`. calibrate.methods fits them.

Importing a scorer's module here is what lets calibration files hold it.
"""

from runtime.scorers import batch_norm, cdr, fused, knn, mahalanobis, members, softmax  # noqa: F401
from runtime.scorers.scorer import Scorer, score_all

__all__ = ["Scorer", "score_all"]
