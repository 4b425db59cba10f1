// One sample's sheet. The address alone says which is shown, so Back and reload cannot mix two samples.
const excess = once(() => bySample("excess.tsv"));
const amounts = once(() => new Map([...bySample("genome_equivalents.tsv")].map(([name, rows]) => [unescaped(name), rows])));
const courses = once(() => rowsOf("courses.tsv"));
const ROWS_ON_A_PAGE = 44;

function draw(parent, tag, attributes) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function axisOf(rows) {
  const values = rows.flatMap((row) => [+row.proportion, +row.ci_high]);
  const rough = (Math.max(...values) - Math.min(0, ...values)) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.floor(Math.min(0, ...values) / step);
  const last = Math.ceil(Math.max(...values) / step - 1e-9);
  const ticks = Array.from({ length: last - first + 1 }, (_, number) => (first + number) * step);
  return { ticks, place: (share) => `${8 + (84 * (share / step - first)) / (last - first)}%` };
}

function addTrack(cell, axis, row) {
  const track = draw(cell, "svg", { class: "track", "aria-hidden": true });
  for (const x of axis.ticks.map(axis.place)) draw(track, "line", { class: "grid", x1: x, x2: x, y1: 0, y2: "100%" });
  if (row.ci_low)
    draw(track, "line", { class: "interval", x1: axis.place(row.ci_low), x2: axis.place(row.ci_high), y1: "50%", y2: "50%" });
  if (row.proportion) draw(track, "circle", { cx: axis.place(row.proportion), cy: "50%", r: 3.5 });
}

function detection(row) {
  if (row.detected !== "true") return row.detected ? "no" : "";
  return +row.proportion < +row.detection_limit ? "yes*" : "yes";
}

const SHEET_COLUMNS = [
  ["estimate", (row) => percent(row.proportion ?? row.unexplained)],
  ["95% interval", (row) => between(row.ci_low, row.ci_high)],
  ["detected", detection],
  ["limit", (row) => percent(row.detection_limit)],
  ["genomes per ml", (row) => whole(row.per_ml)],
  ["controls' median", (row) => percent(row.control_median)],
  ["excess", (row) => percent(row.excess)],
  ["q", (row) => chance(row.q_value)],
  ["elevated", (row) => ({ true: "yes", false: "no" })[row.elevated] ?? ""],
];

function addEstimates(sheet, sample) {
  const byType = new Map(sample.shares.map((row) => [row.cell_type, row]));
  for (const row of excess().get(sample.name) ?? []) byType.set(row.cell_type, { ...byType.get(row.cell_type), ...row });
  if (byType.has("unexplained")) byType.get("unexplained").unexplained = sample.unexplained;
  for (const { cell_type, per_ml } of amounts().get(sample.name) ?? [])
    byType.set(unescaped(cell_type), { ...byType.get(unescaped(cell_type)), per_ml });
  const rows = [...byType.values()].sort((a, b) => (b.proportion ?? -Infinity) - (a.proportion ?? -Infinity) || 0);
  const shown = SHEET_COLUMNS.filter(([, text]) => rows.some(text));
  const axis = axisOf(sample.shares);
  const box = add(sheet, "div", "", "wide");
  box.tabIndex = 0;
  const table = add(box, "table", "", "estimates");
  const heading = add(add(table, "thead"), "tr");
  add(heading, "th", "cell type");
  for (const [name] of shown) add(heading, "th", name, "number");
  const scale = draw(add(heading, "th", "", "plot"), "svg", { class: "track" });
  for (const tick of axis.ticks)
    draw(scale, "text", { x: axis.place(tick), y: "80%" }).textContent = `${+(100 * tick).toPrecision(3)}%`;
  const body = add(table, "tbody");
  rows.forEach((row, rank) => {
    const isElevated = row.elevated === "true";
    const line = add(body, "tr", "", isElevated ? "strong" : rank >= ROWS_ON_A_PAGE ? "screen-only" : "");
    add(line, "th", row.cell_type);
    for (const [, text] of shown) add(line, "td", text(row), "number");
    addTrack(add(line, "td", "", "plot"), axis, row);
  });
  if (rows.length > ROWS_ON_A_PAGE) add(sheet, "p", "The smaller shares are in proportions.tsv.", "muted print-only");
}

