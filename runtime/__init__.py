"""Images in, verdicts out, on NumPy, onnxruntime and Pillow alone."""

from runtime.detector import Detector
from runtime.engine.telemetry import switch_off_telemetry
from runtime.errors import InputError
from runtime.verdict import Verdict, Verdicts

__all__ = ["Detector", "InputError", "Verdict", "Verdicts"]

# Every package imports this one first, and none loads onnxruntime before that.
switch_off_telemetry()
