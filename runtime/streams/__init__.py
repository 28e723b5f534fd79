"""Frames in sequence: their scenes, the alarms that they raise, and the flagged ones to keep."""
