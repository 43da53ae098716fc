"""A model of your own: any function that returns a torch module."""

import math

from torch import nn


def build(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), 32),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Linear(32, outputs),
    )
