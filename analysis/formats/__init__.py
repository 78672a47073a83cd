"""A table as CSV, Markdown, LaTeX or HTML. Users' names stay text in each format."""

from analysis.formats.latex import to_latex
from analysis.formats.text import frame_to_csv, to_csv, to_html, to_markdown

__all__ = ["frame_to_csv", "to_csv", "to_html", "to_latex", "to_markdown"]
