"""How each scorer is fitted, under the name that users choose it by."""

from calibrate.methods.baselines import fit_gem, fit_gradnorm, fit_mahalanobis, tune_knn
from calibrate.methods.batch_norm import fit_one_class, tune_logistic
from calibrate.methods.cdr import tune_cdr_kde, tune_cdr_mahalanobis
from calibrate.methods.fused import fuse, tune_members
from calibrate.methods.method import Method, untuned
from runtime.scorers.softmax import Energy, MaxSoftmax

METHODS = {
    "fused": Method(
        tune_members,
        "The default. It joins many signs, and learns from your examples.",
        finish=fuse,
        uses_jitter=True,
        uses_outliers=True,
    ),
    "cdr-mahalanobis": Method(
        tune_cdr_mahalanobis, "Distance from the classes, against confidence."
    ),
    "cdr-kde": Method(tune_cdr_kde, "Distance from known images, against confidence."),
    "bn-logistic": Method(
        tune_logistic,
        "Texture, as learnt from your examples.",
        needs_batch_norm=True,
        uses_jitter=True,
        uses_outliers=True,
    ),
    "bn-one-class": Method(
        untuned(fit_one_class), "Unusual texture.", needs_batch_norm=True, uses_jitter=True
    ),
    "msp": Method(untuned(lambda _: MaxSoftmax()), "Max-softmax: low confidence."),
    "energy": Method(untuned(lambda _: Energy()), "No class responds strongly."),
    "mahalanobis": Method(untuned(fit_mahalanobis), "Distance from the nearest class."),
    "gem": Method(untuned(fit_gem), "Distance from all the classes."),
    "knn": Method(tune_knn, "Distance from the nearest known images."),
    "gradnorm": Method(untuned(fit_gradnorm), "Weak features with an uncertain answer."),
}
