// Sort a table by a column. Blanks go last either way.
for (const button of document.querySelectorAll("table.sortable th > button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const ascending = heading.ariaSort
      ? heading.ariaSort === "descending"
      : !heading.classList.contains("number");
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = ascending ? "ascending" : "descending";

    const value = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.value ?? cell.textContent.trim();
    };
    const compare = (a, b) => {
      if (a === "" || b === "") return (a === "") - (b === "");
      const order = isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
      return ascending ? order : -order;
    };
    const body = table.tBodies[0];
    body.append(...[...body.rows].sort((a, b) => compare(value(a), value(b))));
  });
}

// Pointing at a run, in a table, a legend or a chart, picks out its curves.
const marks = document.querySelectorAll("[data-run]");
document.addEventListener("pointerover", (event) => {
  const run = event.target.closest("[data-run]")?.dataset.run;
  for (const mark of marks) {
    mark.classList.toggle("faded", run !== undefined && mark.dataset.run !== run);
  }
});
