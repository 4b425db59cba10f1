// The table of all samples: search, filters and sorting.
const ROWS_AT_FIRST = 300;
const MOST_CHOICES = 30;
const MOST_TYPES_ACROSS_A_PAGE = 8;
const collator = new Intl.Collator("en", { numeric: true });
const asNumber = (cell) => (/\d/.test(cell) ? Number(cell.replace(",", ".")) : NaN);
const isMissing = (cell) => ["", "na", "n/a", "nan"].includes(cell.toLowerCase());
const cellTypes = samples.find((sample) => sample.shares.length)?.shares.map((row) => row.cell_type) ?? [];
const unitsUsed = [...new Set(samples.filter((sample) => sample.shares.length).map((sample) => sample.unit))];

const listColumns = [
  { name: "sample", cell: (sample) => sample.name },
  { name: "status", cell: (sample) => sample.state, isChoice: true },
  ...columns.map((name, place) => ({ name, cell: (sample) => sample.metadata[place], isChoice: true })),
  { name: unitsUsed.join(" or "), cell: (sample) => (sample.shares.length ? sample.fragments : ""), show: whole },
  { name: "unexplained", cell: (sample) => sample.unexplained, show: percent },
  { name: "failed conversion", cell: (sample) => sample.qc.conversion_failure ?? "", show: percent },
  { name: "fragment length", cell: (sample) => sample.qc.fragment_length ?? "", show: whole },
  { name: "sex by reads", cell: (sample) => sample.qc.sex ?? "" },
  ...cellTypes.map((name, place) => ({ name, cell: (sample) => sample.shares[place]?.proportion ?? "", show: percent })),
].filter((column) => samples.some((sample) => column.cell(sample)));

const list = { ordered: [...samples], most: ROWS_AT_FIRST, filters: [] };

function matching() {
  const words = byId("search").value.trim().toLowerCase();
  const textsOf = (sample) => [sample.name, sample.state, ...sample.metadata, sample.warning].map((text) => text.toLowerCase());
  // A whole value means just that value, so that "pregnant" does not find "not pregnant".
  const isValue = words && samples.some((sample) => textsOf(sample).includes(words));
  const isFound = (text) => (isValue ? text === words : text.includes(words));
  return list.ordered.filter((sample) => textsOf(sample).some(isFound) && list.filters.every((keeps) => keeps(sample)));
}

function showList(most = list.most) {
  const found = matching();
  const body = document.createElement("tbody");
  for (const sample of found.slice(0, most)) {
    const row = add(body, "tr");
    addLink(add(row, "th"), sample.name);
    for (const { name, cell, show } of listColumns.slice(1)) {
      const element = add(row, "td", show ? show(cell(sample)) : cell(sample), show ? "number" : "");
      element.dataset.name = name;
    }
    row.cells[1].className = sample.state;
    row.cells[1].title = sample.warning;
  }
  byId("table").tBodies[0].replaceWith(body);
  byId("count").textContent = `${whole(`${found.length}`)} of ${whole(`${samples.length}`)} samples`;
  byId("more").hidden = found.length <= most;
  byId("table").parentElement.scrollTop = 0;
}

function sortBy(column, heading) {
  const known = list.ordered.filter((sample) => !isMissing(column.cell(sample)));
  const isNumeric = known.every((sample) => !Number.isNaN(asNumber(column.cell(sample))));
  const descends = heading.ariaSort ? heading.ariaSort === "ascending" : Boolean(column.show);
  const order = (a, b) => (isNumeric ? asNumber(a) - asNumber(b) : collator.compare(a, b));
  known.sort((a, b) => (descends ? -1 : 1) * order(column.cell(a), column.cell(b)));
  list.ordered = [...known, ...list.ordered.filter((sample) => isMissing(column.cell(sample)))];
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = descends ? "descending" : "ascending";
  showList();
}

function addFilter({ name, cell }) {
  const plain = (sample) => cell(sample).trim().toLowerCase();
  const values = [...new Map(samples.map((sample) => [plain(sample), cell(sample)]))].filter(([key]) => key);
  if (values.length < 2 || values.length > MOST_CHOICES) return;
  const menu = add(add(byId("filters"), "label", name + " "), "select");
  menu.autocomplete = "off";
  add(menu, "option", "any").value = "";
  for (const [key, text] of values.sort(([a], [b]) => collator.compare(a, b))) add(menu, "option", text).value = key;
  menu.onchange = () => showList();
  list.filters.push((sample) => !menu.value || plain(sample) === menu.value);
}

const headings = add(byId("table").tHead, "tr");
for (const column of listColumns) {
  const heading = add(headings, "th", "", column.show ? "number" : "");
  add(heading, "button", column.name).onclick = () => sortBy(column, heading);
  if (column.isChoice) addFilter(column);
}
byId("table").classList.toggle("wraps-in-print", listColumns.length > MOST_TYPES_ACROSS_A_PAGE + 4);
byId("search").oninput = () => showList();
byId("more").onclick = () => showList((list.most = Infinity));
addEventListener("beforeprint", () => showList(Infinity));
addEventListener("afterprint", () => showList());
showList();
// Many systems hide scroll bars, and a list that is cut short would look whole.
for (const box of document.querySelectorAll(".scroll"))
  if (box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth)
    box.after(add(box, "p", "Scroll this table for more.", "muted screen-only"));
