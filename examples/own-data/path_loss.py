"""Data of your own: any function that returns a torch Dataset, or a training and a test set."""

import torch
from torch.utils.data import TensorDataset


def survey() -> TensorDataset:
    """Path loss in dB at random positions around a transmitter, with 2 dB of shadowing.

    torch is seeded before this is called, so every host draws the same samples.
    """
    position = 2 * torch.rand(2000, 2) - 1
    distance_m = 1 + 50 * position.norm(dim=1)
    loss_db = 32 + 30 * distance_m.log10() + 2 * torch.randn(len(position))
    return TensorDataset(position, loss_db)
