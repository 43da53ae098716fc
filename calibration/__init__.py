"""Routines that measure a bench through the ``hw`` interfaces, and the calibration file."""
