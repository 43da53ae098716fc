"""``init``, ``run`` and ``link``."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from airsum.commands.options import File, Json, Overrides
from dsp.errors import InputError

if TYPE_CHECKING:
    from airsum.experiment import Experiment
    from hw.wire import Endpoint

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Run folder. By default, a new one under runs/.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue from the folder's checkpoint.")]


def init(file: Annotated[Path, typer.Argument(help="Where.")] = Path("experiment.toml")) -> None:
    """Write a commented experiment file to start from."""
    from airsum.experiment import builtin_text

    file = file / "experiment.toml" if file.is_dir() else file
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as opened:
            opened.write(builtin_text())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error
    print(f"Wrote {file}. Run it with: airsum run {file}")


def run(
    file: File = None,
    out: Out = None,
    resume: Resume = False,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Train over the air, starting every process."""
    train(experiment_for(file, overrides, out if resume else None), out, resume, as_json, None)


def experiment_for(
    file: Path | None, overrides: list[str] | None, resumed: Path | None
) -> "Experiment":
    """Without a file, a run that is resumed keeps the experiment in its folder."""
    from airsum.experiment import load_experiment
    from airsum.run_folder import RunFolder

    if resumed and not file and RunFolder(resumed).experiment_file.exists():
        return RunFolder(resumed).experiment().replace(overrides or [])
    return load_experiment(file, overrides)


def train(
    experiment: "Experiment",
    out: Path | None,
    resume: bool,
    as_json: bool,
    listen: "Endpoint | None",
) -> None:
    from airsum import training
    from airsum.display import Display

    started_s = time.monotonic()
    out = out if out or resume else training.new_folder()
    try:
        with Display(as_json) as display:
            result = training.run(
                experiment,
                out,
                resume=resume,
                on_round=display.round,
                on_event=display.event,
                listen=listen,
            )
    except (KeyboardInterrupt, SystemExit):
        print(f"Stopped. Continue with: --out {out} --resume", file=sys.stderr)
        raise
    display.summary(result, time.monotonic() - started_s)


def link(
    file: File = None,
    trials: Annotated[int, typer.Option(help="Sums, each on a new round's channel.")] = 20,
    length: Annotated[int, typer.Option(help="Entries in each vector.")] = 10_000,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Measure the error of the radio path, without training."""
    from airsum import linktest
    from airsum.experiment import load_experiment
    from airsum.output import figure, json_line

    result = linktest.link(
        load_experiment(file, overrides),
        trials,
        length,
        on_event=lambda event: print(event.message, file=sys.stderr),
    )
    if as_json:
        print(json_line(result.summary()))
        return
    print(f"NMSE       {figure(result.nmse_db, '.2f', ' dB')}")
    print(f"predicted  {figure(result.predicted_nmse_db, '.2f', ' dB')}")
    print(f"per trial  {result.airtime_s:.4g} s of airtime, {result.wall_s:.4g} s of wall time")
    print(f"trouble    {result.retries} bursts sent again, {result.lost} sums lost")
