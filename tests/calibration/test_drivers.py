"""The same routines through the real drivers, on virtual radios."""

import numpy as np
import pytest

from calibration.procedure import calibrate_rig, choose_routines
from hw.interfaces import Reference


def virtual(driver, request, **more):
    if driver == "pluto":
        request.getfixturevalue("adi")
    return {"driver": driver, "virtual": True, **more}


@pytest.mark.parametrize(
    ("driver", "profile"), [("pluto", "free-running"), ("usrp", "shared-clock")]
)
def test_every_routine_runs_on_virtual_radios(make_rig, request, driver, profile):
    radio = virtual(driver, request, profile=profile)
    rig = make_rig((1, 1), array={"antennas": 4}, radio=radio)
    routines = choose_routines(rig.layout, None, Reference(), False)
    calibration, air = calibrate_rig(rig, routines, Reference()), rig.bench.emulator
    images = [mixer.image.value for mixer in calibration.lasting.front_ends.receive]
    assert images == pytest.approx(np.concatenate([r.errors.image for r in air.rx]), abs=0.003)
    true_deg = [np.angle(r.errors.gain[1] / r.errors.gain[0], deg=True) for r in air.rx]
    phases = calibration.lasting.array.errors.phase_deg[1::2]
    assert [phase.value for phase in phases] == pytest.approx(true_deg, abs=1.5)
    assert calibration.momentary.stability.analog_works == (profile == "shared-clock")


def test_the_virtual_phaser_shows_its_elements(make_rig, request, long):
    """Its 128 states take hundreds of captures, so they are measured with ``--long`` only."""
    array = {"mode": "analog", "bank": "phaser"}
    rig = make_rig((2, 2) if long else (1, 1), array=array, radio=virtual("pluto", request))
    states = rig.bench.emulator.bank.states
    states[0, 2] *= 0.5j
    routines = choose_routines(rig.layout, None if long else ["array"], Reference(), False)
    lasting = calibrate_rig(rig, routines, Reference()).lasting
    table = lasting.bank.states() if long else rig.bench.bank.info.states.reshape(8, -1)
    table = (table * lasting.array.errors.gains()[:, None])[:4]
    ratios = table / states[0]
    assert np.sqrt(np.mean(np.abs(ratios / ratios.mean() - 1) ** 2)) < 0.025
