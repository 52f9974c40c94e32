// What every page has: tables that sort, commands that copy, and the start of its chart.

function compare(a, b) {
  return typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true });
}

// Marks a heading as the one that orders its table. Gives 1 for rising and -1 for falling.
function sortBy(heading) {
  const rises = heading.ariaSort ? heading.ariaSort === "descending" : !heading.classList.contains("number");
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.ariaSort = rises ? "ascending" : "descending";
  return rises ? 1 : -1;
}

function sortRows(heading) {
  const sign = sortBy(heading);
  const [body] = heading.closest("table").tBodies;
  const keyOf = (row) => {
    const cell = row.cells[heading.cellIndex];
    return heading.classList.contains("number") ? Number(cell.dataset.value ?? 0) : cell.textContent;
  };
  body.append(...[...body.rows].sort((a, b) => sign * compare(keyOf(a), keyOf(b))));
}

// Where the clipboard is closed to the page, the text is left selected.
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

for (const button of document.querySelectorAll("table.sorts th button")) {
  button.addEventListener("click", () => sortRows(button.parentElement));
}
for (const button of document.querySelectorAll(".command button")) button.addEventListener("click", () => copy(button));
for (const root of document.querySelectorAll(".explorer")) new Explorer(root).start();

// In a notebook the page lies in a frame, which follows its height.
if (window.frameElement) {
  const fit = () => (frameElement.style.height = `${Math.ceil(document.body.getBoundingClientRect().height)}px`);
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.body);
}
