"""A plain pyadi-iio script: send a tone from one Pluto, and find it with another or the same.

Start `airsum emulate`, and run:  python examples/pluto_script.py ip:127.0.0.1:30431
A second address names another radio to receive with. Nothing here knows that they are virtual.
"""

import sys

import adi
import numpy as np

RATE_HZ, CARRIER_HZ, TONE_HZ, SAMPLES = 1_000_000, 915_000_000, 125_000, 4096

if len(sys.argv) not in (2, 3) or not all(sys.argv[1:]):
    sys.exit("usage: pluto_script.py TX_ADDRESS [RX_ADDRESS]")
tx, rx = adi.Pluto(sys.argv[1]), adi.Pluto(sys.argv[-1])
tx.sample_rate = rx.sample_rate = RATE_HZ
rx.rx_lo, rx.rx_buffer_size = CARRIER_HZ, SAMPLES
rx.gain_control_mode_chan0 = "manual"  # or the next line is ignored
rx.rx_hardwaregain_chan0 = 30
tx.tx_hardwaregain_chan0 = -30
tx.tx_lo = CARRIER_HZ
try:
    tx.tx_cyclic_buffer = True
    tx.tx(2**14 * np.exp(2j * np.pi * TONE_HZ / RATE_HZ * np.arange(SAMPLES)))
    rx.rx()  # the first buffer may have begun before the tone
    spectrum = np.abs(np.fft.fft(rx.rx())) / SAMPLES / 2048
finally:
    tx.tx_hardwaregain_chan0 = -89.75  # without a buffer, a Pluto falls back to tones of its own
    tx.tx_destroy_buffer()
    rx.rx_destroy_buffer()
peak_hz = np.fft.fftfreq(SAMPLES, 1 / RATE_HZ)[spectrum.argmax()]
print(f"tone at {peak_hz / 1000:.1f} kHz, {20 * np.log10(spectrum.max()):.1f} dBFS")
