"""Fit the rules that give a flagged input its reason."""
