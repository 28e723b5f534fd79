"""Fit a scorer and its threshold, and write the calibration, the standalone file and the report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calibrate.checks.notes import accuracy_and_loss, missing_classes_warning, training_set_note
from calibrate.features.data_sets import open_data_sets, outlier_sets, paths_among
from calibrate.features.intake import Gathered, gather, read
from calibrate.findings import Calibrated, Rate, excess_alarms, expected_rate, rates_by_kind
from calibrate.methods import METHODS
from calibrate.methods.crossfit import Fitted, cross_fit
from calibrate.options import Options
from calibrate.report.page import render_report
from calibrate.standalone.compiler import check_frames, compile_standalone
from runtime.calibration import Calibration, Frames
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.formats.calibration_file import dump_calibration, load_calibration
from runtime.inputs.data import Data, Dataset, open_data
from runtime.scorers import score_all
from runtime.scorers.ops import NUMPY
from runtime.system.files import StrPath, check_writable, companion, write_files
from runtime.thresholds.scenes import group_scenes
from runtime.thresholds.threshold import check_supported, inputs_needed

# How many images the standalone file is checked on. Reduced precision rounds each differently.
_EXAMPLES = {"fp32": 8, "fp16": 64, "int8": 64}
_CHECK_OPTIONS = {"false_alarm_rate", "independent", "device", "progress"}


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
    opened = _open(network, settings)
    names = _scorers(opened, settings)
    frames = Frames(tuple(map(int, np.ravel(settings.frame_size or ()))), settings.frame_bgr)
    check_frames(opened.info.recipe, frames)
    _check_camera_changes(opened, settings)
    paths = [companion(opened.path, kind) for kind in ("npz", "onnx", "html")]
    for path in paths:
        check_writable(path, paths_among([network, data, settings.check, *outlier_sets(settings)]))
    sets = open_data_sets(data, settings, opened.info.classes)

    gathered = gather(opened, sets, settings)
    fitted = cross_fit(gathered.training, names)
    chosen = fitted[settings.scorer]
    if not np.isfinite(chosen.threshold.scores).all():
        raise InputError(f"{settings.scorer} overflows on this network. Try another --scorer.")
    rate = settings.false_alarm_rate
    calibration = Calibration.of_new_fit(
        settings.scorer, chosen.scorer, chosen.threshold, rate, opened.hash, frames
    )
    checked = None
    if sets.check is not None:
        checked = _check(opened, calibration, sets.check, settings, gathered.skipped)
    result = _findings(opened, gathered, fitted, checked, settings, paths)
    examples = list(gathered.images.kept.values())[: _EXAMPLES[opened.info.precision]]
    contents = (
        dump_calibration(calibration),
        compile_standalone(opened, calibration, examples),
        render_report(result, opened, gathered, chosen, settings).encode(errors="replace"),
    )
    write_files(dict(zip(paths, contents, strict=True)))
    return result


def check_false_alarms(network: StrPath, data: Data, **options: Any) -> tuple[Rate, list[str]]:
    """An existing calibration's false alarms on in-distribution `data`, and the files skipped."""
    rate, skipped, _ = check_existing(network, data, **options)
    return rate, skipped


def check_existing(
    network: StrPath, data: Data, **options: Any
) -> tuple[Rate, list[str], list[str]]:
    """Return what `check_false_alarms` does, and the reasons not to ship."""
    settings = Options(**options)
    for name in sorted(options.keys() - _CHECK_OPTIONS):
        if options[name] is not None and options[name] is not False:
            raise InputError(
                f"--{name.replace('_', '-')} applies to a new calibration, not to checking one. "
                "Give DATA too, or leave it out."
            )
    opened = _open(network, settings)
    calibration = load_calibration(companion(opened.path, "npz"), fitted_on=opened)
    if "false_alarm_rate" in options:
        check_supported(settings.false_alarm_rate, calibration.threshold.scenes)
        calibration = replace(calibration, false_alarm_rate=settings.false_alarm_rate)
    skipped: list[str] = []
    rate = _check(opened, calibration, open_data(data), settings, skipped)
    return rate, skipped, excess_alarms(calibration.false_alarm_rate, rate, {})


