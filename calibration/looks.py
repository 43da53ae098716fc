"""Take a measurement over a link: with everybody in step, and again if its burst was bad."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Literal, TypeVar

from calibration.link.acquisition import acquire, doubt
from calibration.link.exchange import Burst, Link
from calibration.link.state import BadBurst
from calibration.link.tracking import measure
from dsp.errors import LinkError
from dsp.ofdm import SYMBOL
from hw.bench import World

Result = TypeVar("Result")
_TRIES = 8
_CAPTURE_SAMPLES = 1 << 23
_LEAST_GROUPS = 16
_FIRST_ROUND = {"calibration": 2 * 10**9, "levels": 3 * 10**9}


def fresh_rounds(world: World, purpose: Literal["calibration", "levels"]) -> Iterator[None]:
    """Begin rounds that no experiment has, so that an emulated channel is never seen in advance."""
    for round in count(_FIRST_ROUND[purpose]):
        world.begin_round(round)
        yield


def attempt(link: Link, devices: Sequence[int], work: Callable[[], Result]) -> Result:
    """Do ``work``, which may raise ``BadBurst``. ``LinkError`` says why it could not be done."""
    for _ in range(_TRIES):
        heard = acquire(link, devices) if devices else []
        if missing := [device for device in devices if device not in heard]:
            raise LinkError(
                f"{link.name(missing)} is too weak to be heard, or silent. Check its cable or "
                "antenna, and its gain_db."
            )
        try:
            return work()
        except BadBurst as bad:
            reason = str(bad)
            link.tally.note(bad.kind, reason)
            doubt(link, devices)
    raise LinkError(f"no good burst in {_TRIES} tries: {reason}.")


def pilots(link: Link, devices: Sequence[int], samples: int, keep_raw: bool = False) -> Burst:
    """A burst of pilots alone, about this long if memory allows. Raises ``BadBurst``."""
    group = link.frame(1).group_symbols * SYMBOL
    groups = min(samples, _CAPTURE_SAMPLES // link.layout.ports) // group
    frame = link.frame(max(1, groups // _LEAST_GROUPS) * _LEAST_GROUPS)
    burst = link.exchange(frame, devices, keep_raw=keep_raw)
    heard = measure(link, burst, devices).heard
    if missing := [device for device in devices if device not in heard]:
        raise BadBurst("unheard", f"{link.name(missing)} was not heard", missing)
    return burst