function addFacts(sheet, sample) {
  const isFitted = sample.shares.length > 0;
  const facts = [
    ...columns.map((name, place) => [name, sample.metadata[place]]),
    [sample.unit, isFitted && whole(sample.fragments)],
    ["markers covered", isFitted && whole(sample.regions_covered)],
    ["unexplained", percent(sample.unexplained)],
    ["failed conversion", percent(sample.qc.conversion_failure)],
    ["reads dropped", percent(sample.qc.dropped_share)],
    ["fragment length", whole(sample.qc.fragment_length)],
    ["sex by reads", sample.qc.sex],
    ["model", sample.model],
  ];
  const described = add(sheet, "dl");
  for (const [name, value] of facts.filter(([, value]) => value)) {
    const fact = add(described, "div");
    add(fact, "dt", name);
    add(fact, "dd", value);
  }
}

function addVerdict(sheet, sample) {
  const rows = excess().get(sample.name);
  if (!rows) return;
  const note = rows[0].note;
  if (!rows[0].excess) return add(sheet, "p", `Healthy controls: ${note}.`, "flagged");
  const found = rows
    .filter((row) => row.elevated === "true")
    .map((row) => `${row.cell_type}, by ${points(row.excess, row.excess_low, row.excess_high)}`);
  const verdict = found.length ? `Above the healthy controls: ${found.join("; ")}.` : "Nothing is above the healthy controls.";
  add(sheet, "p", note ? `${verdict} This is ${note}.` : verdict, found.length ? "verdict strong" : "verdict");
}

function addCourse(sheet, sample) {
  const namesIn = (row) => [unescaped(row.sample), ...unescaped(row.sample).split(", ")];
  const own = courses().filter((row) => namesIn(row).includes(sample.name));
  if (!own.length) return;
  const line = add(sheet, "p", `Visits of ${unescaped(own[0].subject)}:`);
  for (const visit of courses().filter((row) => row.subject === own[0].subject && row.cell_type === own[0].cell_type)) {
    line.append(" ");
    const name = namesIn(visit).find((name) => shares.has(name));
    if (visit.time === own[0].time) add(line, "b", unescaped(visit.time));
    else addLink(line, name, unescaped(visit.time));
    line.append(";");
  }
  const changes = own
    .filter((row) => row.changed === "true")
    .map((row) => `${unescaped(row.cell_type)} by ${points(row.change, row.change_low, row.change_high)}`);
  line.lastChild.replaceWith(".");
  if (changes.length) line.append(` Changed since the visit before by more than sampling error, which can happen in health too: ${changes.join("; ")}.`);
  else if (own[0].q_value) line.append(" No change since the visit before exceeds sampling error.");
}

function sheetOf(sample) {
  const sheet = document.createElement("article");
  add(sheet, "h2", sample.name).tabIndex = -1;
  if (sample.warning) add(sheet, "p", `${sample.state === "failed" ? "Failed" : "Flagged"}: ${sample.warning}`, sample.state);
  addVerdict(sheet, sample);
  addFacts(sheet, sample);
  addCourse(sheet, sample);
  if (sample.shares.length) addEstimates(sheet, sample);
  if (sample.note) add(sheet, "p", `Note: ${sample.note}.`, "muted");
  for (const part of byId("legend").content.children)
    if (part.matches(".source") || sample.shares.length) sheet.append(part.cloneNode(true));
  return sheet;
}

function showAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const number = samples.findIndex((sample) => sample.name === address.get("sample"));
  const shown = address.has("sheets") ? matching() : number >= 0 ? [samples[number]] : [];
  const wasOnSheets = byId("cohort").hidden;
  byId("cohort").hidden = shown.length > 0;
  byId("sheets").hidden = !shown.length;
  byId("articles").replaceChildren(...shown.map(sheetOf));
  byId("unknown").hidden = !address.has("sample") || number >= 0;
  byId("chosen").value = number >= 0 ? number : "";
  document.title = number >= 0 ? `${samples[number].name}: streamfie report` : "streamfie report";
  for (const [id, neighbour] of [["previous", samples[number - 1]], ["next", samples[number + 1]]]) {
    byId(id).hidden = number < 0 || !neighbour;
    byId(id).href = neighbour ? addressOf(neighbour.name) : "#";
  }
  if (shown.length) {
    scrollTo(0, 0);
    if (document.activeElement !== byId("chosen")) byId("articles").querySelector("h2").focus({ preventScroll: true });
  } else if (wasOnSheets) (byId(location.hash.slice(1)) ?? document.body).scrollIntoView();
}

samples.forEach((sample, number) => (add(byId("chosen"), "option", sample.name).value = number));
byId("chosen").onchange = ({ target }) => (location.hash = target.value ? addressOf(samples[target.value].name) : "samples");
byId("print").onclick = () => print();
addEventListener("hashchange", showAddress);
// A browser may refill the menus and the search box as it returns to the page.
addEventListener("pageshow", () => {
  showList();
  showAddress();
});
showAddress();
