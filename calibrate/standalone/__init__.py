"""Compile a calibration into its network, and check the result."""
