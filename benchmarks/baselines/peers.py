"""pytorch-ood's one-pass detectors, at their default settings, on features already extracted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.detection.evaluation import Score
from runtime.arrays import Array
from runtime.errors import needs_extra
from runtime.features import Features

with needs_extra("peers"):
    from pytorch_ood import detector as peer

__all__ = ["PREFIX", "fit_peers", "peer"]

PREFIX = "pytorch-ood "


def fit_peers(
    features: Features[Array], labels: Array, weight: Array, bias: Array
) -> dict[str, Score]:
    """Fit each detector to the features. `weight` and `bias` are the linear head's."""
    head = nn.Linear(weight.shape[1], len(weight)).requires_grad_(False)
    head.weight.copy_(torch.tensor(weight))
    head.bias.copy_(torch.tensor(bias))
    latent = torch.from_numpy(features.latent)
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    same = nn.Identity()
    # ViM has no default. Its authors keep half the dimensions, which a few images cannot span.
    principal = min(weight.shape[1], len(latent)) // 2

    fitted: dict[str, Any] = {
        "Mahalanobis": peer.Mahalanobis(same),
        "RMD": peer.RMD(same),
        "KNN": peer.KNN(same, k=min(50, len(latent))),
        "KNN, k = 5": peer.KNN(same, k=5),
        "ViM": peer.ViM(same, principal, head.weight, head.bias),
        "fDBD": peer.fDBD(same, head),
        "NCI": peer.NCI(same, head),
        "NNGuide": peer.NNGuide(same, head),
    }
    on_latent = {
        name: d.fit_features(latent, classes).predict_features for name, d in fitted.items()
    }
    # Both papers shape the pooled latent, which is a feature map of one position.
    for name, shaper in {"SCALE": peer.SCALE, "ASH": peer.ASH}.items():
        detector = shaper(same, nn.Sequential(nn.Flatten(), head))
        on_latent[name] = lambda z, d=detector: d.predict_feature_maps(z[:, :, None, None].clone())
    on_logits = {"MSP": peer.MaxSoftmax, "energy": peer.EnergyBased, "GEN": peer.GEN}
    return {
        **{
            PREFIX + n: partial(_score, d(same).predict_logits, "logits")
            for n, d in on_logits.items()
        },
        **{
            PREFIX + name: partial(_score, predict, "latent") for name, predict in on_latent.items()
        },
    }


def _score(predict: Callable[[Tensor], Tensor], field: str, features: Features[Array]) -> Array:
    # In slices, because its Mahalanobis builds a matrix of batch x batch.
    with torch.no_grad():
        parts = torch.from_numpy(getattr(features, field)).split(256)
        return torch.cat([predict(part) for part in parts]).nan_to_num(1e30).numpy()
