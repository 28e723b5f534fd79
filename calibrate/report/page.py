"""Fill the report's template."""

from base64 import b64encode
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrate.checks.rates import Rate
from calibrate.intake import Intake
from calibrate.methods.crossfit import Fitted
from calibrate.options import Options
from calibrate.report.charts import batch_norm_profile, score_histograms
from calibrate.result import Calibrated
from runtime.engine.network import Network
from runtime.scorers.ops import NUMPY

_THUMBNAILS = 24
_CLASSES = 20


def render_report(
    result: Calibrated, network: Network, intake: Intake, fitted: Fitted, options: Options
) -> str:
    """Return the page, which holds its charts and thumbnails and loads nothing."""
    fit_set, images, classes = intake.fit_set, intake.images, network.info.classes
    scores, rate = fitted.held_out["images"], result.false_alarm_rate
    flags, p_values = fitted.flags(scores, rate), fitted.threshold.p_value(NUMPY, scores)
    by_class = {c: Rate.of(flags[fit_set.labels == c]) for c in np.unique(fit_set.labels)}
    worst = sorted(by_class, key=lambda c: (-by_class[c].low, -by_class[c].share))[:_CLASSES]
    predicted = fit_set.features.logits.argmax(axis=1)
    unusual = [
        (_short(images.names[row]), images.thumbnails[row], classes[predicted[row]], p_values[row])
        for row in np.argsort(-scores)[:_THUMBNAILS]
    ]
    groups = {
        "calibration images": scores,
        "corrupted copies": fitted.held_out["corrupted"],
        "outliers": fitted.held_out["outliers"],
    }
    profiles = {"calibration images": fit_set.features, "outliers": fit_set.outliers.features}
    on_corruptions = result.scorer == "fused" or (
        result.scorer == "bn-logistic" and not result.detected
    )

    environment = Environment(
        loader=PackageLoader("calibrate.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["short"] = _short
    return environment.get_template("report.html").render(
        result=result,
        name=network.path.name,
        info=network.info,
        histograms=score_histograms(groups, fitted.threshold.cutoff(rate)),
        profile=batch_norm_profile(profiles) if network.info.bn_layers else None,
        by_class=[(classes[c], by_class[c]) for c in worst],
        class_count=len(by_class),
        unusual=unusual,
        fitted_on_corruptions=on_corruptions,
        flags_changes=options.flag_camera_changes,
    )


def _short(name: str) -> str:
    """A file and its folder, which is enough to find it and says nothing of the machine."""
    return "/".join(Path(name).parts[-2:])
