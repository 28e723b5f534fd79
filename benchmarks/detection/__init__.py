"""Benchmarks of what is detected, and of false alarms."""
