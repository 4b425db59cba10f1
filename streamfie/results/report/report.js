"use strict";
// Names reach the page only through textContent, so they can never become markup.
const { cellTypes, colours, columns, samples } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const percent = (share) => (share === null ? "" : (100 * share).toFixed(2));

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function showSample(number) {
  const sample = samples[number], table = byId("estimates"), hasIntervals = sample.ci_low[0] !== null;
  const low = Math.min(0, ...sample.proportion), high = Math.max(...sample.proportion, ...sample.ci_high);
  const place = (share) => (96 * (share - low)) / (high - low) + 2;
  byId("chosen").value = number;
  byId("note").textContent = sample.note;
  table.replaceChildren();
  const heading = add(add(table, "thead"), "tr");
  for (const name of ["cell type", "", "estimate", ...(hasIntervals ? ["95% interval", "detected", "limit"] : [])])
    add(heading, "th", name, name === "cell type" ? "" : "number");
  for (const type of [...cellTypes.keys()].sort((a, b) => sample.proportion[b] - sample.proportion[a])) {
    const row = add(table, "tr");
    add(row, "td", cellTypes[type]);
    const track = add(row, "td", "", "track");
    add(row, "td", percent(sample.proportion[type]) + "%", "number");
    if (hasIntervals) {
      const from = sample.ci_low[type], to = sample.ci_high[type];
      Object.assign(add(track, "span", "", "interval").style, { left: place(from) + "%", width: place(to) - place(from) + "%" });
      add(row, "td", `${percent(from)} – ${percent(to)}%`, "number");
      add(row, "td", sample.detected[type] ? "yes" : "no", "number");
      add(row, "td", percent(sample.detection_limit[type]) + "%", "number");
    }
    Object.assign(add(track, "span", "", "point").style, { left: place(sample.proportion[type]) + "%", background: colours[type] });
  }
}

const body = byId("table").tBodies[0], firstShare = columns.length + 3;
const rows = samples.map((sample, number) => {
  add(byId("chosen"), "option", sample.sample).value = number;
  const values = [sample.sample, ...sample.metadata, sample.note ? "flagged" : "", sample.fragments, ...sample.proportion];
  const element = add(body, "tr");
  values.forEach((value, column) => {
    const text = column >= firstShare ? percent(value) : value.toLocaleString("en");
    add(element, "td", text, typeof value === "number" ? "number" : "");
  });
  element.title = sample.note;
  element.firstChild.onclick = () => {
    showSample(number);
    byId("chosen").scrollIntoView();
  };
  return { values, element, text: [...values.slice(0, firstShare - 1), sample.note].join("\n").toLowerCase() };
});

const heading = add(byId("table").tHead, "tr"), collator = new Intl.Collator("en", { numeric: true });
["sample", ...columns, "flags", "fragments", ...cellTypes].forEach((name, column) => {
  const cell = add(heading, "th", name), isNumber = column >= firstShare - 1;
  cell.tabIndex = 0;
  cell.onkeydown = (event) => event.key === "Enter" && cell.click();
  cell.onclick = () => {
    const descends = cell.ariaSort ? cell.ariaSort === "ascending" : isNumber;
    for (const other of heading.children) other.ariaSort = null;
    cell.ariaSort = descends ? "descending" : "ascending";
    const order = (a, b) => (isNumber ? a - b : collator.compare(a, b));
    rows.sort((a, b) => (descends ? -1 : 1) * order(a.values[column], b.values[column]));
    body.append(...rows.map((row) => row.element));
  };
});

function search() {
  const words = byId("search").value.toLowerCase().trim();
  for (const row of rows) row.element.hidden = !row.text.includes(words);
  byId("count").textContent = `${rows.filter((row) => !row.element.hidden).length} of ${rows.length} samples`;
}

byId("search").oninput = search;
byId("chosen").onchange = (event) => showSample(event.target.value);
search();
showSample(0);
