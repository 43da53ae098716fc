"""The ``pluto`` driver, for stock firmware.

pyadi-iio makes the settings. The samples go through libiio's own buffers, because pyadi-iio hides
the moment at which a buffer starts, and cannot cancel one.
"""
