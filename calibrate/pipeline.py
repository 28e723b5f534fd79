"""Fit a scorer and its threshold, and write the calibration, the standalone file and the report."""

from dataclasses import replace
from typing import Any

import numpy as np

from calibrate.checks.findings import excess_alarms
from calibrate.checks.rates import Rate
from calibrate.checks.recording import Checked, check_recording
from calibrate.features.data_sets import as_list, open_data_sets, paths_among
from calibrate.intake import Intake, take_in
from calibrate.methods import METHODS
from calibrate.methods.crossfit import Fitted, cross_fit
from calibrate.options import Options
from calibrate.report.page import render_report
from calibrate.result import Calibrated, summarise
from calibrate.standalone.compiler import check_frames, compile_standalone
from runtime.arrays import Array
from runtime.calibration import Frames
from runtime.engine.backend import Device
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.formats.calibration_file import dump_calibration, load_calibration
from runtime.inputs.data import Data, open_data
from runtime.system.files import StrPath, check_writable, companion, write_files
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
    further = [settings.check, *as_list(settings.ood), *as_list(settings.accept)]
    inputs = paths_among([network, data, *further])
    for kind in ("npz", "onnx", "html"):
        check_writable(companion(opened.path, kind), inputs)
    sets = open_data_sets(data, settings, opened.info.classes)

    intake = take_in(opened, sets, names, settings)
    fitted = cross_fit(intake.fit_set, names)
    chosen = fitted[settings.scorer]
    if not np.isfinite(chosen.threshold.scores).all():
        raise InputError(f"{settings.scorer} overflows on this network. Try another --scorer.")
    calibration = chosen.calibration(settings.false_alarm_rate, opened.hash, frames)
    if intake.classes != opened.info.classes:
        calibration = replace(calibration, classes=tuple(intake.classes))
        opened.name_classes(intake.classes)
    checked = None
    if sets.check:
        checked = check_recording(opened, calibration, sets.check, settings, intake.vouched_digests)
    result = summarise(opened, intake, fitted, checked, settings)

    examples = _examples(intake, chosen, _EXAMPLES[opened.info.precision])
    report = render_report(result, opened, intake, chosen, settings)
    write_files(
        {
            result.calibration: dump_calibration(calibration),
            result.standalone: compile_standalone(opened, calibration, examples),
            result.report: report.encode(errors="replace"),
        }
    )
    return result


def check_false_alarms(network: StrPath, data: Data, **options: Any) -> tuple[Rate, list[str]]:
    """Return an existing calibration's false alarms on good `data`, and the files skipped."""
    checked, _ = check_existing(network, data, **options)
    return checked.false_alarms, checked.skipped


def check_existing(network: StrPath, data: Data, **options: Any) -> tuple[Checked, list[str]]:
    """Return how NAME.ood.npz does on good `data`, and the reasons not to ship it."""
    settings = Options(**options)
    for name in sorted(options.keys() - _CHECK_OPTIONS):
        if options[name] is not None and options[name] is not False:
            raise InputError(
                f"--{name.replace('_', '-')} applies to a new calibration, not to checking one. "
                "Give DATA too, or leave it out."
            )
    opened = _open(network, settings)
    calibration = load_calibration(companion(opened.path, "npz"), opened.path, opened.hash)
    if "false_alarm_rate" in options:
        check_supported(settings.false_alarm_rate, calibration.threshold.scenes)
        calibration = replace(calibration, false_alarm_rate=settings.false_alarm_rate)
    checked = check_recording(opened, calibration, open_data(data), settings)
    return checked, excess_alarms(calibration.false_alarm_rate, checked.false_alarms)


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


def _open(path: StrPath, options: Options) -> Network:
    network = Network(path, Device(options.device, threads=1))
    if network.standalone:
        raise InputError(f"{path} is a standalone detector. Calibrate its network, NAME.onnx.")
    return network


def _scorers(network: Network, options: Options) -> list[str]:
    """The scorers to fit: the chosen one, or with --ood every one, for the report to compare."""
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
    return usable if as_list(options.ood) else [options.scorer]
