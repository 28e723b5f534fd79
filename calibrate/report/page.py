"""Fill the report's template."""

import shlex
from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrate.checks.rates import rates_by_class
from calibrate.intake import Intake
from calibrate.methods import METHODS
from calibrate.methods.crossfit import Fitted
from calibrate.options import Options
from calibrate.report.charts import (
    batch_norm_profile,
    caught_against_false_alarms,
    score_histogram,
)
from calibrate.report.galleries import unusual_pairs
from calibrate.result import Calibrated
from runtime.engine.network import Network
from runtime.scorers.derived import BATCH_NORM


def render_report(
    result: Calibrated, network: Network, intake: Intake, fitted: Fitted, options: Options
) -> str:
    """Return the page, which holds its charts and thumbnails and loads nothing."""
    fit_set, classes, rate = intake.fit_set, network.info.classes, result.false_alarm_rate
    evaluation = result.evaluation
    held_out = {classes[c]: share for c, share in rates_by_class(fitted, fit_set, rate).items()}
    unusual, set_aside = unusual_pairs(intake, fitted, rate)
    curves = {}
    if evaluation:
        names = evaluation.chosen.detector.caught
        curves = {name: caught_against_false_alarms(evaluation, name) for name in names}
    profiles = []
    if network.info.bn_layers:
        sides = (intake.images.features, fit_set.outliers.features)
        profiles = [batch_norm_profile(*sides, name) for name in BATCH_NORM]
    on_corruptions = result.scorer == "fused" or (
        result.scorer == "bn-logistic" and not result.detected
    )

    template = _environment().get_template("report.html")
    return template.render(
        result=result,
        evaluation=evaluation,
        name=network.path.name,
        info=network.info,
        outlier_names=intake.outlier_names,
        descriptions={name: method.description for name, method in METHODS.items()},
        curves=curves,
        histograms=_histograms(intake, fitted, rate),
        profiles=profiles,
        by_class=evaluation.by_class if evaluation and evaluation.by_class else held_out,
        unusual=unusual,
        set_aside=set_aside,
        all_set_aside=intake.set_aside.records,
        fitted_on_corruptions=on_corruptions,
        flags_changes=options.flag_camera_changes,
    )


def _histograms(intake: Intake, fitted: Fitted, rate: float) -> list[tuple[str, bytes]]:
    fit_set, cutoff = intake.fit_set, fitted.threshold.cutoff(rate)
    good = fitted.held_out["images"][fit_set.counted_rows]
    groups = [("Good images", good), ("Spoilt copies of them", fitted.held_out["corrupted"])]
    for kind, name in intake.outlier_names.items():
        groups.append(
            (f"Outliers: {name}", fitted.held_out["outliers"][fit_set.outliers.kind == kind])
        )
    return [(title, score_histogram(own, good, cutoff)) for title, own in groups if len(own)]


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("calibrate.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["in_so_many"] = _in_so_many
    environment.filters["quoted"] = shlex.quote
    return environment


def _in_so_many(share: float) -> str:
    """Such as "5 in 100", or "2 in 1,000" where that would round to none."""
    total = 100
    while 0 < share * total < 0.9:
        total *= 10
    return f"{round(share * total)} in {total:,}"
