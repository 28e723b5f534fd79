"""Detection metrics, in percent. Inliers are the positive class, as in both papers."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from runtime.arrays import Array

METRICS = ("AUROC", "AUPR-in", "AUPR-out", "FPR95")


def measure(inliers: Array, outliers: Array) -> dict[str, float]:
    """From scores that are higher for outliers."""
    scores = np.concatenate([inliers, outliers]).astype(np.float64)
    is_outlier = np.arange(len(scores)) >= len(inliers)
    values = {
        "AUROC": roc_auc_score(is_outlier, scores),
        "AUPR-in": average_precision_score(~is_outlier, -scores),
        "AUPR-out": average_precision_score(is_outlier, scores),
    }
    for percent in (95, 97, 99):
        # The share of outliers accepted when this share of inliers is.
        cutoff = np.quantile(inliers, percent / 100, method="inverted_cdf")
        values[f"FPR{percent}"] = np.mean(outliers <= cutoff)
    return {name: 100 * float(value) for name, value in values.items()}
