"""Keep onnxruntime from reporting to its makers.

Its official builds upload usage events and keep a device ID under ~/.cache, and the uploader's
thread hangs a forked child at exit. Its Privacy.md names the variable that prevents all three.
"""

import os
import sys


def switch_off_telemetry() -> None:
    """Switch telemetry off for this process, unless the user has set the variable."""
    if "ORT_DISABLE_TELEMETRY" in os.environ:
        return
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # The variable is read as onnxruntime loads. After that, only its events can be stopped.
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
