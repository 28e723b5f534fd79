"""Alarms on streams: their delay against their false alarms."""
