"""The calibration report, NAME.ood.html."""
