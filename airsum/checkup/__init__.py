"""``airsum doctor``: check the libraries, each radio and the plan, and say how to fix each."""

from collections.abc import Generator

from airsum.checkup.findings import Finding
from airsum.checkup.libraries import check_libraries
from airsum.checkup.plan import check_plan
from airsum.checkup.radios import check_radios
from airsum.experiment import Experiment


def examine(experiment: Experiment, transmit: bool = False) -> Generator[Finding, None, None]:
    """Every finding, as soon as it is known. A failure does not stop the checks after it."""
    yield from check_libraries(experiment)
    yield from check_radios(experiment, transmit)
    yield from check_plan(experiment)
