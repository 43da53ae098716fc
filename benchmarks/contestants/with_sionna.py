"""Sionna on every core, in chunks, without gradients.

Taps go through its flat channel as delayed transmitters, which is several times faster than
``ApplyTimeChannel``.
"""

import math

import torch
import work
from sionna.phy.channel import ApplyFlatFadingChannel, GenerateFlatFadingChannel

torch.set_num_threads(work.CORES)
torch.set_grad_enabled(False)
CHUNK, BATCH = 5000, 10


def channel(taps: int, folded: bool) -> tuple[float, float]:
    sent, paths, combiner = map(torch.from_numpy, work.channel_inputs(taps))
    sent, apply = sent.T.contiguous(), ApplyFlatFadingChannel()

    def receive() -> torch.Tensor:
        matrix = torch.cat(list(combiner @ paths if folded else paths), dim=1)
        padded, parts = torch.nn.functional.pad(sent, (0, 0, taps - 1, 0)), []
        for at in range(0, work.SAMPLES, CHUNK):
            delayed = torch.cat([padded[at + taps - 1 - t :][:CHUNK] for t in range(taps)], dim=1)
            samples = apply(delayed, matrix, work.NOISE_VAR)
            parts.append(samples if folded else samples @ combiner.T)
        return torch.cat(parts)

    seconds, chains = work.timed(receive, 9)
    return seconds, work.noise_in(chains.numpy().T, taps)


def study() -> tuple[float, float]:
    generate = GenerateFlatFadingChannel(work.TASKS * work.DEVICES, work.TASKS * work.ELEMENTS)
    step = 2 * math.pi / 2**work.BITS
    mean = math.sin(step / 2) / (step / 2) * math.sqrt(math.pi * work.ELEMENTS / (4 * work.DEVICES))
    wanted = torch.eye(work.TASKS).repeat_interleave(work.DEVICES, dim=1)

    def batch() -> float:
        h = generate(BATCH).reshape(BATCH, work.TASKS, work.ELEMENTS, -1)
        own = h.unflatten(3, (work.TASKS, -1)).diagonal(dim1=1, dim2=3).sum(dim=2).transpose(1, 2)
        weights = torch.exp(-1j * step * torch.round(own.angle() / step))
        gains = (weights[:, :, None] @ h)[:, :, 0].real / (mean * work.ELEMENTS**0.5)
        return float((gains - wanted).square().sum())

    seconds, error = work.timed(lambda: sum(batch() for _ in range(work.DRAWS // BATCH)), 3)
    return seconds, error / (work.DRAWS * work.TASKS * work.DEVICES)


work.answer(channel=channel, study=study)
