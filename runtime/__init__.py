"""Images in, verdicts out, on NumPy, onnxruntime and Pillow alone."""

from runtime.detector import Detector
from runtime.errors import InputError
from runtime.verdict import Verdict, Verdicts

__all__ = ["Detector", "InputError", "Verdict", "Verdicts"]
