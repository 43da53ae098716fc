"""Draw a chart for one column of a two-column paper.

The text is 8 points at print size, in embedded TrueType. Each curve has a marker of its own, so the
figure can be read in grey. There is no title, since a paper has a caption for that.
"""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from airsum.figures import figure_bytes, new_figure
from airsum.reporting.chart import Chart, Series, alone

COLUMN_IN = 3.5
"""The width of a column in IEEE journals and proceedings."""
_PLOT_IN, _LEGEND_LINE_IN = 2.25, 0.125
_MARKERS = "os^DvP<X>*h"
"""Eleven shapes and seven colors make 77 pairs."""
_MARKERS_ON_A_LINE = 6
_MOST_LEGEND_ENTRIES = 40
_LEGEND_CHARACTERS, _HANDLE_CHARACTERS, _TICK_CHARACTERS = 72, 9, 56
"""How much text of average width fits across the legend, in one handle, and under the x axis."""

_PRINT: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both come with matplotlib
    "font.size": 8,
    "legend.fontsize": 8,
    "legend.borderpad": 0,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.2,
    "legend.labelspacing": 0.2,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.4,
    "lines.linewidth": 1.0,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 300,
}


def draw(chart: Chart, formats: Iterable[str]) -> dict[str, bytes]:
    """The content of the figure's file, by format."""
    with new_figure(COLUMN_IN, _PLOT_IN) as figure, matplotlib.rc_context(_PRINT):
        axes = figure.subplots()
        _curves(axes, chart)
        _scales(axes, chart)
        if 0 < len(entries := chart.legend()) <= _MOST_LEGEND_ENTRIES:
            _legend(figure, entries)
        files = {}
        for kind in formats:
            files[kind] = figure_bytes(figure, kind)
            figure.set_layout_engine(None)  # the layout stands, and is half of the work
        return files


def _style(series: Series) -> dict[str, Any]:
    style: dict[str, Any] = {"color": series.color, "linestyle": "none"}
    if series.kind not in ("points", "cloud"):
        style["linestyle"] = (0, series.dashes) if series.dashes else "-"
    if series.kind != "dashed" and series.style is not None:
        style["marker"] = _MARKERS[series.style % len(_MARKERS)]
        style["markerfacecolor"] = "none" if series.style % 2 else series.color
    if series.kind == "cloud":
        style |= {"markersize": 2, "markeredgewidth": 0.4, "alpha": 0.6}
    return style


def _curves(axes: Axes, chart: Chart) -> None:
    traces = chart.traces()
    named = len({series.style for series, _ in traces} - {None}) > 1
    for number, (series, (x, y, low, high)) in enumerate(traces):
        style = _style(series)
        if series.kind in ("line", "band"):
            # A few markers name the curve. They are staggered, since curves often coincide.
            along = np.log(x) if chart.log_x else x
            shares = np.arange(_MARKERS_ON_A_LINE) + (number + 0.5) / len(traces)
            places = np.nanmin(along) + shares / _MARKERS_ON_A_LINE * np.ptp(along[x == x])
            nearest = {int(np.nanargmin(np.abs(along - place))) for place in places if named}
            style["markevery"] = sorted(nearest | set(np.flatnonzero(~np.isnan(alone(y)))))
        axes.plot(x, y, **style)
        if series.kind == "band":
            axes.fill_between(x, low, high, color=series.color, alpha=0.15, linewidth=0)
        elif (bars := ~np.isnan(low + high)).any():
            axes.vlines(x[bars], low[bars], high[bars], color=series.color, linewidth=0.7)


def _scales(axes: Axes, chart: Chart) -> None:
    x_label, y_label = (text[:1].upper() + text[1:] for text in (chart.x_label, chart.y_label))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
    if chart.x_ticks:
        labels = [textwrap.fill(label, 24) for label in chart.x_ticks.values()]
        slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        crowded = len(labels) * (1 + max(map(len, labels))) > _TICK_CHARACTERS
        axes.set_xticks(list(chart.x_ticks), labels, **(slant if crowded else {}))
        axes.set_xticks([], minor=True)
        if chart.categories:
            axes.set_xlim(min(chart.x_ticks) - 0.5, max(chart.x_ticks) + 0.5)
    elif not chart.log_x and not any(np.nansum(rows[0] % 1) for _, rows in chart.traces()):
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _legend(figure: Figure, entries: Sequence[Series]) -> None:
    """It goes under the axes, where it hides no curve, and the figure grows to hold it."""
    width = _LEGEND_CHARACTERS - _HANDLE_CHARACTERS
    # Without the leading space, matplotlib would leave out a label such as "_a".
    labels = [textwrap.fill(f" {series.label}", width, max_lines=3) for series in entries]

    def columns_of(count: int) -> list[list[str]]:
        return [part.tolist() for part in np.array_split(np.array(labels), count)]

    def fits(count: int) -> bool:
        widths = (_HANDLE_CHARACTERS + max(map(len, column)) for column in columns_of(count))
        return sum(widths) <= _LEGEND_CHARACTERS

    count = max(filter(fits, range(1, len(labels) + 1)), default=1)
    lines = max(sum(label.count("\n") + 1 for label in column) for column in columns_of(count))
    figure.set_figheight(_PLOT_IN + lines * _LEGEND_LINE_IN)
    # The dots of a cloud are too small and faint to be told apart in a legend.
    visible: dict[str, Any] = {"markersize": _PRINT["lines.markersize"], "alpha": 1}
    handles = [Line2D([], [], **_style(series) | visible) for series in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=count)
