"""One ``[[task]]`` section of the experiment file."""

import difflib
import math
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from airsum_support.errors import InputError
from airsum_support.limits import MAX_DEVICES
from airsum_support.objects import name_of
from airsum_support.settings import Settings, anchor_plugin, beside, is_plugin
from fl_nodes.data.schema import Objective

DATA_SETS = ("digits", "breast-cancer", "mnist", "fashion-mnist")
MODELS = ("linear", "mlp", "cnn")
OPTIMIZERS = ("sgd", "adam")

_REFERENCES = ("data", "model", "loss", "metric", "optimizer", "server_optimizer")
_ADAM_RATE = 0.001
"""Adam's step size in its paper and in torch. SGD's default of 0.1 would make it diverge."""
_MAX_NAME = 100
_MAX_ROUNDS = 1_000_000_000


class TaskSettings(Settings):
    """One model, its data, and the devices that train it."""

    name: str = Field(
        "",
        max_length=_MAX_NAME,
        description="The task's name in results and device names. By default, that of its data.",
    )
    data: str = Field(
        min_length=1,
        description=f"{', '.join(DATA_SETS)}; a table, .npz file or IDX folder; "
        'or "module:function", which returns a torch Dataset or arrays.',
    )
    model: str = Field(
        "mlp",
        description=f'{", ".join(MODELS)}; or "module:function", which returns a torch module.',
    )
    devices: int = Field(4, ge=1, le=MAX_DEVICES, description="How many devices hold the data.")
    split: Literal["iid", "by-label", "dirichlet"] = Field(
        "iid", description="How the training samples are shared among the devices."
    )
    local_steps: int = Field(5, ge=1, le=1_000_000, description="Steps per device and round.")
    batch_size: int = Field(32, ge=1, le=1_000_000, description="Samples per step.")
    learning_rate: float = Field(
        0.1, ge=1e-12, le=1e3, description=f"The step size. With adam, {_ADAM_RATE} by default."
    )

    label: str | list[str] = Field(
        "label",
        min_length=1,
        description="The column or array that holds the labels, or a list of columns.",
    )
    header: bool | None = Field(
        None, description="Whether a table has a header. By default, its first rows tell."
    )
    ignore_columns: list[str] | None = Field(
        None, description="Columns that are not features, such as names and dates."
    )
    tokens: bool | None = Field(
        None,
        description="Whether integer inputs reach the model as they are. By default, they do if "
        "the model takes them as indices.",
    )
    standardize: bool = Field(
        True, description="Whether features and regression targets are scaled to unit variance."
    )
    objective: Objective | None = Field(
        None, description="By default, the labels tell: it is regression if they have fractions."
    )
    classes: list[str] | None = Field(
        None,
        min_length=2,
        description="The classes, in output order. By default those in the data, sorted.",
    )
    test_fraction: float = Field(
        0.25, gt=0, lt=1, description="The share held out for testing, if the data has no test set."
    )
    dirichlet_alpha: float = Field(
        0.5, ge=1e-3, le=1e6, description="For the dirichlet split: smaller is more uneven."
    )

    loss: str | None = Field(
        None,
        description='"module:function" of (outputs, targets). By default, cross-entropy or half '
        "the squared error.",
    )
    metric: str | None = Field(
        None, description='"module:function" of (outputs, targets), which scores the test set.'
    )
    optimizer: str = Field(
        "sgd", description='On the devices: sgd, adam, or "module:function" of (parameters, lr).'
    )
    server_optimizer: str = Field(
        "sgd", description='On the server: sgd, adam, or "module:function" of (parameters, lr).'
    )
    server_learning_rate: float | None = Field(
        None, ge=1e-12, le=1e3, description="By default 1, which is FedAvg, and 0.01 with adam."
    )
    on_device: list[str] | None = Field(
        None, description="Layers, parameters and buffers of which each device keeps its own."
    )
    schedule: Literal["constant", "cosine", "exponential", "step", "inverse-time"] = Field(
        "constant", description="How the learning rate falls from round to round."
    )
    decay: float = Field(
        0.1, gt=0, le=1, description="The share of the rate that is left after decay_rounds."
    )
    decay_rounds: int = Field(
        100, ge=1, le=_MAX_ROUNDS, description="The time scale of the schedule, in rounds."
    )
    warmup_rounds: int = Field(
        0, ge=0, le=_MAX_ROUNDS, description="Rounds over which the rate first rises."
    )
    weight_decay: float = Field(0.0, ge=0, le=1e3, description="The L2 penalty on the devices.")
    proximal: float = Field(
        0.0, ge=0, le=1e3, description="FedProx's μ: the pull towards the server's model."
    )
    server_momentum: float = Field(
        0.0, ge=0, lt=1, description="Momentum on the aggregated update (FedAvgM)."
    )
    devices_per_round: int | None = Field(
        None, ge=1, le=MAX_DEVICES, description="How many devices each round draws. By default all."
    )
    min_devices: int = Field(
        1, ge=1, le=MAX_DEVICES, description="The fewest devices with which a round counts."
    )
    compute: str = Field(
        "cpu", description='Where torch runs on this host: "cpu", "cuda" or "cuda:1".'
    )

    def rate(self, round: int) -> float:
        """The learning rate η of a round, counted from 1."""
        if round <= self.warmup_rounds:
            return self.learning_rate * max(round, 1) / max(self.warmup_rounds, 1)
        age = (round - self.warmup_rounds - 1) / self.decay_rounds
        arc = (1 + math.cos(math.pi * min(age, 1))) / 2
        share = {
            "constant": 1.0,
            "cosine": self.decay + (1 - self.decay) * arc,
            "exponential": self.decay**age,
            "step": self.decay ** math.floor(age),
            "inverse-time": 1 / (1 + (1 / self.decay - 1) * age),
        }[self.schedule]
        return self.learning_rate * max(share, 1e-12)  # updates are divided by it

    def with_data(self, data: str) -> Self:
        """The same task on another source, whose path is relative to the working folder."""
        try:
            return self.model_validate(self.model_dump() | {"data": data})
        except ValidationError as error:
            raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    def fingerprint(self) -> dict[str, Any]:
        """The settings on which all hosts must agree: none that says where a file or GPU is."""
        values = self.model_dump(exclude={"compute"})
        return values | {key: _portable(values[key]) for key in _REFERENCES if values[key]}

    @model_validator(mode="before")
    @classmethod
    def _name_after_data(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(data := values.get("data"), str):
            name = data.rpartition(":")[2] if is_plugin(data) else Path(data).stem
            return {"name": name[:_MAX_NAME].strip() or "task"} | values
        return values

    @model_validator(mode="before")
    @classmethod
    def _rate_for_adam(cls, values: Any) -> Any:
        """Torch's ``Adam`` and ``AdamW``, as classes or by name, count too."""
        given = values.get("optimizer", "") if isinstance(values, dict) else ""
        is_adam = "adam" in name_of(str(given)).lower()
        return {"learning_rate": _ADAM_RATE} | values if is_adam else values

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not name.strip() or not name.isprintable():
            raise ValueError("must be printable text, and not empty")
        return name

    @field_validator("data")
    @classmethod
    def _anchor_data(cls, data: str, info: ValidationInfo) -> str:
        if data in DATA_SETS:
            return data
        if is_plugin(data):
            return anchor_plugin(data, info)
        path = beside(info, data)
        if "/" not in data and not path.suffix and not path.exists():
            raise ValueError(f"{_unknown('data set', data, DATA_SETS)} A folder is './{data}'")
        return str(path)

    @field_validator(*_REFERENCES[1:])
    @classmethod
    def _anchor_code(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None or is_plugin(name):
            return name and anchor_plugin(name, info)
        if info.field_name in ("loss", "metric"):
            raise ValueError("must be 'module:function', such as 'torch.nn.functional:l1_loss'")
        kind, known = ("model", MODELS) if info.field_name == "model" else ("optimizer", OPTIMIZERS)
        if name not in known:
            raise ValueError(f"{_unknown(kind, name, known)} Your own is 'module:function'")
        return name

    @field_validator("classes", "label", "ignore_columns", mode="before")
    @classmethod
    def _spell_numbers(cls, names: Any) -> Any:
        if isinstance(names, list):
            return [str(name) if isinstance(name, int) else name for name in names]
        return str(names) if type(names) is int else names

    @field_validator("compute")
    @classmethod
    def _check_compute(cls, compute: str) -> str:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", compute):
            raise ValueError(f"must be 'cpu', 'cuda' or one such as 'cuda:1', not {compute!r}")
        return compute

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        drawn = self.devices_per_round or self.devices
        if drawn > self.devices:
            raise ValueError(f"devices_per_round is {drawn}, but there are {self.devices} devices")
        if self.min_devices > drawn:
            raise ValueError(f"min_devices is {self.min_devices}, but a round has {drawn} devices")
        if self.classes and self.objective in ("regression", "next-token"):
            raise ValueError(f"a {self.objective} task has no classes")
        if self.server_momentum and self.server_optimizer != "sgd":
            raise ValueError("server_momentum belongs to the server_optimizer 'sgd'")
        return self


def _unknown(kind: str, name: str, known: tuple[str, ...]) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)[0]
    return f"there is no {kind} {name!r}. Did you mean {nearest!r}?"


def _portable(source: str) -> str:
    """A source without its folder, which differs between hosts."""
    if not is_plugin(source):
        return Path(source).name
    module, _, function = source.rpartition(":")
    return f"{re.split(r'[./]', module.removesuffix('.py'))[-1]}:{function}"
