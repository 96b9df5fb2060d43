/** @type {HTMLTableSectionElement} */
const body = document.querySelector(".slides tbody");
const headings = document.querySelectorAll(".slides th");

/** @type {HTMLInputElement} */
const filter = document.querySelector("#filter");
filter.addEventListener("input", () => {
  const wanted = filter.value.trim().toLowerCase();
  for (const row of body.rows)
    row.hidden = !row.cells[1].textContent.toLowerCase().includes(wanted);
});

headings.forEach((heading, column) => {
  heading.querySelector("button")?.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].map((row) => ({ row, key: row.cells[column]?.dataset.sort }));
    rows.sort(({ key: a }, { key: b }) => {
      // Slides without this figure go last either way.
      if (a === undefined || b === undefined) return +(a === undefined) - +(b === undefined);
      return sign * (column === 1 ? a.localeCompare(b, undefined, { numeric: true }) : +a - +b);
    });
    body.append(...rows.map(({ row }) => row));
  });
});
