"""What a calibration measured about itself, for the caller, the terminal and the report."""

from dataclasses import dataclass
from pathlib import Path

from calibrate.checks import findings
from calibrate.checks.long_scenes import long_scenes_note
from calibrate.checks.rates import Rate, expected_rate, rates_by_class, rates_by_kind
from calibrate.evaluation.changes import Change
from calibrate.evaluation.measure import Evaluation
from calibrate.intake import Intake
from calibrate.methods.crossfit import Fitted
from calibrate.options import Options
from runtime.engine.network import Network
from runtime.scorers import score_all
from runtime.system.files import ood_file


@dataclass(frozen=True)
class Calibrated:
    """The files written, and rates measured on inputs that the scorer was not fitted on."""

    calibration: Path
    standalone: Path
    report: Path
    scorer: str
    false_alarm_rate: float
    images: int
    scenes: int
    accuracy: float | None
    # On new inputs like the calibration's, and as measured on `check`.
    expected_false_alarms: Rate
    checked_false_alarms: Rate | None
    # By scorer and then by --ood set; by kind of corruption; by kind of harmless change.
    detected: dict[str, dict[str, Rate]]
    corruptions: dict[str, Rate]
    camera_changes: dict[str, Rate]
    # Reasons not to ship yet, and things to know.
    problems: list[str]
    notes: list[str]
    skipped: list[str]
    # The names of DATA's images that stand far outside the rest, and played no part.
    set_aside: list[str]
    # How many images came from `accept` alone.
    accepted: int
    # What `check` and `check_ood` measured, if either was given.
    evaluation: Evaluation | None
    # How each set fares against the calibration that this one replaced, if there was one.
    changes: list[Change]


def summarise(
    network: Network,
    intake: Intake,
    fitted: dict[str, Fitted],
    evaluation: Evaluation | None,
    options: Options,
) -> Calibrated:
    """Collect the result. `fitted` holds the chosen scorer, and any that it is compared with."""
    fit_set, chosen, rate = intake.fit_set, fitted[options.scorer], options.false_alarm_rate
    changes = rates_by_kind(chosen, fit_set, "changed", rate)
    corruptions = rates_by_kind(chosen, fit_set, "corrupted", rate)
    detected = {name: rates_by_kind(f, fit_set, "outliers", rate) for name, f in fitted.items()}
    classes, by_class = network.info.classes, rates_by_class(chosen, fit_set, rate)
    vouched_scores = score_all(chosen.scorer, fit_set.features.take(intake.vouched))
    held_out = {short: detected[chosen.name][kind] for kind, short in intake.outlier_names.items()}
    unwanted_changes = {} if options.flag_camera_changes else changes
    notes = [
        *intake.notes,
        *(evaluation.notes if evaluation else []),
        findings.set_aside_note(len(intake.set_aside)),
        findings.still_flagged_note(chosen.flags(vouched_scores, rate)),
        long_scenes_note(intake, chosen, rate),
        findings.camera_changes_note(rate, unwanted_changes),
        findings.broken_classifier_note(fit_set),
        findings.flagged_classes_note(rate, {classes[c]: by_class[c] for c in by_class}),
        findings.rare_classes_note(fit_set, classes),
        findings.missing_classes_note(fit_set, classes),
        findings.precision_note(network.info.target, options.device),
    ]
    threshold, accepted = chosen.threshold, int(fit_set.accepted.sum())
    return Calibrated(
        calibration=ood_file(network.path, "npz"),
        standalone=ood_file(network.path, "onnx"),
        report=ood_file(network.path, "html"),
        scorer=options.scorer,
        false_alarm_rate=rate,
        images=len(fit_set) - accepted,
        scenes=threshold.scenes,
        accuracy=findings.accuracy(fit_set),
        expected_false_alarms=expected_rate(rate, len(threshold.scores), threshold.scenes),
        checked_false_alarms=evaluation.chosen.detector.false_alarms if evaluation else None,
        detected=detected if len(fit_set.outliers) else {},
        corruptions={kind: share for kind, share in corruptions.items() if kind not in changes},
        camera_changes=changes,
        problems=(evaluation.problems if evaluation else []) + findings.at_chance(rate, held_out),
        notes=[note for note in notes if note],
        skipped=intake.skipped + (evaluation.skipped if evaluation else []),
        set_aside=[record.name for record in intake.set_aside.records],
        accepted=accepted,
        evaluation=evaluation,
        changes=[],
    )
