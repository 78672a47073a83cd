"""The files of a report, collected in memory, and what the page shows of each."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from analysis import formats
from analysis.display_names import build_file_stems
from analysis.figures.style import DPI, render_figure
from analysis.tables.table import Table

type Links = dict[str, str]  # the text of each link, and its file name

TABLE_FORMATS = {
    "CSV": ("csv", formats.to_csv),
    "Markdown": ("md", formats.to_markdown),
    "LaTeX": ("tex", formats.to_latex),
}


@dataclass(frozen=True)
class TableItem:
    """A table on the page."""

    table: Table
    links: Links = field(default_factory=dict)


@dataclass(frozen=True)
class FigureItem:
    """A figure on the page, with its PNG embedded."""

    caption: str
    png_base64: str
    width_pixels: int
    links: Links


class ReportBuilder:
    """Collects the content of each file by its name. `prefix` distinguishes the files of a study or a grid cell."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add_table(self, table: Table, prefix: str = "") -> TableItem:
        """Add a table in each format."""
        table, links = replace(table, name=prefix + table.name) if prefix else table, {}
        for text, (suffix, convert) in TABLE_FORMATS.items():
            links[text] = f"tables/{table.name}.{suffix}"
            self.files[links[text]] = convert(table).encode()
        return TableItem(table, links)

    def add_figure(self, figure: Figure, name: str, cell_label: str = "") -> FigureItem:
        """Add a figure as PNG and PDF."""
        links = {suffix.upper(): f"figures/{name}.{suffix}" for suffix in ("png", "pdf")}
        for text, file_name in links.items():
            self.files[file_name] = render_figure(figure, text.lower())
        caption = f"{cell_label}: {figure.get_label()}" if cell_label else str(figure.get_label())
        png_base64 = base64.b64encode(self.files[links["PNG"]]).decode()
        return FigureItem(caption, png_base64, round(figure.get_figwidth() * DPI), links)

    def add_texts(self, texts: Mapping[str, str], name_template: str) -> Links:
        """Add each text under `name_template`, in which `{}` stands for the stem of its label."""
        links = {label: name_template.format(stem) for label, stem in zip(texts, build_file_stems(texts), strict=True)}
        self.files |= {links[label]: text.encode() for label, text in texts.items()}
        return links
