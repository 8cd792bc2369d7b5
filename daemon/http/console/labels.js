// The table of labels, and the dialog that renames, merges or retires one.

import * as api from "./api.js";
import {
  act,
  button,
  byId,
  html,
  onConfirmed,
  onSubmit,
  openDialog,
  replaceRows,
  setText,
  show,
} from "./dom.js";
import { count, percent, plural } from "./format.js";
import { model, tell } from "./model.js";

const MAX_ROWS = 100;

const filter = byId("labels-filter");
const dialog = byId("renamer");
const newName = byId("renamer-name");
const resetRetire = onConfirmed(byId("renamer-retire"), "Yes, take it off them all", () =>
  applyRule({ op: "retire" }),
);

let labels = [];
let renamed = null;

export function showLabels(rows) {
  labels = rows;
  draw();
}

function draw() {
  const wanted = filter.value.trim().normalize("NFC").toLowerCase();
  const matching = labels.filter((row) => row.label.toLowerCase().includes(wanted));
  replaceRows(byId("labels-rows"), matching.slice(0, MAX_ROWS).map(tableRow));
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
  cells.push(
    button("Rename", () => openRenamer(label), { class: "small", "aria-label": `Rename ${label}` }),
  );
  return html("tr", {}, name, ...cells.map((text) => html("td", {}, text)));
}

function openRenamer(label) {
  renamed = newName.value = label;
  setText(byId("renamer-title"), `Rename ${label}`);
  resetRetire();
  dialog.querySelector(".outcome").replaceChildren();
  show(byId("renamer-form"), true);
  nameTheAction();
  openDialog(dialog);
  newName.select();
}

const wantedName = () => newName.value.trim().normalize("NFC");

function nameTheAction() {
  const merges = wantedName() !== renamed && model.labels.includes(wantedName());
  setText(byId("renamer-save"), merges ? "Merge the two" : "Rename");
  byId("renamer-save").disabled = !wantedName() || wantedName() === renamed;
}

function applyRule(rule) {
  act(dialog, async () => {
    // The list may be two seconds old, and a rename must not turn into a merge unseen.
    const known = (await api.labels()).map((row) => row.label);
    const wasKnown = model.labels.includes(rule.to);
    model.labels = known;
    nameTheAction();
    if (!known.includes(renamed))
      throw new Error("Nothing was changed: that label has gone meanwhile.");
    if (known.includes(rule.to) !== wasKnown)
      throw new Error("Nothing was changed: the labels changed meanwhile.");
    const { effects, warnings } = await api.learn({ ...rule, label: renamed });
    show(byId("renamer-form"), false);
    byId("renamer-close").focus();
    tell("written");
    tell("bulk");
    const changed = effects && plural(effects.labeled + effects.unlabeled, "example");
    return [changed ? `Changed ${changed}. History can take that back.` : "Sent.", ...warnings];
  });
}

filter.addEventListener("input", draw);
newName.addEventListener("input", nameTheAction);
onSubmit(byId("renamer-form"), () => applyRule({ op: "rename", to: wantedName() }));
byId("renamer-close").addEventListener("click", () => dialog.close());
