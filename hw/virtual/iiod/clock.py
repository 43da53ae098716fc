"""The air's clock, for a transmitter in another process."""

from functools import cached_property
from typing import Any

from hw.drivers.libiio import connect, iio_errors
from hw.layout import RadioPlan


class RackClock:
    """It asks the plan's own virtual Pluto, and so is lost when that is."""

    def __init__(self, plan: RadioPlan) -> None:
        self._plan = plan

    @cached_property
    def _air(self) -> Any:
        return connect(self._plan.name, self._plan.address).find_device("emulated-air")

    def now(self) -> float:
        with iio_errors(self._plan.name):
            return float(self._air.attrs["time_s"].value)

    def sleep_until(self, time_s: float) -> None:
        with iio_errors(self._plan.name):
            self._air.attrs["time_s"].value = repr(float(time_s))
