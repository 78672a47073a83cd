"""The style of all figures, and the color and marker of each method."""

import io
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, Concatenate

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, StrMethodFormatter

from analysis.display_names import collapse_whitespace
from analysis.results import Results

# Okabe and Ito's colors, then Paul Tol's. Both sets are designed for color-blind readers.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#555555", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99", "#AA4499", "#000000"),
)
MARKERS = "os^DvPX<>p*"
DPI = 110
PANEL_SIZE = (3.3, 2.7)  # inches, including the labels
MAX_LOG_TICK_COUNT = 6
STYLE: Any = dict(matplotlib.style.library["seaborn-v0_8-whitegrid"]) | {
    "patch.edgecolor": "white",
    "patch.force_edgecolor": True,
    "xtick.bottom": False,
    "ytick.left": False,
    "axes.linewidth": 0.8,
    "xtick.major.size": 3.5,  # ticks are hidden, but their length is the labels' padding
    "ytick.major.size": 3.5,
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # a fixed position avoids measuring every label on every draw
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.markersize": 4.5,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": None,
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}

type FigureFunction[**P] = Callable[Concatenate[Results, P], Figure | None]


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot, which would keep it alive and might open a window."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png")


def apply_style[**P](caption: str, *, accepts_grid: bool = False) -> Callable[[FigureFunction[P]], FigureFunction[P]]:
    """Return a decorator that draws in `STYLE`, restores the caller's settings, and sets `caption` as the label.

    Unless `accepts_grid`, the figure function raises `UserError` for results with several grid cells.
    """

    def decorate(draw: FigureFunction[P]) -> FigureFunction[P]:
        @wraps(draw)
        def draw_in_style(results: Results, /, *args: P.args, **kwargs: P.kwargs) -> Figure | None:
            if not accepts_grid:
                results.require_single_cell()
            with matplotlib.rc_context(STYLE):
                figure = draw(results, *args, **kwargs)
            if figure is not None:
                figure.set_label(caption)
            return figure

        return draw_in_style

    return decorate


def render_figure(figure: Figure, file_type: str) -> bytes:
    """Return the content of a "png" or "pdf" file. The same figure always gives the same bytes."""
    content = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such a character is drawn as a box
        metadata = {"CreationDate": None} if file_type == "pdf" else None
        figure.savefig(content, format=file_type, dpi=DPI, metadata=metadata)
    return content.getvalue()


def format_label(text: str, max_length: int = 38) -> str:
    """Return users' text as a label that has at most `max_length` characters and is not parsed as mathtext."""
    line = collapse_whitespace(text)
    return (line if len(line) <= max_length else line[: max_length - 1] + "…").replace("$", r"\$")


def get_method_style(results: Results, method: str) -> dict[str, Any]:
    """Return the method's `color` and `marker`, which follow the order of the report's methods."""
    index = list(dict.fromkeys([*results.report_methods, *results.methods])).index(method)
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


def build_legend_handles(results: Results, methods: Iterable[str]) -> dict[str, Artist]:
    """Return a legend entry for each of `methods`, in the study's order."""
    present = set(methods)
    return {
        results.format_method_name(method): Line2D([], [], **get_method_style(results, method))
        for method in results.methods
        if method in present
    }


def create_subplots(
    count: int,
    legend: Mapping[str, Artist] | None = None,
    max_columns: int = 3,
    panel_size: tuple[float, float] = PANEL_SIZE,
    left_margin: float = 0.72,
    right_margin: float = 0.18,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels below a legend. Sizes are in inches.

    Margins are fixed, because a layout engine draws the whole figure once more for each file.
    """
    column_count = 2 if (count, max_columns) == (4, 3) else min(count, max_columns)
    row_count = math.ceil(count / column_count)
    panel_width, panel_height = panel_size[0] if column_count > 1 else max(panel_size[0], 4.8), panel_size[1]
    axes_width, axes_height = panel_width - left_margin - right_margin, panel_height - 0.85
    width = column_count * panel_width
    names = [format_label(name) for name in legend or {}]
    legend_row_count = math.ceil(len(names) / max(1, int(width / (0.65 + 0.07 * max(map(len, names), default=0)))))
    height = row_count * panel_height + 0.22 * legend_row_count
    figure = NotebookFigure((width, height))
    axes = []
    for index in range(count):
        row, column = divmod(index, column_count)
        x, y = column * panel_width + left_margin, (row_count - 1 - row) * panel_height + 0.5
        ax = figure.add_axes((x / width, y / height, axes_width / width, axes_height / height))
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.xaxis.set_label_coords(0.5, -0.28 / axes_height)
        ax.yaxis.set_label_coords(-0.5 / axes_width, 0.5)
        axes.append(ax)
    if legend:
        figure.legend(list(legend.values()), names, loc="upper center", ncols=math.ceil(len(names) / legend_row_count))
    return figure, axes


def set_log_ticks(axis: Axis, values: Iterable[float]) -> None:
    """Label a log axis with a few plain numbers. Its default labels are mathtext, which is slow to draw."""
    distinct = sorted(set(values))
    min_gap = np.log(distinct[-1] / distinct[0]) / (MAX_LOG_TICK_COUNT + 1)  # closer labels would overlap
    ticks: list[float] = []
    for value in distinct:
        if not ticks or np.log(value / ticks[-1]) >= min_gap:
            ticks.append(value)
    if len(distinct) > MAX_LOG_TICK_COUNT:
        ticks = [float(f"{tick:.2g}") for tick in np.geomspace(distinct[0], distinct[-1], 9)[1::3]]
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(StrMethodFormatter("{x:.3g}"))
