"""Fit what a Monitor and --save-flagged need: what a scene is, and what is evidence."""
