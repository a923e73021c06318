const collator = new Intl.Collator("en", { numeric: true });
const isNumber = text => /^-?\d+(\.\d+)?$/.test(text);

// The first number in a cell such as "1,204.5", "3 to 4" or "under 0.01%".
function size(text) {
  const found = text.replaceAll(",", "").match(/(minus )?unlimited|-?\d+(\.\d+)?(e[-+]?\d+)?/);
  if (!found) return NaN;
  if (found[0].endsWith("unlimited")) return found[1] ? -Infinity : Infinity;
  return found[0] * (1 + 1e-9 * (text.startsWith("over") - text.startsWith("under")));
}

function makeSortable(headings, rows) {
  headings.forEach((heading, at) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach(other => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const cells = rows.map(row => {
      const text = row.cells[at].textContent;
      const number = heading.matches(".number") || isNumber(text) ? size(text) : NaN;
      return { row, text, number, rank: !text + isNaN(number) };  // numbers, words, then blanks
    });
    cells.sort((a, b) => a.rank - b.rank ||
      sign * (a.rank ? collator.compare(a.text, b.text) : a.number - b.number || 0));
    rows[0].parentNode.append(...cells.map(cell => cell.row));
    heading.closest(".rows").scrollTop = 0;
    fitTables();
  }));
}

// "(3, 'Good')" and "3 good" are the same name.
const words = text => text.normalize("NFC").toLowerCase().split(/[\s,()']+/).filter(Boolean);

// From the strictest to the loosest. A number never matches a part of another.
const MATCHES = [
  (name, wanted) => name.join(" ") === wanted.join(" "),
  (name, wanted) => wanted.every(word => name.includes(word)),
  (name, wanted) => wanted.every(word =>
    isNumber(word) ? name.includes(word) : name.some(own => own.includes(word))),
];

function makeSearchable(search, headings, rows, width) {
  const [box, choice, output] = search.querySelectorAll("input, select, output");
  const column = places => ({
    title: places.map(at => headings[at].textContent).join(", "),
    names: rows.map(row => places.flatMap(at => words(row.cells[at].textContent))),
  });
  const single = [...choice.options].slice(1).map(option => +option.value);
  // The row's whole name, and then the other columns of names.
  const usual = [[...Array(width).keys()], ...single.filter(at => at >= width).map(at => [at])];

  // Only the first column that has a match counts, or "replace" would also be every next best.
  function find(wanted) {
    const columns = (choice.value ? [[+choice.value]] : usual).map(column);
    for (const matches of MATCHES) {
      for (const { title, names } of columns) {
        const shown = names.map(name => matches(name, wanted));
        if (shown.includes(true)) return [shown, `: “${box.value.trim()}” under ${title}`];
      }
    }
    return [[], ""];
  }

  function filter() {
    const wanted = words(box.value);
    const [shown, where] = wanted.length ? find(wanted) : [rows.map(() => true), ""];
    rows.forEach((row, at) => { row.hidden = !shown[at]; });
    const counts = [shown.filter(Boolean).length, rows.length].map(n => n.toLocaleString("en"));
    output.textContent = `${counts.join(" of ")} rows${where}`;
  }

  search.hidden = false;
  search.addEventListener("input", filter);
  // After Back, a browser refills the box without an event, at about the time of this one.
  addEventListener("pageshow", () => { filter(); setTimeout(filter); });
}

function fitTables() {
  for (const rows of document.querySelectorAll(".rows")) {
    rows.classList.remove("wrapped");
    rows.classList.toggle("wrapped", rows.scrollWidth > rows.clientWidth);
  }
}

fitTables();
addEventListener("resize", fitTables);
for (const block of document.querySelectorAll(".table")) {
  const [headings, rows] = ["th", "tbody tr"].map(part => [...block.querySelectorAll(part)]);
  const search = block.querySelector(".search");
  makeSortable(headings, rows);
  if (search) makeSearchable(search, headings, rows, +block.dataset.names);
}
