// The field for typing a label: known labels that match come first, and a new one last.

import { byId, html, show } from "./dom.js";
import { model } from "./model.js";

const MAX_MATCHES = 6;

const field = byId("other-label");
const list = byId("other-options");

let options = [];
let active = 0;
let caller;

export const isCompleting = () => !byId("other").hidden;

/** `choose` gets the label, and says whether it took it. `close` is called when the field goes. */
export function openCompletion(choose, close, text = "") {
  caller = { choose, close };
  if (!isCompleting()) field.value = text;
  show(byId("other"), true);
  field.focus();
  search();
}

export function closeCompletion() {
  show(byId("other"), false);
}

export function submitCompletion() {
  finish(options[active]);
}

function finish(label) {
  if (label && !caller.choose(label)) return;
  caller.close();
  closeCompletion();
}

function search() {
  const typed = field.value.trim().normalize("NFC");
  options = typed ? matches(typed) : [];
  const rows = options.map((label) => [label]);
  if (typed && !options.includes(typed)) {
    options.push(typed);
    rows.push([typed, html("span", { class: "tag" }, "new label")]);
  }
  list.replaceChildren(
    ...rows.map((parts, at) => html("li", { id: `other-option-${at}`, role: "option" }, ...parts)),
  );
  highlight(0);
}

function matches(typed) {
  const wanted = typed.toLowerCase();
  const rank = (label) => {
    if (label === typed) return 0;
    if (label.toLowerCase() === wanted) return 1;
    return label.toLowerCase().startsWith(wanted) ? 2 : 3;
  };
  const found = model.labels.filter((label) => label.toLowerCase().includes(wanted));
  return found.sort((a, b) => rank(a) - rank(b)).slice(0, MAX_MATCHES);
}

function highlight(index) {
  active = options.length ? (index + options.length) % options.length : 0;
  [...list.children].forEach((row, at) => row.setAttribute("aria-selected", at === active));
  field.setAttribute("aria-expanded", options.length > 0);
  field.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
}

field.addEventListener("input", search);

field.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "ArrowDown") highlight(active + 1);
  else if (event.key === "ArrowUp") highlight(active - 1);
  else if (event.key === "Enter") submitCompletion();
  else if (event.key === "Escape") finish();
  else return;
  event.preventDefault();
});

list.addEventListener("click", (event) => {
  const row = event.target.closest("li");
  if (row) finish(options[[...list.children].indexOf(row)]);
});
