"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[
    Path | None, typer.Argument(help="Experiment file. Without it, the built-in experiment.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as array.bits=2."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]
