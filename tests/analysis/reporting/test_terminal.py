import pytest

from analysis import tables
from analysis.reporting.terminal import format_summary
from tests.analysis.results_builder import SPECIAL_CHARACTER_NAMES, ResultsBuilder, build_grid_results


def format_lines(width=80, **studies):
    return [line.plain for line in format_summary(studies, "runs/a/report/index.html", width)]


@pytest.mark.parametrize("width", [50, 80, 200])
def test_summary_fits_25_lines_and_ends_with_the_path(results, width):
    lines = format_lines(width, study=results)
    assert len(lines) <= 25 and max(map(len, lines)) <= width
    assert lines[-1] == "Report: runs/a/report/index.html"


def test_summary_has_the_table_decided_claims_and_warnings(results):
    text = "\n".join(format_lines(study=results))
    assert all(name in text for name in SPECIAL_CHARACTER_NAMES)
    assert f"{tables.main(results).frame.mae[0]:.2f}*" in text
    assert "supported    The matching helps" in text and "1 run failed" in text


def test_intervals_are_never_split_across_lines(tmp_path):
    builder = ResultsBuilder([500, 500])
    builder.add_seeds("a method with a long name", 50)
    builder.add_seeds("old", 90)
    results = builder.load(tmp_path)
    effect = tables.verdicts(results).frame.effect_text[0]
    for width in range(60, 100):
        assert any(effect in line for line in format_lines(width, study=results))


def test_large_grid_and_several_studies_fit_25_lines(tmp_path, results):
    grid = build_grid_results(
        {f"data{index}": {f"m{rank}": 10 * rank + 5 for rank in range(10)} for index in range(14)}
    )
    grid_results = grid.load(tmp_path)
    for studies in ({"grid": grid_results}, {"first": results, "second": results}):
        assert len(format_lines(**studies)) <= 25
    assert "more findings in the report" in format_lines(grid=grid_results)[-2]
