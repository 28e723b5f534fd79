"""Look for what would make a calibration quietly wrong."""
