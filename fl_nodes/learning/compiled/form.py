"""Whether a module is a plain chain of convolutions, max pooling, dense layers and ReLU.

Such a module's own code is never run in training. So the test is strict: that code may only call
torch, without a branch, and one recorded pass must show exactly the operations of a chain.
"""

import dis
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dsp.arrays import Int
from fl_nodes.learning.models import AsImage
from fl_nodes.learning.network import Network

Pair = tuple[int, int]
Shape = tuple[int, int, int]

_PLAIN_LAYERS = {nn.Sequential, nn.Identity, nn.Flatten, AsImage}
_PLAIN_LAYERS |= {nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.ReLU}
_PLAIN_NAMES = {"nn", "functional", "relu", "max_pool2d"}
_PLAIN_NAMES |= {"flatten", "view", "reshape", "size", "shape", "len"}
_RELUS = (functional.relu, torch.relu, torch.Tensor.relu)
_RESHAPES = (torch.flatten, torch.Tensor.flatten, torch.Tensor.view, torch.Tensor.reshape)
_SAMPLES = 3
_MOST_ENTRIES = 1 << 24
"""float32 numbers the entries of a sample exactly up to here."""


@dataclass(frozen=True)
class Layer:
    """A window slides over an image. A dense layer's window is the whole of it.

    Attributes:
        shape: Its output is ``(channels, height, width)``.
        weights, bias: They begin here in the model's vector. Pooling has neither.
        relu: A ReLU follows it.
    """

    shape: Shape
    window: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    weights: int | None = None
    bias: int | None = None
    relu: bool = False


@dataclass(frozen=True)
class Chain:
    """``entries`` is the first layer's input image, and holds each pixel's place in a sample."""

    entries: Int
    layers: list[Layer]

    @property
    def weight_counts(self) -> list[int]:
        """Each layer has this many weights, without its bias."""
        inputs = [len(self.entries), *(layer.shape[0] for layer in self.layers)]
        return [
            (layer.weights is not None) * count * layer.shape[0] * math.prod(layer.window)
            for count, layer in zip(inputs, self.layers, strict=False)
        ]

    @property
    def products(self) -> int:
        """A sample takes this many multiplications."""
        pairs = zip(self.weight_counts, self.layers, strict=True)
        return sum(count * math.prod(layer.shape[1:]) for count, layer in pairs)


class _NotAChain(Exception):
    pass


def as_chain(network: Network) -> Chain | None:
    """Return the module's layers, if it is a plain chain of them."""
    module, (kind, *others) = network.module, network.schema.inputs
    if others or network.schema.packing != "array" or kind.dtype != "float32":
        return None
    if (size := math.prod(kind.shape)) > _MOST_ENTRIES or not all(map(_is_plain, module.modules())):
        return None
    numbered = torch.arange(_SAMPLES * size, dtype=torch.float32).reshape(_SAMPLES, *kind.shape)
    try:
        with torch.no_grad(), _Recorder(network, numbered) as recorder:
            outputs = module(numbered)
    except Exception:
        return None
    layers = recorder.layers
    whole = outputs is recorder.last and layers and not recorder.starts
    if not whole or outputs.shape != (_SAMPLES, layers[-1].shape[0]):
        return None
    return Chain(recorder.entries[0].astype(np.int64).reshape(recorder.first_shape), layers)


