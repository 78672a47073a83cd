"""The content of one study's part of the page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import yaml
from matplotlib.figure import Figure

from analysis import figures, protocol, tables
from analysis.claims import Claim, evaluate_claims
from analysis.display_names import build_file_stems
from analysis.figures._claims import ForestRow, build_forest_rows, choose_axis_limit
from analysis.figures.style import get_method_style
from analysis.formats.latex import escape_latex
from analysis.formats.text import escape_markdown
from analysis.metrics import BUILTIN_METRICS
from analysis.reporting.charts import Chart, build_robustness_charts
from analysis.reporting.files import FigureItem, Links, ReportBuilder, TableItem
from analysis.reporting.submissions import build_submissions
from analysis.reporting.tuned_configs import build_tuned_configs
from analysis.results import Results
from analysis.tables._robustness import ESTIMATED_JITTER
from analysis.tables.table import Table

type Item = TableItem | FigureItem
type TableOrFigureFunction = Callable[[Results], Table | Figure | None]

SECTIONS: dict[str, list[TableOrFigureFunction]] = {
    "Claims in full": [tables.verdicts, figures.forest],
    "Accuracy": [tables.accuracy, tables.hardware, tables.crowd_size, figures.counts, figures.learning_curves],
    "Robustness": [
        *(figures.robustness, tables.robustness_summary, tables.robustness),
        *(figures.estimated_jitter, tables.run_statistics),
    ],
    "Maps and localization": [tables.map_quality, figures.density_maps, tables.localisation],
    "Ablation": [tables.ablation, tables.ablation_pairs],
    "Sensitivity": [figures.sensitivity, tables.sensitivity],
    "Label shift of the matching": [figures.label_shift, tables.label_shift],
    "Timing": [tables.timing, figures.timing],
    "Search": [
        *(tables.chosen_settings, figures.best_lambda, figures.search_progress),
        *(figures.importance, tables.importance, figures.contours),
    ],
    "Runs and provenance": [tables.run_counts, tables.problems, tables.provenance],
}
# A figure takes about half a second, so a grid gets only these for each cell.
GRID_CELL_FIGURES = (figures.sensitivity, figures.robustness)
PAIR_TABLES = (tables.accuracy_pairs, tables.noise_pairs, tables.area_pairs, tables.rise_pairs)
SELECTOR_METRICS = ("mae", "rmse", "nae", "game3", "f1_4px", "f1_8px", "psnr", "ssim")


@dataclass(frozen=True)
class CellSummary:
    """The first screen of one grid cell."""

    label: str
    setup: str
    validity: str
    main: Table
    leaders: Table
    jitter: str
    claims: list[tuple[Claim, list[ForestRow]]]
    axis_limit: float


@dataclass(frozen=True)
class MetricView:
    """What the metric selector shows for one metric. `charts` are by cell label."""

    heading: str
    tables: list[TableItem]
    charts: dict[str, list[Chart]]
    pair_tables: list[TableItem]


@dataclass(frozen=True)
class StudyPage:
    """Everything that the template shows of one study."""

    label: str
    warnings: list[str]
    search_note: str
    overview: list[TableItem]
    cells: list[CellSummary]
    summary_links: dict[str, Links]
    legend: dict[str, str]
    metric_views: list[MetricView]
    sections: dict[str, list[Item]]
    protocols: dict[str, str]
    protocol_links: Links
    submissions: Links
    tuned_configs: Links
    study_file: str


def describe_estimated_jitter(results: Results) -> str:
    """Return the jitter that each method estimates on clean labels and under jitter, or an empty string."""
    frame = tables.run_statistics(results).frame
    if ESTIMATED_JITTER not in frame:
        return ""
    frame = frame[frame[ESTIMATED_JITTER].notna() & frame.noise_kind.str.contains("none|jitter")]
    return " ".join(
        f"{results.format_method_name(method)} estimates the labels' jitter σ at "
        + ", ".join(
            f"{value:.1f} px ({noise})" for noise, value in zip(rows.noise, rows[ESTIMATED_JITTER], strict=True)
        )
        + "."
        for method, rows in frame.groupby("method", sort=False)
    )


def _summarize_cell(label: str, results: Results) -> CellSummary:
    claims = [(claim, build_forest_rows(claim)) for claim in evaluate_claims(results)]
    return CellSummary(
        label=label,
        setup=protocol.describe_setup(results),
        validity=protocol.describe_validity(results),
        main=tables.main(results),
        leaders=tables.leaders(results),
        jitter=describe_estimated_jitter(results),
        claims=claims,
        axis_limit=choose_axis_limit(row for _, rows in claims for row in rows),
    )


class StudyPageBuilder:
    """Builds one study's part of the page, and adds its files to `report` under `prefix`."""

    def __init__(self, results: Results, report: ReportBuilder, prefix: str) -> None:
        self._results, self._report, self._prefix = results, report, prefix
        self._is_grid = len(results.cells) > 1
        stems = build_file_stems(results.cells)
        self._cell_prefixes = {
            label: prefix + f"{stem}-" * self._is_grid for label, stem in zip(results.cells, stems, strict=True)
        }

    def build(self, label: str) -> StudyPage:
        """Return the page content under the heading `label`."""
        results = self._results
        overview = self._add_tables([tables.grid(results, results.headline_metrics[0])])
        overview += self._add_tables([tables.verdicts_by_study({"": results})] if self._is_grid else [])
        summary_items = self._add_tables([tables.main(results), tables.leaders(results)])
        sections = {heading: self._add_items(functions) for heading, functions in SECTIONS.items()}
        summary_links = {item.table.name.removeprefix(self._prefix): item.links for item in summary_items}
        for item in sections["Claims in full"]:
            summary_links["claims"] = summary_links.get("claims", {}) | item.links
        protocols = {label: protocol.describe_protocol(cell) for label, cell in results.cells.items() if cell.methods}
        return StudyPage(
            label=label,
            warnings=protocol.collect_warnings(results),
            search_note=protocol.describe_search_limits(results),
            overview=overview,
            cells=[_summarize_cell(label, cell) for label, cell in results.cells.items()],
            summary_links=summary_links,
            legend={
                results.format_method_name(name): get_method_style(results, name)["color"] for name in results.methods
            },
            metric_views=list(map(self._build_metric_view, self._get_selector_metrics())),
            sections={heading: items for heading, items in sections.items() if items},
            protocols=protocols,
            protocol_links=self._add_protocols(
                [f"{label}: " * bool(label) + text for label, text in protocols.items()]
            ),
            submissions=self._add_cell_texts(build_submissions, "submissions", "txt"),
            tuned_configs=self._add_cell_texts(build_tuned_configs, "studies", "yaml"),
            study_file=yaml.safe_dump(results.study_config, sort_keys=False, allow_unicode=True),
        )

    def _add_tables(self, candidates: Iterable[Table]) -> list[TableItem]:
        return [self._report.add_table(table, self._prefix) for table in candidates if not table.empty]

    def _add_items(self, functions: Iterable[TableOrFigureFunction]) -> list[Item]:
        items: list[Item] = []
        for function in functions:
            targets = {"": self._results}
            if self._is_grid and function.__module__.startswith(figures.__name__) and function is not figures.forest:
                targets = self._results.cells if function in GRID_CELL_FIGURES else {}
            for label, results in targets.items():
                match function(results):
                    case Table() as table:
                        items += self._add_tables([table])
                    case Figure() as figure:
                        name = self._cell_prefixes.get(label, self._prefix) + function.__name__
                        items.append(self._report.add_figure(figure, name, label))
        return items

    def _get_selector_metrics(self) -> list[str]:
        results = self._results
        other_metrics = () if self._is_grid else SELECTOR_METRICS  # each view is built for each cell
        plugin_metrics = [name for name in results.metrics if name not in BUILTIN_METRICS]
        return [
            name
            for name in dict.fromkeys([*results.headline_metrics, *other_metrics, *plugin_metrics])
            if results.metrics[name].higher_is_better is not None and results.scores[name].notna().any()
        ]

    def _build_metric_view(self, metric: str) -> MetricView:
        """Return one metric's view. Only the headline metrics' tables, and the plug-ins', are also written as files."""
        results = self._results
        has_files = metric in results.headline_metrics or metric not in BUILTIN_METRICS

        def build_items(functions: Iterable[Callable[[Results, str], Table]]) -> list[TableItem]:
            built = [function(results, metric) for function in functions]
            return self._add_tables(built) if has_files else [TableItem(table) for table in built if not table.empty]

        return MetricView(
            heading=results.metrics[metric].display_name,
            tables=build_items([tables.grid, tables.robustness_by_level]),
            charts={label: build_robustness_charts(cell, metric) for label, cell in results.cells.items()},
            pair_tables=build_items(PAIR_TABLES),
        )

    def _add_protocols(self, paragraphs: list[str]) -> Links:
        links = {"LaTeX": f"{self._prefix}protocol.tex", "Markdown": f"{self._prefix}protocol.md"}
        for name, escape in zip(links.values(), (escape_latex, escape_markdown), strict=True):
            self._report.files[name] = ("\n\n".join(map(escape, paragraphs)) + "\n").encode()
        return links

    def _add_cell_texts(self, build_texts: Callable[[Results], dict[str, str]], directory: str, suffix: str) -> Links:
        links = {}
        for label, cell in self._results.cells.items():
            template = f"{directory}/{self._cell_prefixes[label]}{{}}.{suffix}"
            for text, name in self._report.add_texts(build_texts(cell), template).items():
                links[f"{label}: {text}" if self._is_grid else text] = name
        return links
