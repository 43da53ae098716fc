"""Phases and digital weights designed together, for the least aggregation error."""

from dsp.combiners.digital import lmmse as weigh
from dsp.combiners.sum_phase import steer

__all__ = ["steer", "weigh"]