class _Recorder(TorchFunctionMode):
    """It reads the calls that make tensors, each of which must work on the result before it.

    Attributes:
        starts: These weights have not been met yet. A tied, frozen or personal one is never found.
    """

    def __init__(self, network: Network, first: torch.Tensor) -> None:
        super().__init__()
        weights = [network.tensor(name) for name in network.shared]
        starts = np.cumsum([0, *(weight.numel() for weight in weights)]).tolist()
        self.starts = dict(zip(map(id, weights), starts, strict=False))
        self.last, self.layers = first, list[Layer]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, torch.Tensor):
            return result
        if args[0] is not self.last or result.dtype != torch.float32:
            raise _NotAChain
        if func in _RELUS:
            self.layers[-1] = replace(self.layers[-1], relu=True)
        elif func in _RESHAPES and self.layers:
            if result.shape != (_SAMPLES, math.prod(self.layers[-1].shape)):
                raise _NotAChain
        elif func not in (*_RESHAPES, torch.Tensor.movedim) or self.layers:
            if not self.layers:
                self.entries, self.first_shape = self.last.numpy(), _image(self.last)
            readers: dict[object, Callable[..., Layer]] = {
                functional.linear: self._dense,
                functional.conv2d: self._convolution,
                functional.max_pool2d: _pooling,
            }
            self.layers.append(readers[func](_image(result), *args[1:], **(kwargs or {})))
        self.last = result
        return result

    def _dense(self, shape: Shape, weight: torch.Tensor, bias: torch.Tensor | None) -> Layer:
        if self.last.ndim != 2:
            raise _NotAChain
        before = self.layers[-1].shape if self.layers else self.first_shape
        return self._weighted(Layer(shape, before[1:]), weight, bias)

    def _convolution(self, shape: Shape, weight: torch.Tensor, bias: Any, *options: Any) -> Layer:
        stride, padding, dilation, groups = options
        window = weight.shape[2], weight.shape[3]
        reach = np.multiply(dilation, np.subtract(window, 1))
        if groups != 1 or (padding == "same" and (reach % 2).any()):
            raise _NotAChain
        padding = {"same": reach // 2, "valid": 0}.get(padding, padding)
        layer = Layer(shape, window, _pair(stride), _pair(padding), _pair(dilation))
        return self._weighted(layer, weight, bias)

    def _weighted(self, layer: Layer, weight: torch.Tensor, bias: torch.Tensor | None) -> Layer:
        first_bias = None if bias is None else self.starts.pop(id(bias))
        return replace(layer, weights=self.starts.pop(id(weight)), bias=first_bias)


def _pooling(
    shape: Shape, kernel_size: Any, stride: Any, padding: Any, dilation: Any, **flags: bool
) -> Layer:
    if any(_pair(padding)) or any(flags.values()):
        raise _NotAChain
    return Layer(shape, _pair(kernel_size), _pair(stride or kernel_size), dilation=_pair(dilation))


def _image(batch: torch.Tensor) -> Shape:
    """Return the shape of each sample. A row is one pixel with many channels."""
    if len(batch) != _SAMPLES or batch.ndim not in (2, 4):
        raise _NotAChain
    channels, height, width = (*batch.shape[1:], 1, 1)[:3]
    return channels, height, width


def _pair(value: Any) -> Pair:
    rows, columns = np.broadcast_to(value, 2).tolist()
    return rows, columns


def _is_plain(layer: nn.Module) -> bool:
    """Whether a layer has no hooks, and a ``forward`` that can have no effect beyond its result."""
    hooks = any(value for name, value in vars(layer).items() if name.endswith("_hooks"))
    on_weights = any(weight._backward_hooks for weight in layer.parameters(recurse=False))
    if (
        hooks
        or on_weights
        or "forward" in vars(layer)
        or type(layer).__call__ is not nn.Module.__call__
    ):
        return False
    if type(layer) in _PLAIN_LAYERS:
        return True
    forward = type(layer).forward
    if not (code := getattr(forward, "__code__", None)) or code.co_freevars:
        return False
    known = (
        _PLAIN_NAMES.difference(vars(layer), vars(type(layer)))
        | dict(layer.named_children()).keys()
    )
    for step in dis.get_instructions(code):
        if "JUMP" in step.opname or step.opname.startswith(("STORE_ATTR", "STORE_SUBSCR", "MAKE_")):
            return False
        if step.opname == "LOAD_GLOBAL" and step.argval in forward.__globals__:
            if not any(
                forward.__globals__[step.argval] is each for each in (torch, nn, functional)
            ):
                return False
        elif step.opcode in dis.hasname and step.argval not in known:
            return False
    return True
