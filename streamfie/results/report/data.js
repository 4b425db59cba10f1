"use strict";
// The page holds the result tables as they were written, and every number comes from them.
// Names reach the page only through textContent, so they can never become markup.
const { tables, metadata, columns, units, warnings, notes } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function rowsOf(name) {
  const rows = [];
  let row = [];
  for (const [, quoted, plain, end] of (tables[name] ?? "").matchAll(/(?:"((?:[^"]|"")*)"|([^\t\n]*))([\t\n])/g)) {
    row.push(plain ?? quoted.replaceAll('""', '"'));
    if (end === "\n") {
      rows.push(row);
      row = [];
    }
  }
  const [header, ...body] = rows;
  return body.map((cells) => Object.fromEntries(header.map((column, place) => [column, cells[place]])));
}

function bySample(name) {
  const found = new Map();
  for (const row of rowsOf(name)) {
    if (!found.has(row.sample)) found.set(row.sample, []);
    found.get(row.sample).push(row);
  }
  return found;
}

// The tables for spreadsheets put an apostrophe before text that would run as a formula.
const unescaped = (text) => text.replace(/^'(?='*[-=+@])/, "");
const once = (make) => {
  let made;
  return () => (made ??= make());
};

const twoPlaces = new Intl.NumberFormat("en", { style: "percent", minimumFractionDigits: 2 });
const oneDigit = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 1 });
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const twoDigitsSmall = new Intl.NumberFormat("en", { maximumSignificantDigits: 2, notation: "scientific" });
const wholeNumber = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
// A share that is not 0 is never shown as 0.
const percent = (cell) => (!cell ? "" : (+cell && Math.abs(cell) < 0.00005 ? oneDigit : twoPlaces).format(cell));
const chance = (cell) => (!cell ? "" : (+cell && cell < 0.0001 ? twoDigitsSmall : twoDigits).format(cell).toLowerCase());
const whole = (cell) => (!cell ? "" : wholeNumber.format(cell));
const between = (low, high) => (low ? `${percent(low)} to ${percent(high)}` : "");
// "By 3%" could be read as 3% of the share.
const points = (cell, low, high) => `${percent(cell)} points (${between(low, high)})`.replaceAll("%", "");
const addressOf = (name) => "#sample=" + encodeURIComponent(name);

const shares = bySample("proportions.tsv");
const qc = bySample("qc.tsv");
const samples = rowsOf("samples.tsv").map((row, number) => ({
  ...row,
  name: row.sample,
  state: row.status === "failed" ? "failed" : warnings[number] ? "flagged" : "passed",
  warning: row.status === "failed" ? row.message : warnings[number],
  note: notes[number],
  unit: units[number],
  metadata: metadata[number],
  shares: shares.get(row.sample) ?? [],
  qc: qc.get(row.sample)?.[0] ?? {},
}));

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

function addLink(parent, name, text = name) {
  add(parent, "a", text).href = addressOf(name);
}

for (const link of document.querySelectorAll("a[data-table]"))
  link.href = URL.createObjectURL(new Blob([tables[link.download]], { type: "text/tab-separated-values" }));
for (const link of document.querySelectorAll("a[data-figure]")) link.href = link.closest("figure").querySelector("img").src;
