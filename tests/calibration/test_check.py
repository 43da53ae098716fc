import numpy as np
import pytest
from msgspec.structs import replace

from calibration.check import check_rig
from calibration.contents import Lasting
from calibration.rig import open_rig
from hw.interfaces import Reference


def retune(air):
    for radio in air.tx + air.rx:
        radio.retune()


def bend_a_cable(air):
    air.rx[0].errors.gain[1] *= np.exp(0.1j)


def unbalance_a_mixer(air):
    air.tx[2].errors.image += 0.02


def stick_a_bit(air):
    air.bank.states[1, 2] = air.bank.states[1, 2, np.arange(8) | 1]


def break_an_element(air):
    air.bank.states[0, 3] = 0


def move_a_device(air):
    air.room.gains[1] *= 0.5


@pytest.mark.parametrize(
    ("change", "part", "expected"),
    [
        (retune, None, []),
        (bend_a_cable, "array", [("phase", "antenna ")]),
        (unbalance_a_mixer, "front_ends", [("IQ image", "b/0")]),
        (stick_a_bit, "bank", [("states", "chain 1")]),
        (break_an_element, "bank", [("newly broken", "antenna 3")]),
        (move_a_device, "levels", [("received power", "a/1")]),
    ],
)
def test_the_check_names_what_has_changed(
    analog_layout, analog_calibration, change, part, expected
):
    lasting = analog_calibration.lasting
    if part in ("front_ends", "bank"):
        lasting = replace(Lasting(), **{part: getattr(lasting, part)})
    with open_rig(analog_layout) as rig:
        change(rig.bench.emulator)
        findings = check_rig(rig, lasting, Reference() if part != "levels" else None)
    stale = [finding for finding in findings if not finding.holds]
    assert [finding.quantity for finding in stale] == [quantity for quantity, _ in expected]
    assert all(f.where.startswith(where) for f, (_, where) in zip(stale, expected, strict=True))
