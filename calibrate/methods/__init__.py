"""How each scorer is fitted, under the name that users choose it by."""

from calibrate.methods.baselines import fit_gem, fit_gradnorm, fit_mahalanobis, tune_knn
from calibrate.methods.batch_norm import fit_one_class, tune_logistic
from calibrate.methods.cdr import tune_cdr_kde, tune_cdr_mahalanobis
from calibrate.methods.fused import fuse, tune_members
from calibrate.methods.method import Method, untuned
from runtime.scorers.softmax import Energy, MaxSoftmax

METHODS = {
    "fused": Method(tune_members, finish=fuse, uses_jitter=True, uses_outliers=True),
    "cdr-mahalanobis": Method(tune_cdr_mahalanobis),
    "cdr-kde": Method(tune_cdr_kde),
    "bn-logistic": Method(
        tune_logistic, needs_batch_norm=True, uses_jitter=True, uses_outliers=True
    ),
    "bn-one-class": Method(untuned(fit_one_class), needs_batch_norm=True, uses_jitter=True),
    "msp": Method(untuned(lambda _: MaxSoftmax())),
    "energy": Method(untuned(lambda _: Energy())),
    "mahalanobis": Method(untuned(fit_mahalanobis)),
    "gem": Method(untuned(fit_gem)),
    "knn": Method(tune_knn),
    "gradnorm": Method(untuned(fit_gradnorm)),
}
