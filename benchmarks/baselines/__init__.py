"""Other people's detectors, to measure ours against."""
