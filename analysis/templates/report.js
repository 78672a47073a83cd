// Sorts a table by a column. Numbers have a data-value, and rows without one stay last.
function sortTable(heading) {
  const isAscending = heading.ariaSort !== "ascending";
  const table = heading.closest("table");
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = isAscending ? "ascending" : "descending";
  const compareRows = (...rows) => {
    const [first, second] = rows.map((row) => row.cells[heading.cellIndex]);
    const sign = isAscending ? 1 : -1;
    if (!heading.classList.contains("number")) {
      return sign * first.textContent.localeCompare(second.textContent, "en", { numeric: true });
    }
    const [x, y] = [first, second].map((cell) => parseFloat(cell.dataset.value));
    return Number.isNaN(x) - Number.isNaN(y) || sign * (x - y);
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compareRows));
}

// Shows the selected metric's view, with the same details open as in the previous one.
function showMetric(select) {
  const views = [...select.closest(".explorer").querySelectorAll(".view")];
  const previous = views.find((view) => !view.hidden).querySelectorAll("details");
  views.forEach((view, index) => (view.hidden = index !== select.selectedIndex));
  views[select.selectedIndex].querySelectorAll("details").forEach((details, index) => {
    details.open = previous[index]?.open ?? details.open;
  });
}

for (const heading of document.querySelectorAll("th")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortTable(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortTable(heading));
}
for (const select of document.querySelectorAll(".explorer select")) {
  select.addEventListener("change", () => showMetric(select));
}
