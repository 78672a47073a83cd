"""The page in real Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from analysis import tables

VIEWPORT_HEIGHT = 850
OPEN_ALL = "document.querySelectorAll('details').forEach((details) => (details.open = true))"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, report_directory):
    """Return a function that opens the page at a width. The test fails on a script error or any other request."""
    url, problems = (report_directory / "index.html").as_uri(), []

    def open_at_width(width):
        page = browser.new_page(viewport={"width": width, "height": VIEWPORT_HEIGHT})
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.goto(url)
        return page

    yield open_at_width
    assert problems == []


def test_first_screen_has_the_leaders_and_the_forest_plot(open_page):
    page = open_page(1300)
    for selector in (".leader", ".forest .claim", ".forest circle"):
        assert page.locator(selector).first.bounding_box()["y"] < VIEWPORT_HEIGHT / 2
    assert page.locator(".summary table").bounding_box()["y"] < VIEWPORT_HEIGHT
    assert page.evaluate("document.documentElement.scrollHeight") < 4 * VIEWPORT_HEIGHT


def test_no_table_is_clipped_at_1300_pixels(open_page):
    page = open_page(1300)
    page.evaluate(OPEN_ALL)
    clipped = (
        "(boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText.slice(0, 60))"
    )
    assert page.locator(".scroll").evaluate_all(clipped) == []


def test_page_does_not_scroll_sideways_at_400_pixels(open_page):
    page = open_page(400)
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_column_sorts_by_value_with_missing_values_last(open_page, results):
    table = open_page(1300).locator(".summary table")
    frame = tables.main(results).frame
    for is_ascending in (True, False):
        table.get_by_text("MAE", exact=True).click()
        expected = frame.sort_values("mae", ascending=is_ascending).method.map(results.format_method_name)
        assert table.locator("td:first-child").all_text_contents() == expected.tolist()


def test_metric_selector_switches_tables_and_charts(open_page, results):
    page = open_page(1300)
    page.get_by_text("Differences in MAE on clean labels").click()
    page.select_option("select", "F1 at 8 px")
    view = page.locator(".view:visible")
    expected = tables.robustness_by_level(results, "f1_8px").rows[0][1].text
    assert view.locator("td").nth(1).inner_text().startswith(expected)
    assert view.locator(".chart").first.get_attribute("aria-label").startswith("F1 at 8 px")
    assert view.get_by_text("A minus B, this test set").first.is_visible()
