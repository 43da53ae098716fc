"""The measurements. Each takes a ``Rig`` and returns its part of the calibration file."""
