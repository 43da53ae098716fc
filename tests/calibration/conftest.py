from contextlib import ExitStack

import pytest

from calibration.procedure import ROUTINES, calibrate_rig
from calibration.rig import open_rig
from hw.interfaces import Reference


@pytest.fixture(scope="session")
def small_layout(make_layout):
    """Two tasks on eight antennas, with real front ends on one clock, at 30 dB."""

    def make(devices=(2, 2), *, seed=0, array=None, channel=None, radio=None):
        return make_layout(
            devices,
            seed=seed,
            array={"antennas": 8, **(array or {})},
            channel={"snr_db": 30, **(channel or {})},
            radio={"profile": "shared-clock", **(radio or {})},
        )

    return make


@pytest.fixture
def make_rig(small_layout):
    with ExitStack() as stack:
        yield lambda *args, **sections: stack.enter_context(
            open_rig(small_layout(*args, **sections))
        )


@pytest.fixture(scope="session")
def analog_layout(small_layout):
    return small_layout(array={"mode": "analog", "bank": "rough"}, channel={"fading": "static"})


@pytest.fixture(scope="session")
def analog_calibration(analog_layout):
    """One with every part in it."""
    with open_rig(analog_layout) as rig:
        return calibrate_rig(rig, ROUTINES, Reference())
