"""A bank of your own: 3-bit shifters behind a controller that takes lines of text over TCP.

It is sent ``PHASE 0,7,3,...`` with a code for each antenna, and says ``OK`` once they have settled.
"""

import socket

import numpy as np

from dsp.arrays import Int
from dsp.errors import RadioError
from hw.interfaces import BankInfo
from hw.layout import Layout


class ShifterBox:
    def __init__(self, layout: Layout) -> None:
        host, _, port = (layout.array.bank_address or "").rpartition(":")
        with socket.create_connection((host, int(port)), timeout=2) as connection:
            self._line = connection.makefile("rw")
        steps = np.exp(2j * np.pi * np.arange(8) / 8)  # what each code multiplies its antenna by
        states = np.tile(steps, (len(layout.tasks), layout.elements, 1))
        self.info = BankInfo(name="bank", hardware="shifter box", states=states)

    def set(self, codes: Int) -> None:
        try:
            print("PHASE", ",".join(map(str, codes.flat)), file=self._line, flush=True)
            if (answer := self._line.readline().strip()) != "OK":
                raise OSError(f"it answered {answer!r}")
        except OSError as error:
            raise RadioError(f"bank: {error}. Check its power and its cable.") from error

    def close(self) -> None:
        self._line.close()
