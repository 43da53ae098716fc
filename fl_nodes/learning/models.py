"""The built-in models, and a user's."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from airsum_support import limits
from airsum_support.errors import InputError
from airsum_support.memory import check_fits
from airsum_support.plugins import load_plugin
from fl_nodes.data.schema import Schema
from fl_nodes.learning.isolation import isolated

Shape = tuple[int, ...]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_HIDDEN = 64
_SIZED_FIRST = 1 << 24
"""Up to this many parameters, building a model takes 64 MB and a tenth of a second at most."""
_COPIES = 4
"""Beside the module: the broadcast vector, a gradient, the sum of the steps and the update."""


def linear(input_shape: Shape, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), outputs))


def mlp(input_shape: Shape, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), _HIDDEN),
        nn.ReLU(),
        nn.Linear(_HIDDEN, outputs),
    )


def cnn(input_shape: Shape, outputs: int) -> nn.Module:
    """Two strided convolutions and a hidden layer. Strides cost a quarter of what pooling does."""
    image = AsImage(input_shape)
    channels, height, width = image.shape
    layers = nn.Sequential(
        image,
        nn.Conv2d(channels, 16, 5, stride=2, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * math.ceil(height / 4) * math.ceil(width / 4), _HIDDEN),
        nn.ReLU(inplace=True),
        nn.Linear(_HIDDEN, outputs),
    )
    for layer in layers[1], layers[3]:  # a CPU convolves a fifth faster in this layout
        weight = layer.get_parameter("weight")
        weight.data = weight.data.to(memory_format=torch.channels_last)
    return layers


class AsImage(nn.Module):
    """Views samples as (channels, height, width). A row is a square image or a line of pixels."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        if len(shape) > 3:
            raise ValueError(f"it takes rows or images, not inputs of shape {shape}")
        if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
            shape = (math.isqrt(shape[0]),) * 2
        self.channels_last = len(shape) == 3 and shape[2] <= 4 < shape[0]
        self.shape = (shape[2], *shape[:2]) if self.channels_last else (1, 1, *shape)[-3:]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.movedim(-1, 1) if self.channels_last else inputs.reshape(-1, *self.shape)


BUILT_IN = {"linear": linear, "mlp": mlp, "cnn": cnn}


def build_model(name: str, schema: Schema, rng: np.random.Generator) -> nn.Module:
    """A model in single precision, with initial weights that depend on ``rng`` alone."""
    # Seeded apart, since a module is imported only once in a process.
    with isolated(rng):
        function = None if name in BUILT_IN else load_plugin(name, made=nn.Module)

    def build() -> object:
        if not function:
            return _built_in(name, schema)
        sizes = (schema.input_shape, schema.labels.outputs)
        return function() if accepts(function) else function(*sizes)

    try:
        module = _within_limits(name, build, int(rng.integers(1 << 32)))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot build the model {name}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not {type(module).__name__}")
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.dtype == torch.complex128:
            tensor.data = tensor.data.to(torch.complex64)
    return module.float().cpu()


def check_parameters(name: str, count: int, least: int = 1) -> None:
    if not least <= count <= limits.MAX_PARAMETERS:
        raise InputError(
            f"the model {name} has {count:,} trainable parameters to send, "
            f"and must have from 1 to {limits.MAX_PARAMETERS:,}"
        )


def caller(module: nn.Module, schema: Schema) -> Callable[[Sequence[Any]], Arguments]:
    """How ``module`` takes a batch: several inputs go one by one if it has a parameter for each."""
    example = schema.pack([None] * len(schema.inputs))
    if schema.packing == "dict" and accepts(module.forward, **example):
        names = inspect.signature(module.forward).parameters
        if not accepts(module.forward, example) or example.keys() & names.keys():
            return lambda inputs: ((), schema.pack(list(inputs)))
    if schema.packing == "tuple" and accepts(module.forward, *example):
        return lambda inputs: (tuple(inputs), {})
    return lambda inputs: ((schema.pack(list(inputs)),), {})


def accepts(function: Callable[..., object], /, *arguments: object, **named: object) -> bool:
    """Whether a function's signature allows these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **named)
    except (TypeError, ValueError):  # torch's compiled functions have no signature
        return False
    return True


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a tensor, with each complex number as two real ones along a new last axis."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _built_in(name: str, schema: Schema) -> nn.Module:
    if schema.labels.objective == "next-token" and schema.labels.shape:
        raise ValueError("it would see the tokens that it must predict, so bring your own model")
    if schema.packing == "array" and schema.inputs[0].dtype == "float32":
        return BUILT_IN[name](schema.input_shape, schema.labels.width)
    front = _AsReal(schema)
    return nn.Sequential(front, BUILT_IN[name](front.shape, schema.labels.width))


class _AsReal(nn.Module):
    """Turns complex inputs into two channels and tokens into one-hot ones, and joins inputs."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._inputs = schema.inputs
        channels = [
            {"complex64": (2,), "int64": (each.vocabulary,)}.get(each.dtype, ())
            for each in schema.inputs
        ]
        shapes = [(*lead, *each.shape) for lead, each in zip(channels, schema.inputs, strict=True)]
        self.shape = shapes[0] if schema.packing == "array" else (sum(map(math.prod, shapes)),)

    def forward(self, inputs: Any) -> torch.Tensor:
        if isinstance(inputs, torch.Tensor):
            inputs = [inputs]
        parts = []
        for part, kind in zip(
            inputs.values() if isinstance(inputs, dict) else inputs, self._inputs, strict=True
        ):
            if kind.dtype == "int64":
                part = part[..., None] == torch.arange(kind.vocabulary, device=part.device)
            if kind.dtype in ("int64", "complex64"):
                part = as_real(part).movedim(-1, 1)
            parts.append(part.reshape(len(part), -1).float())
        return torch.cat(parts, dim=1).reshape(-1, *self.shape)


class _Large(BaseException):
    """Stops a model's constructor, whatever errors that catches."""


def _within_limits(name: str, build: Callable[[], object], seed: int) -> object:
    """Build a small model at once. A large one is first sized on torch's meta device."""
    registered = 0

    def count(module: nn.Module, name: str, weight: nn.Parameter | None) -> None:
        nonlocal registered
        # A layer registers its weights before it fills them, so they take no memory yet.
        registered += 0 if weight is None or nn.parameter.is_lazy(weight) else weight.numel()
        if registered > _SIZED_FIRST:
            raise _Large

    try:
        with isolated(seed), register_module_parameter_registration_hook(count):
            return build()
    except (_Large, MemoryError, RuntimeError):  # torch reports a lack of memory as the last
        pass
    try:
        with isolated(seed), torch.device("meta"):
            outline: Any = build()
        sizes = [(as_real(w).numel(), w.requires_grad) for w in outline.parameters()]
    except Exception:
        sizes = []  # it needs real values as it is built, so it can only be sized afterwards
    trained = sum(size for size, trainable in sizes if trainable)
    check_parameters(name, trained, least=0)
    needed_bytes = 4 * (sum(size for size, _ in sizes) + _COPIES * trained)
    check_fits(needed_bytes, f"the model {name}", "Use a smaller one, or freeze some of it.")
    with isolated(seed):
        return build()
