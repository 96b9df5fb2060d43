const body = document.querySelector(".slides tbody");
const headings = document.querySelectorAll(".slides th");

document.querySelector("#filter").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const row of body.rows) row.hidden = !row.cells[1].textContent.toLowerCase().includes(wanted);
});

headings.forEach((heading, column) => {
  heading.querySelector("button")?.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].map((row) => [row.cells[column]?.dataset.sort, row]);
    rows.sort(([a], [b]) => {
      // Slides without this figure go last either way.
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return sign * (column === 1 ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
    });
    body.append(...rows.map(([, row]) => row));
  });
});
