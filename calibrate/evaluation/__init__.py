"""Measure a calibration on images that it has not learnt from: --check and --check-ood."""
