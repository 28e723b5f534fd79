"""Put a fitted scorer together with its reasons, and with what streams need."""

from collections.abc import Mapping

from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import Fitted
from calibrate.reasons.rules import fit_reasons
from calibrate.streams.watch import fit_watch
from runtime.calibration import Calibration, Frames
from runtime.formats.checksum import identify_fit


def assemble(
    fit_set: FitSet,
    fitted: Fitted,
    rate: float,
    network_hash: str,
    outlier_names: Mapping[str, str] | None = None,
) -> Calibration:
    """`outlier_names` gives the name of each kind of `fit_set.outliers`."""
    return Calibration(
        fitted.name,
        fitted.scorer,
        fitted.threshold,
        rate,
        network_hash,
        identify_fit(network_hash, fitted.name, [fitted.threshold.scores]),
        Frames(),
        reasons=fit_reasons(fit_set, fitted, outlier_names or {}),
        watch=fit_watch(fit_set, fitted),
    )
