"""Draw charts with matplotlib, for files that go into a paper."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from airsum.figures import new_figure, save_figure, series_style
from airsum.reporting.chart import Chart, Series, alone

_MOST_LEGEND_ENTRIES = 24
_LINE = 76
"""Characters of a legend that fit across the figure."""


def save_chart(chart: Chart, *paths: Path) -> None:
    """Write it to each path, in the format that the suffix names."""
    with new_figure(5.6, 3.8) as figure:
        axes = figure.subplots()
        _draw(axes, chart)
        if 0 < len(entries := chart.legend()) <= _MOST_LEGEND_ENTRIES:
            handles = [Line2D([], [], **_style(series)) for series in entries]
            labels = [f" {series.label}" for series in entries]  # or "_a" would be left out
            widths = [6 + len(label) for label in labels]
            columns = len(labels) if sum(widths) <= _LINE else max(1, _LINE // max(widths))
            figure.legend(handles, labels, loc="outside lower center", ncols=columns)
        for path in paths:
            save_figure(figure, path)


def _style(series: Series) -> dict[str, Any]:
    style: dict[str, Any] = {"color": series.color, "linestyle": "none"}
    if series.kind in ("line", "dashed", "marks"):
        style |= {"linestyle": (0, series.dashes) if series.dashes else "-", "linewidth": 1.3}
    if series.kind in ("marks", "points"):
        style["marker"] = series_style(series.style or 0)["marker"]
    elif series.kind == "cloud":
        style |= {"marker": "o", "markersize": 2.5, "markeredgewidth": 0, "alpha": 0.45}
    return style


def _draw(axes: Axes, chart: Chart) -> None:
    traces = chart.traces()
    for series, (x, y, low, high) in traces:
        axes.plot(x, y, **_style(series))
        if series.kind in ("line", "dashed"):
            axes.plot(x, alone(y), ".", color=series.color)
        bars = ~np.isnan(low + high)
        axes.vlines(x[bars], low[bars], high[bars], color=series.color, linewidth=1)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
    axes.set_title(": ".join(filter(None, (chart.subject, chart.title))), size="medium")
    if chart.x_ticks:
        labels = list(chart.x_ticks.values())
        slant: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"}
        crowded = len(labels) * max(map(len, labels)) > 50
        axes.set_xticks(list(chart.x_ticks), labels, **(slant if crowded else {}))
        axes.set_xticks([], minor=True)
    elif not chart.log_x and not any(np.nansum(rows[0] % 1) for _, rows in traces):
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
