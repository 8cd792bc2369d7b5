// Lists and searches the stored examples, and downloads them.

import * as api from "./api.js";
import { act, button, byId, html, onSubmit, show } from "./dom.js";
import { openExample } from "./editor.js";
import { inputOf } from "./example.js";
import { moment } from "./format.js";
import { on, spell, truthOf } from "./model.js";
import { onOpen } from "./views.js";

const PAGE = 25;

const panel = byId("browse");
const list = byId("browse-rows");

let filters = {};
let last = null;

function readFilters() {
  const value = (name) => byId(`browse-${name}`).value.trim() || null;
  const label = byId("browse-unlabeled").checked ? "" : value("label");
  return { search: value("search"), label, subject: value("subject") };
}

function load(after = null) {
  act(panel, async () => {
    if (after === null) filters = readFilters();
    const { examples, more } = await api.search({ ...filters, limit: PAGE, after });
    if (after === null) list.replaceChildren();
    list.append(...examples.map(exampleRow));
    last = examples.at(-1)?.id ?? last;
    show(byId("browse-more"), more);
    return list.children.length ? "" : "No example matches.";
  });
}

export function exampleRow(example) {
  const truth = truthOf(example) === null ? "unlabelled" : spell(truthOf(example));
  return html(
    "li",
    {},
    html("span", { class: "excerpt" }, inputOf(example)),
    ...("held" in example ? [html("span", { class: "tag clipped", title: truth }, truth)] : []),
    ...(example.time ? [html("span", { class: "number time" }, moment(example.time))] : []),
    button("Edit", () => openExample(example.id), { class: "small", "aria-label": `Edit ${example.id}` }),
  );
}

async function download(format) {
  const href = URL.createObjectURL(await api.exported({ ...readFilters(), format }));
  html("a", { href, download: `everlearn-export.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

onOpen("examples", load);
on("edited", () => panel.offsetParent && load());
onSubmit(byId("browse-form"), () => load());
byId("browse-more").addEventListener("click", () => load(last));
for (const each of panel.querySelectorAll("[data-format]")) {
  each.addEventListener("click", () => act(panel, () => download(each.dataset.format), "Exporting…"));
}
