"""Fit a scorer and its threshold, and write the calibration, the standalone file and the report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calibrate.assemble import assemble
from calibrate.evaluation.changes import calibration_in_place, compare, forgotten_note
from calibrate.evaluation.checked import read_checked
from calibrate.evaluation.measure import measure
from calibrate.features.data_sets import as_list, open_data_sets
from calibrate.files import check_outputs, open_network
from calibrate.intake import Intake, take_in
from calibrate.methods import METHODS
from calibrate.methods.crossfit import Fitted, cross_fit
from calibrate.options import Options
from calibrate.report.page import render_report
from calibrate.result import Calibrated, summarise
from calibrate.standalone.compiler import check_frames, compile_standalone
from runtime.arrays import Array
from runtime.calibration import Frames
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.formats.calibration_file import dump_calibration
from runtime.inputs.data import Data
from runtime.system.files import StrPath, write_files
from runtime.thresholds.threshold import inputs_needed

# How many images the standalone file is checked on. Reduced precision rounds each differently.
_EXAMPLES = {"fp32": 8, "fp16": 64, "int8": 64}


def calibrate(network: StrPath, data: Data, **options: Any) -> Calibrated:
    """Write NAME.ood.npz, NAME.ood.onnx and NAME.ood.html beside the network NAME.onnx.

    data: in-distribution inputs that the network was not trained on. A folder, an .npz, an array
        of uint8 [count, height, width, channels], an (inputs, labels) pair, or an iterable of such
        arrays or pairs, which is read once.
    options: those of the command; `calibrate.Options` describes each.

    Raises InputError, and writes nothing, if the data cannot give a sound calibration. A result
    with `problems` is written, but should not be shipped.
    """
    settings = Options(**options)
    inputs_needed(settings.false_alarm_rate)
    opened = open_network(network, settings)
    names = _scorers(opened, settings)
    frames = Frames(tuple(map(int, np.ravel(settings.frame_size or ()))), settings.frame_bgr)
    check_frames(opened.info.recipe, frames, in_openvino=settings.device == "openvino")
    _check_camera_changes(opened, settings)
    check_outputs(opened.path, data, settings)
    sets = open_data_sets(data, settings, opened.info.classes)

    intake = take_in(opened, sets, names, settings)
    fitted = cross_fit(intake.fit_set, names)
    chosen = fitted[settings.scorer]
    if not np.isfinite(chosen.threshold.scores).all():
        raise InputError(f"{settings.scorer} overflows on this network. Try another --scorer.")
    rate = settings.false_alarm_rate
    calibration = replace(
        assemble(intake.fit_set, chosen, rate, opened.hash, intake.outlier_names),
        frames=frames,
        classes=() if intake.classes == opened.info.classes else tuple(intake.classes),
        learnt=intake.images.digests,
        taught=intake.taught,
        arithmetic=opened.backend.arithmetic,
    )
    opened.name_classes(calibration.classes)
    checked = read_checked(opened, calibration, sets.check, settings)
    evaluation = measure(calibration, checked, opened.info.classes) if sets.check.any else None
    result = summarise(opened, intake, fitted, evaluation, settings)
    if replaced := calibration_in_place(opened):
        notes = [*result.notes, *filter(None, [forgotten_note(replaced, calibration)])]
        changes = compare(replaced, calibration, intake, checked)
        result = replace(result, changes=changes, notes=notes)

    examples = _examples(intake, chosen, _EXAMPLES[opened.info.precision])
    report = render_report(result, opened, intake, chosen, settings)
    files = {
        result.calibration: dump_calibration(calibration),
        result.standalone: compile_standalone(opened, calibration, examples),
        result.report: report.encode(errors="replace"),
    }
    if evaluation and settings.json is not None:
        files[Path(settings.json)] = evaluation.to_json()
    write_files(files)
    return result


def _examples(intake: Intake, fitted: Fitted, count: int) -> list[Array]:
    """Images from the whole range of scores, to check the standalone file on."""
    kept = intake.images.kept
    by_score = sorted(kept, key=lambda row: fitted.held_out["images"][row])
    return [kept[by_score[round(place)]] for place in np.linspace(0, len(kept) - 1, count)]


def _check_camera_changes(network: Network, options: Options) -> None:
    """Only a scorer that learns from corrupted copies can learn to flag camera changes."""
    if not options.flag_camera_changes:
        return
    if not network.info.takes_images:
        raise InputError("This network takes no images, so --flag-camera-changes does not apply.")
    if not METHODS[options.scorer].uses_outliers:
        raise InputError(
            f"{options.scorer} cannot learn to flag camera changes. "
            "Use --scorer fused or bn-logistic, or leave out --flag-camera-changes."
        )
    if options.scorer == "bn-logistic" and as_list(options.ood):
        raise InputError(
            "With --ood, bn-logistic learns from those outliers alone. "
            "Use --scorer fused, or leave out --flag-camera-changes or --ood."
        )


def _scorers(network: Network, options: Options) -> list[str]:
    """The scorers to fit: the chosen one, or with --ood every one, for the report to compare."""
    usable = [
        n for n, method in METHODS.items() if network.info.bn_layers or not method.needs_batch_norm
    ]
    if options.scorer not in usable:
        why = (
            "needs batch norm, which this network lacks or was exported without (see --bn-layers)"
            if options.scorer in METHODS
            else "is unknown"
        )
        raise InputError(f"The scorer {options.scorer} {why}. Choose from: {', '.join(usable)}.")
    return usable if as_list(options.ood) else [options.scorer]
