"""Detection metrics, in percent. Inliers are the positive class, as in both papers."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from runtime.arrays import Array

METRICS = ("AUROC", "AUPR-in", "AUPR-out", "FPR95")


def measure(inliers: Array, outliers: Array) -> dict[str, float]:
    """Return METRICS, from scores that are higher for outliers."""
    scores = np.concatenate([inliers, outliers]).astype(np.float64)
    is_outlier = np.arange(len(scores)) >= len(inliers)
    values = {
        "AUROC": roc_auc_score(is_outlier, scores),
        "AUPR-in": average_precision_score(~is_outlier, -scores),
        "AUPR-out": average_precision_score(is_outlier, scores),
    }
    # The share of outliers accepted when 95% of the inliers are.
    values["FPR95"] = np.mean(outliers <= np.quantile(inliers, 0.95, method="inverted_cdf"))
    return {name: 100 * float(value) for name, value in values.items()}
