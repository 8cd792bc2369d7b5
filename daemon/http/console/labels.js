// The table of labels.

import { byId, html, setText, show } from "./dom.js";
import { count, percent } from "./format.js";

const MAX_ROWS = 100;

const filter = byId("labels-filter");

let labels = [];

export function showLabels(rows) {
  labels = rows;
  draw();
}

function draw() {
  const wanted = filter.value.trim().normalize("NFC").toLowerCase();
  const matching = labels.filter((row) => row.label.toLowerCase().includes(wanted));
  byId("labels-rows").replaceChildren(...matching.slice(0, MAX_ROWS).map(tableRow));
  show(byId("labels-table"), matching.length);
  show(byId("labels-empty"), !labels.length);
  setText(byId("labels-note"), note(matching.length));
}

function note(matching) {
  if (labels.length && !matching) return "No label matches the filter.";
  if (matching <= MAX_ROWS) return "";
  return `The ${MAX_ROWS} largest of ${count(matching)} labels. Filter to find the others.`;
}

function tableRow({ label, examples, scored, accuracy }) {
  const cells = [count(examples), count(scored), percent(accuracy)];
  const name = html("th", { scope: "row" }, label);
  return html("tr", {}, name, ...cells.map((text) => html("td", {}, text)));
}

filter.addEventListener("input", draw);
