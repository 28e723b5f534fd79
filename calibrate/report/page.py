"""Fill the report's template."""

from base64 import b64encode

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrate.checks.rates import rates_by_class
from calibrate.features.extract import short_name
from calibrate.intake import Intake
from calibrate.methods.crossfit import Fitted
from calibrate.options import Options
from calibrate.report.charts import batch_norm_profile, score_histograms
from calibrate.result import Calibrated
from runtime.arrays import Array
from runtime.engine.network import Network
from runtime.scorers.ops import NUMPY

_THUMBNAILS, _MOST_SET_ASIDE = 24, 96
_CLASSES = 20


def render_report(
    result: Calibrated, network: Network, intake: Intake, fitted: Fitted, options: Options
) -> str:
    """Return the page, which holds its charts and thumbnails and loads nothing."""
    fit_set, images, classes = intake.fit_set, intake.images, network.info.classes
    scores, rate = fitted.held_out["images"], result.false_alarm_rate
    p_values = fitted.threshold.p_value(NUMPY, scores)
    by_class = rates_by_class(fitted, fit_set, rate)
    predicted = fit_set.features.logits.argmax(axis=1)
    by_score = np.argsort(-scores)
    by_score = by_score[~fit_set.accepted[by_score]]
    unusual = [
        (images.records[row], classes[predicted[row]], p_values[row])
        for row in by_score[_first_of_each(fit_set.scenes[by_score])][:_THUMBNAILS]
    ]
    aside = intake.set_aside.records
    shown_aside = [aside[row] for row in _first_of_each(intake.scenes_set_aside)[:_MOST_SET_ASIDE]]
    groups = {
        "calibration images": scores[fit_set.counted_rows],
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
    environment.filters["short"] = short_name
    return environment.get_template("report.html").render(
        result=result,
        name=network.path.name,
        info=network.info,
        histograms=score_histograms(groups, fitted.threshold.cutoff(rate)),
        profile=batch_norm_profile(profiles) if network.info.bn_layers else None,
        by_class=[(classes[c], by_class[c]) for c in list(by_class)[:_CLASSES]],
        class_count=len(by_class),
        unusual=unusual,
        set_aside=aside,
        shown_aside=shown_aside,
        fitted_on_corruptions=on_corruptions,
        flags_changes=options.flag_camera_changes,
    )


def _first_of_each(scenes: Array) -> Array:
    """The places where a scene first occurs, so that a gallery shows each once."""
    return np.sort(np.unique(scenes, return_index=True)[1])
