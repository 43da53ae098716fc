"""``airsum run`` and ``airsum server`` check what they are given, and then train into a folder."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from airsum.experiment import Source, load_experiment
from airsum.inputs import sources
from airsum.records import EventLine
from airsum.results import Progress, RunResult, load_run
from airsum.run.resuming import continued_experiment
from airsum.run.sizing import check_libraries_fit
from airsum.run_folder import RunFolder
from airsum_support.collector import lasting_objects
from airsum_support.errors import AirsumError, InputError
from airsum_support.settings import is_plugin
from airsum_support.wire import Endpoint
from fl_nodes.control.launcher import launcher_for


def new_folder() -> Path:
    """Return an unused name under ``runs``."""
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = (Path("runs", stamp if n == 1 else f"{stamp}-{n}") for n in count(1))
    return next(name for name in names if not name.exists())


def run(
    experiment: Source = None,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    on_round: Callable[[Progress], None] | None = None,
    on_event: Callable[[EventLine], None] | None = None,
    listen: Endpoint | None = None,
    report: bool = True,
) -> RunResult:
    """Train over the air, and write a run folder.

    Args:
        out: The folder, which must be new or empty unless ``resume`` continues it. By default, a
            new one under ``runs``.
        listen: Wait there for devices that were started by hand, instead of starting them.
        report: Write ``report.html`` at the end, however the run ends.
    """
    if resume and out is None:
        raise InputError("to resume, name the run folder with --out")
    folder = RunFolder(new_folder() if out is None else out)
    continues = resume and experiment is None and folder.experiment_file.exists()
    experiment = folder.experiment() if continues else load_experiment(experiment)
    # The experiment itself cannot check this, since it may describe another host.
    for key, value in sources(experiment, training=True).items():
        if not is_plugin(value) and not Path(value).exists():
            raise InputError(f"{key}: there is no {value}")
    check_libraries_fit()
    with ExitStack() as stack:
        stack.enter_context(folder.claim(resume))
        if folder.experiment_file.exists():
            experiment = continued_experiment(folder, experiment)
        devices_at = listen or stack.enter_context(launcher_for(experiment.radio, training=True))
        with lasting_objects():
            from airsum.run.session import train_in  # the launcher imports torch meanwhile too

        try:
            train_in(folder, experiment, devices_at, on_round, on_event)
        except BaseException:
            if report and folder.report_is_outdated():
                with suppress(AirsumError):  # the first error is the one to show
                    _write_report(folder)
            raise
        if report:
            _write_report(folder)
    return load_run(folder.path)


def _write_report(folder: RunFolder) -> None:
    from airsum.report import write_report

    write_report([folder.path], folder.report_file)
