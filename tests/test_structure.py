"""The names that users rely on, and the one direction in which the packages import."""

import ast
import importlib
import inspect
import sys
from dataclasses import fields

import pytest

import calibrate
import export
import runtime
from calibrate.methods import METHODS
from calibrate.methods.members import MEMBERS
from export.options import TARGETS
from export.targets import PASSES
from runtime.formats.migrations import FORMAT_VERSION
from runtime.version import VERSION
from tests.tools import ROOT

PUBLIC = {
    "runtime": "Alarm Detector InputError Monitor Seen Verdict Verdicts",
    "export": "Exported Options export",
    "calibrate": "Calibrated Evaluation Options calibrate check_false_alarms evaluate "
    "write_standalone",
}
VERDICT = "label class_name confidence score p_value is_ood member_p_values reason"
FIELDS = {
    runtime.Verdict: VERDICT,
    runtime.Verdicts: VERDICT,
    export.Options: "arch mean std bgr size resize crop_fraction interpolation bit_depth classes "
    "weights logits trust bn_layers bn_deepest precision data target winograd companion "
    "companion_size",
    export.Exported: "path info latent_size assumed self_check_error precision_change notes "
    "tap_size stated found",
    calibrate.Options: "scorer false_alarm_rate ood check frame_size frame_bgr flag_camera_changes "
    "independent ignore_labels keep_normalisation device progress accept check_ood json",
    calibrate.Calibrated: "calibration standalone report scorer false_alarm_rate images scenes "
    "accuracy expected_false_alarms checked_false_alarms detected corruptions camera_changes "
    "problems notes skipped set_aside accepted evaluation changes",
    calibrate.Evaluation: "false_alarm_rate rates accuracy by_class problems notes skipped",
    runtime.Alarm: "kind reason since_frame since_time",
    runtime.Seen: "verdict alarm started ended new_scene",
}
PARAMETERS = {
    runtime.Detector: "network calibration device threads channel_order false_alarm_rate providers "
    "save_flagged most_saved",
    runtime.Monitor: "detector false_alarm_every",
    runtime.Monitor.update: "self frame time",
    calibrate.evaluate: "network options",
    runtime.Detector.detect: "self image",
    runtime.Detector.detect_batch: "self images",
    runtime.Detector.scan: "self data workers",
    runtime.Detector.reset_threshold: "self good independent",
    runtime.Detector.save: "self path",
    export.export: "model output options",
    calibrate.calibrate: "network data options",
    calibrate.check_false_alarms: "network data options",
    calibrate.write_standalone: "network calibration output frame_size frame_bgr",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_public_names(package):
    module = importlib.import_module(package)
    assert module.__all__ == PUBLIC[package].split()
    assert [getattr(module, name).__name__ for name in module.__all__] == module.__all__


def test_public_fields_and_parameters():
    assert {cls: " ".join(field.name for field in fields(cls)) for cls in FIELDS} == FIELDS
    assert {f: " ".join(inspect.signature(f).parameters) for f in PARAMETERS} == PARAMETERS


def test_the_names_of_scorers_members_and_targets():
    assert " ".join(METHODS) == (
        "fused cdr-mahalanobis cdr-kde bn-logistic bn-one-class msp energy mahalanobis gem knn "
        "gradnorm"
    )
    assert set(MEMBERS) >= {
        *("energy", "logit-angle", "class-angle", "density", "corruption", "known-outliers")
    }
    assert tuple(PASSES) == TARGETS == ("x86", "arm", "cuda", "openvino")


@pytest.mark.parametrize("package", ["export", "calibrate"])
def test_each_keyword_argument_is_an_option_of_the_command(package, command, capsys):
    with pytest.raises(SystemExit):
        command(package, "--help")
    usage = capsys.readouterr().out
    names = {field.name for field in fields(importlib.import_module(package).Options)}
    assert {name for name in names if f"--{name.replace('_', '-')}" not in usage} <= {"progress"}


@pytest.mark.parametrize("package", [*PUBLIC, "benchmarks"])
def test_each_command_tells_its_version(package, command, capsys):
    with pytest.raises(SystemExit):
        command(package, "--version")
    assert capsys.readouterr().out == f"oodgate {VERSION}, file format {FORMAT_VERSION}\n"


EDGE = {"runtime", "numpy", "PIL", "onnxruntime", "av", "openvino"}
GRAPHS = EDGE | {"export", "onnx", "onnx_ir", "onnxscript", "scipy", "yaml"}
TORCH = {"torch", "torchvision", "timm", "safetensors", "transformers"}
# By folder. The longest that holds a file counts.
MAY_IMPORT = {
    "runtime": EDGE,
    "export": GRAPHS,
    "export/sources": GRAPHS | TORCH,
    "export/architectures": GRAPHS | TORCH,
    "calibrate": GRAPHS | {"calibrate", "sklearn", "threadpoolctl", "tqdm", "jinja2", "matplotlib"},
}
# What calibrate must not take from export, since it loads torch.
NEEDS_TORCH = ("export.sources", "export.architectures", "export.pipeline", "export.rewrite")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", PUBLIC)
def test_imports_go_one_way(package):
    wrong, paths = [], list((ROOT / package).rglob("*.py"))
    for path in paths:
        name = path.relative_to(ROOT).as_posix()
        allowed = MAY_IMPORT[max((f for f in MAY_IMPORT if name.startswith(f"{f}/")), key=len)]
        for module in imports_of(path):
            foreign = module.split(".")[0] not in allowed | sys.stdlib_module_names
            if foreign or (package == "calibrate" and module.startswith(NEEDS_TORCH)):
                wrong.append(f"{name} imports {module}")
    assert len(paths) > 20 and wrong == []
