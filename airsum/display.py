"""Show a run on the terminal, as a live table where there is one and else as plain lines."""

import sys
import time
from collections import Counter
from types import TracebackType
from typing import TYPE_CHECKING, Self

from airsum.output import counted, figure, json_line
from airsum.records import EventLine, RoundLine
from airsum.results import Progress, RunResult

if TYPE_CHECKING:
    from rich.console import RenderableType

_PLAIN_LINES = 20
_QUIET_S = 10.0
_REPEATS = 3


def _cells(line: RoundLine, nmse_db: float | None, left_out: int) -> dict[str, str]:
    return {
        "accuracy": figure(line.accuracy, ".3f"),
        "loss": figure(line.loss, ".4g"),
        "metric": figure(line.metric, ".4g"),
        "NMSE": figure(nmse_db, ".1f", " dB"),
        "devices": str(line.devices),
        "left out": str(left_out or "-"),
    }


def _plain(line: RoundLine, nmse_db: float | None, left_out: int) -> str:
    """A figure that few runs have is shown only where it exists."""
    cells = _cells(line, nmse_db, left_out).items()
    shown = (f"{k} {v}" for k, v in cells if v != "-" or k not in ("metric", "left out"))
    return f"{line.task}: {', '.join(shown)}"


class Display:
    """Events go to standard error. With ``as_json``, standard output has only metrics lines."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._shown_s = as_json, 0.0
        self._repeats: Counter[str] = Counter()
        self._progress: Progress | None = None
        self._live = None
        if sys.stdout.isatty() and not as_json:
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(), transient=True, get_renderable=self._table)

    def _table(self) -> "RenderableType":
        """The live display calls this a few times a second, so a round itself costs it nothing."""
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if not (progress := self._progress):
            return Text("starting")
        table = Table("task", *_cells(progress.lines[0], None, 0), box=None)
        for line in progress.lines:
            table.add_row(Text(line.task), *_cells(line, line.nmse_db, line.left_out).values())
        bar = ProgressBar(progress.rounds, progress.round, width=50)
        return Group(f"round {progress.round} of {progress.rounds}", bar, "", table)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._live:
            self._live.stop()

    def event(self, event: EventLine) -> None:
        self._repeats[event.message] += 1
        if (repeats := self._repeats[event.message]) <= _REPEATS or event.kind in (
            "waiting",
            "joined",
        ):
            when = f"round {event.round}: " if event.round else ""
            more = " (repeats are only in events.jsonl from here on)" * (repeats == _REPEATS)
            print(f"{when}{event.message}{more}", file=sys.stderr, flush=True)
        if len(self._repeats) > 10_000:
            self._repeats.clear()

    def round(self, progress: Progress) -> None:
        if self._as_json:
            print(*map(json_line, progress.lines), sep="\n", flush=True)
        elif self._live:
            self._progress = progress
        elif progress.round % max(1, progress.rounds // _PLAIN_LINES) == 0 or (
            time.monotonic() > self._shown_s + _QUIET_S
        ):
            self._shown_s = time.monotonic()
            tasks = " | ".join(_plain(line, line.nmse_db, line.left_out) for line in progress.lines)
            print(f"round {progress.round}/{progress.rounds}  {tasks}", flush=True)

    def summary(self, result: RunResult, elapsed_s: float) -> None:
        tasks = [task for task in result.tasks.values() if task.lines]
        hardware = dict.fromkeys(radio["hardware"] for radio in result.manifest.starts[-1].hardware)
        used = ", ".join(hardware) or "no radio"
        lines = [
            f"Trained {counted(len(tasks[0].lines), 'round')} in {elapsed_s:.1f} s, with "
            f"{tasks[0].airtime_s.sum():.3g} s of airtime, on: {used}.",
            *(
                f"  {_plain(task.lines[-1], task.pooled_nmse_db, int(task.left_out.sum()))}"
                for task in tasks
            ),
            *result.notes,
            *(f"Warning: {problem}" for problem in result.problems),
            f"Report: {result.folder / 'report.html'}",
        ]
        print(*lines, sep="\n", file=sys.stderr if self._as_json else sys.stdout)