def _check_camera_changes(network: Network, options: Options) -> None:
    """Only a scorer that learns from corrupted copies can learn to flag camera changes."""
    if not options.flag_camera_changes:
        return
    if not network.info.normalisation:
        raise InputError("This network takes no images, so --flag-camera-changes does not apply.")
    if not METHODS[options.scorer].uses_outliers:
        raise InputError(
            f"{options.scorer} cannot learn to flag camera changes. "
            "Use --scorer fused or bn-logistic, or leave out --flag-camera-changes."
        )
    if options.scorer == "bn-logistic" and outlier_sets(options):
        raise InputError(
            "With --ood, bn-logistic learns from those outliers alone. "
            "Use --scorer fused, or leave out --flag-camera-changes or --ood."
        )


def _open(path: StrPath, options: Options) -> Network:
    network = Network(path, options.device, threads=1)
    if network.standalone:
        raise InputError(f"{path} is a standalone detector. Calibrate its network, NAME.onnx.")
    return network


def _scorers(network: Network, options: Options) -> list[str]:
    usable = [
        n for n, method in METHODS.items() if network.info.bn_layers or not method.needs_batch_norm
    ]
    if options.scorer not in usable:
        why = (
            "needs batch norm, which this network lacks"
            if options.scorer in METHODS
            else "is unknown"
        )
        raise InputError(f"The scorer {options.scorer} {why}. Choose from: {', '.join(usable)}.")
    return usable if outlier_sets(options) else [options.scorer]


def _check(
    network: Network, calibration: Calibration, data: Dataset, options: Options, skipped: list[str]
) -> Rate:
    found = read(network, data, options)
    skipped += found.skipped
    p_values = calibration.threshold.p_value(NUMPY, score_all(calibration.scorer, found.features))
    scenes = group_scenes(found.features, found.layouts, options.independent).max() + 1
    return Rate.of(p_values <= calibration.false_alarm_rate, scenes)


def _findings(
    network: Network,
    gathered: Gathered,
    fitted: dict[str, Fitted],
    checked: Rate | None,
    options: Options,
    paths: list[Path],
) -> Calibrated:
    training, chosen, rate = gathered.training, fitted[options.scorer], options.false_alarm_rate
    changes = rates_by_kind(chosen, training.changed, "changed", rate)
    corruptions = rates_by_kind(chosen, training.corrupted, "corrupted", rate)
    excess = excess_alarms(rate, checked, {} if options.flag_camera_changes else changes)
    notes = [
        training_set_note(training),
        *gathered.notes,
        missing_classes_warning(training, network.info.classes),
    ]
    if network.info.target == "cuda" and options.device == "cpu":
        notes.append(
            "A GPU runs this network in TF32, which moves scores a little. If your images are "
            "nearly identical, calibrate with --device cuda."
        )
    fit = accuracy_and_loss(training)
    detected = {
        name: rates_by_kind(f, training.outliers, "outliers", rate) for name, f in fitted.items()
    }
    return Calibrated(
        calibration=paths[0],
        standalone=paths[1],
        report=paths[2],
        scorer=options.scorer,
        false_alarm_rate=rate,
        images=len(training),
        scenes=chosen.threshold.scenes,
        accuracy=fit[0] if fit else None,
        expected_false_alarms=expected_rate(
            rate, len(chosen.threshold.scores), chosen.threshold.scenes
        ),
        checked_false_alarms=checked,
        detected=detected if len(training.outliers) else {},
        corruptions={kind: r for kind, r in corruptions.items() if kind not in changes},
        camera_changes=changes,
        problems=excess,
        notes=[text for text in notes if text],
        skipped=gathered.skipped,
    )
