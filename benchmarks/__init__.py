"""Latency and accuracy beside other detectors, and a demo that needs no download."""

import runtime  # noqa: F401  (it switches onnxruntime's telemetry off, before anything loads that)
