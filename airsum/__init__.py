"""Multi-task federated learning over the air. docs/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airsum.calibrating import calibrate as calibrate
    from airsum.calibrating import check_calibration as check_calibration
    from airsum.claims import reproduce as reproduce
    from airsum.experiment import Experiment as Experiment
    from airsum.experiment import load_experiment as load_experiment
    from airsum.linktest import link as link
    from airsum.montecarlo import study as study
    from airsum.playback import replay as replay
    from airsum.reporting import report as report
    from airsum.results import load_run as load_run
    from airsum.sweeping import sweep as sweep
    from airsum.training import run as run
    from dsp.errors import AirsumError as AirsumError
    from dsp.errors import InputError as InputError
    from dsp.errors import LinkError as LinkError
    from dsp.errors import RadioError as RadioError

# Each loads on first use, so that the command line starts quickly.
_HOMES = {
    "Experiment": "airsum.experiment",
    "load_experiment": "airsum.experiment",
    "run": "airsum.training",
    "load_run": "airsum.results",
    "link": "airsum.linktest",
    "replay": "airsum.playback",
    "study": "airsum.montecarlo",
    "reproduce": "airsum.claims",
    "sweep": "airsum.sweeping",
    "report": "airsum.reporting",
    "calibrate": "airsum.calibrating",
    "check_calibration": "airsum.calibrating",
    "AirsumError": "dsp.errors",
    "InputError": "dsp.errors",
    "LinkError": "dsp.errors",
    "RadioError": "dsp.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'airsum' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
