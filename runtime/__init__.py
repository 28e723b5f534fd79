"""Images in, verdicts out, on NumPy, onnxruntime and Pillow alone."""

from runtime.detector import Detector
from runtime.engine.telemetry import switch_off_telemetry
from runtime.errors import InputError
from runtime.monitor import Monitor
from runtime.streams.alarm import Alarm, Seen
from runtime.verdict import Verdict, Verdicts

__all__ = ["Alarm", "Detector", "InputError", "Monitor", "Seen", "Verdict", "Verdicts"]

# Every package imports this one first, and none loads onnxruntime before that.
switch_off_telemetry()
