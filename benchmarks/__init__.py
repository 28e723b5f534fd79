"""Latency and accuracy beside other detectors, and a demo that needs no download."""
