"""Measure the calibration that a network already has. Nothing but the JSON file is written."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from calibrate.checks.rates import Rate
from calibrate.evaluation.checked import read_checked
from calibrate.evaluation.measure import Evaluation, measure
from calibrate.features.data_sets import open_check_sets
from calibrate.files import check_outputs, open_network
from calibrate.options import Options
from runtime.errors import InputError
from runtime.formats.calibration_file import load_calibration
from runtime.inputs.data import Data
from runtime.system.files import StrPath, ood_file, write_files
from runtime.thresholds.threshold import check_supported

_OPTIONS = {"check", "check_ood", "json", "false_alarm_rate", "independent", "ignore_labels"}
_OPTIONS |= {"device", "progress"}


def evaluate(network: StrPath, **options: Any) -> Evaluation:
    """Measure NAME.ood.npz on good images, `check`, and on a list of outlier sets, `check_ood`.

    It also takes `json`, `false_alarm_rate`, `independent`, `ignore_labels`, `device` and
    `progress`, which `calibrate.Options` describes.
    """
    settings = Options(**options)
    for name in sorted(options.keys() - _OPTIONS):
        if options[name] is not None and options[name] is not False:
            raise InputError(
                f"--{name.replace('_', '-')} applies to a new calibration, not to checking one. "
                "Give DATA too, or leave it out."
            )
    opened = open_network(network, settings)
    calibration = load_calibration(ood_file(opened.path, "npz"), opened.path, opened.hash)
    opened = opened.in_arithmetic(calibration.arithmetic)
    opened.name_classes(calibration.classes)
    if "false_alarm_rate" in options:
        check_supported(settings.false_alarm_rate, calibration.threshold.scenes)
        calibration = replace(calibration, false_alarm_rate=settings.false_alarm_rate)
    check_outputs(opened.path, None, settings)
    sets = open_check_sets(settings)
    if not sets.any:
        raise InputError("Give good images as `check`, or outliers as `check_ood`.")
    checked = read_checked(opened, calibration, sets, settings)
    evaluation = measure(calibration, checked, opened.info.classes)
    if settings.json is not None:
        write_files({Path(settings.json): evaluation.to_json()})
    return evaluation


def check_false_alarms(network: StrPath, data: Data, **options: Any) -> tuple[Rate, list[str]]:
    """Return an existing calibration's false alarms on good `data`, and the files skipped."""
    evaluation = evaluate(network, check=data, **options)
    if (false_alarms := evaluation.chosen.detector.false_alarms) is None:
        raise InputError("Give good images as `data`.")
    return false_alarms, evaluation.skipped
