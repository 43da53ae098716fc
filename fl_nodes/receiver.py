"""The arithmetic of the server's receiver, which live rounds and replayed ones share."""

from collections.abc import Sequence

import numpy as np

from dsp.arrays import Complex, Float
from dsp.decoder import Decoder, Memory
from dsp.normalize import Reports
from dsp.spreading import Spreader
from dsp.states import uniform_states
from fl_nodes.combiners import load_combiner
from fl_nodes.settings import Federation


class Receiver:
    """Attributes:
    states: Of the phase shifters, ``(antennas, states)``. ``None`` is continuous phase.
    symbols: OFDM symbols that the longest model takes.
    """

    def __init__(self, federation: Federation, lengths: Sequence[int]) -> None:
        self.settings, array = federation.uplink, federation.array
        self.combiner = load_combiner(self.settings.combiner)
        self.memory = Memory.empty(len(lengths))
        self.states: Complex | None = None
        if array.resolution:
            self.states = np.tile(uniform_states(array.resolution), (array.antennas, 1))
        self._lengths = np.array(lengths)
        self._spreaders = [
            Spreader(t, max(lengths), self.settings.mapping) for t in range(len(lengths))
        ]
        self.symbols = self._spreaders[0].symbols

    def decoder(self, reports: Reports, devices: list[int]) -> Decoder:
        # A shorter model is padded with zeros, so its symbols are weaker.
        filled = np.sqrt(self._lengths / self._lengths.max())[reports.task_of]
        rms, task_of = (reports.amplitudes * filled)[devices], reports.task_of[devices]
        return Decoder(
            self.combiner, self.states, self.settings.mapping, self.memory, devices, task_of, rms
        )

    def estimate(
        self, task: int, reports: Reports, heard: list[int], symbols: Complex | None
    ) -> Float:
        """The task's weighted mean update, from all tasks' ``symbols``, or from μ alone."""
        length = int(self._lengths[task])
        if symbols is None or task not in reports.task_of[heard]:
            return reports.restore(task, heard, np.zeros(length, np.float32))
        return reports.restore(task, heard, self._spreaders[task].gather(symbols[task], length))
