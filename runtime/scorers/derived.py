"""Values that several scorers derive from the features. `Features.once` computes each one once."""

from runtime.features import Features
from runtime.scorers.ops import Ops, Tensor, length, squared_length
from runtime.scorers.whitening import Whitening

BATCH_NORM = ("bn_mean", "bn_std")
CHANNEL_TAPS = ("early", "deep", "levels")
# Keeps the logarithm of a blank frame's deviation finite.
_LEAST_STD = 1e-3


def predicted_class(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return the number of the class with the largest logit, [batch]."""
    return xp.argmax(x.logits)


def top_logit(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return the largest logit, [batch]."""
    return xp.max(x.logits)


def latent_length(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return the latent's Euclidean length, [batch]."""
    return length(xp, x.latent)


def unit_latent(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return the latent at unit length, [batch, D]."""
    return x.latent / xp.column(x.once(latent_length, xp))


def whitened_latent(xp: Ops, x: Features[Tensor], whiten: Whitening) -> tuple[Tensor, Tensor]:
    """Return the whitened unit latent, [batch, D], and its squared length, [batch]."""
    white = whiten(x.once(unit_latent, xp), xp)
    return white, squared_length(xp, white)


def log_statistics(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return `bn_mean` beside the logarithm of `bn_std`, [batch, 2 * layers]."""
    return xp.concat([x["bn_mean"], xp.log(x["bn_std"] + _LEAST_STD)])


def channel_taps(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return `early`, `deep` and `levels` side by side."""
    return side_by_side(xp, x, CHANNEL_TAPS)


def side_by_side(xp: Ops, x: Features[Tensor], names: tuple[str, ...]) -> Tensor:
    """Return the columns of these features as one array."""
    return xp.concat([x[name] for name in names])
