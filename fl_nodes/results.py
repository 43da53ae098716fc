"""What one round of aggregation yields."""

from dataclasses import dataclass, field

import msgspec

from dsp.arrays import Float
from dsp.normalize import Reports
from fl_nodes.uplink import Transfer


class LinkFigures(msgspec.Struct, kw_only=True):
    """The radio link in one round, as one task saw it. docs/run-folder.md defines each figure."""

    airtime_s: float = 0.0
    payload_s: float = 0.0
    overhead_s: float = 0.0
    snr_db: float | None = None
    expected_nmse_db: float | None = None
    retries: int = 0
    clipped: float = 0.0
    floored_blocks: int = 0
    weights: dict[str, float] = {}
    timing_samples: dict[str, float] = {}
    frequency_hz: dict[str, float] = {}


@dataclass(frozen=True)
class Aggregate:
    """One task's sum.

    Attributes:
        estimate: Of the weighted mean update, or ``None`` if too few devices were summed.
        exact: That mean over the same devices, if they sent their exact updates.
    """

    devices: int
    estimate: Float | None
    exact: Float | None
    link: LinkFigures = field(default_factory=LinkFigures)


@dataclass(frozen=True)
class RoundOutcome:
    tasks: list[Aggregate]
    reports: Reports
    transfer: Transfer | None
