// Lists and searches the stored examples, and downloads them.

import * as api from "./api.js";
import { act, button, byId, html, onSubmit, replaceRows, show } from "./dom.js";
import { openExample } from "./editor.js";
import { inputOf } from "./example.js";
import { moment } from "./format.js";
import { on, spell, truthOf } from "./model.js";
import { onOpen } from "./views.js";

const PAGE = 25;
const MAX_LIMIT = 200; // of one search

const panel = byId("browse");
const list = byId("browse-rows");

let filters = {};
let last = null;

function readFilters() {
  const value = (name) => byId(`browse-${name}`).value.trim() || null;
  const label = byId("browse-unlabeled").checked ? "" : value("label");
  return { search: value("search"), label, subject: value("subject") };
}

function load(after = null, limit = PAGE) {
  act(panel, async () => {
    if (after === null) filters = readFilters();
    const { examples, more } = await api.search({ ...filters, limit, after });
    if (after === null) replaceRows(list, examples.map(exampleRow));
    else list.append(...examples.map(exampleRow));
    last = examples.at(-1)?.id ?? last;
    show(byId("browse-more"), more);
    if (list.children.length) return "";
    const isFiltered = Object.values(filters).some((value) => value !== null);
    return isFiltered ? "No example matches." : "No example is stored yet.";
  });
}

/** Fetches as many rows as are shown, so that an edit far down the list keeps its place. */
function reload() {
  load(null, Math.min(Math.max(list.children.length, PAGE), MAX_LIMIT));
}

export function exampleRow(example) {
  const isLabeled = truthOf(example) !== null;
  const truth = isLabeled ? spell(truthOf(example)) : "unlabelled";
  const tag = html("span", { class: isLabeled ? "tag clipped" : "tag none", title: truth }, truth);
  return html(
    "li",
    {},
    html("span", { class: "excerpt" }, inputOf(example)),
    ...("held" in example ? [tag] : []),
    ...(example.time ? [html("span", { class: "number time" }, moment(example.time))] : []),
    button("Edit", () => openExample(example.id), {
      class: "small",
      "aria-label": `Edit ${example.id}`,
    }),
  );
}

async function download(format) {
  const href = URL.createObjectURL(await api.exported({ ...readFilters(), format }));
  html("a", { href, download: `everlearn-export.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

onOpen("examples", load);
on("edited", () => panel.offsetParent && reload());
onSubmit(byId("browse-form"), () => load());
byId("browse-more").addEventListener("click", () => load(last));
for (const each of panel.querySelectorAll("[data-format]")) {
  each.addEventListener("click", () =>
    act(panel, () => download(each.dataset.format), "Exporting…"),
  );
}
