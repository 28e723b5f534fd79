"""Fill the report's template."""

from base64 import b64encode
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrate.features.intake import Gathered
from calibrate.findings import Calibrated, Rate
from calibrate.methods.crossfit import Fitted
from calibrate.options import Options
from calibrate.report.charts import batch_norm_profile, score_histograms
from runtime.engine.network import Network
from runtime.scorers.ops import NUMPY

_THUMBNAILS = 24
_CLASSES = 20


def render_report(
    result: Calibrated, network: Network, gathered: Gathered, fitted: Fitted, options: Options
) -> str:
    training, images, classes = gathered.training, gathered.images, network.info.classes
    scores, rate = fitted.held_out["images"], result.false_alarm_rate
    flags, p_values = fitted.flags(scores, rate), fitted.threshold.p_value(NUMPY, scores)
    by_class = {c: Rate.of(flags[training.labels == c]) for c in np.unique(training.labels)}
    worst = sorted(by_class, key=lambda c: (-by_class[c].low, -by_class[c].share))[:_CLASSES]
    predicted = training.features.logits.argmax(axis=1)
    unusual = [
        (_short(images.names[row]), images.thumbnails[row], classes[predicted[row]], p_values[row])
        for row in np.argsort(-scores)[:_THUMBNAILS]
    ]
    groups = {
        "calibration images": scores,
        "corrupted copies": fitted.held_out["corrupted"],
        "outliers": fitted.held_out["outliers"],
    }
    profiles = {"calibration images": training.features, "outliers": training.outliers.features}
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
