// Groups of unlabelled examples that may be new labels. One action labels a group.

import * as api from "./api.js";
import { exampleRow } from "./browse.js";
import { act, byId, html, onSubmit, replaceRows } from "./dom.js";
import { count, plural } from "./format.js";
import { hasTags, on, readTruth, tell } from "./model.js";
import { onOpen } from "./views.js";

const panel = byId("discovery");
const typed = new Map(); // by group id, so that a label outlasts a reload of the groups

function load() {
  const look = async () => {
    const { groups, examined } = await api.discover();
    replaceRows(byId("groups"), groups.map(groupPanel));
    if (!examined) return "There are no unlabelled examples to look through.";
    const among = `among ${plural(examined, "unlabelled example")}`;
    return groups.length
      ? `${plural(groups.length, "group")} ${among}.`
      : `No group stands out ${among}.`;
  };
  act(panel, look, "Looking for groups…");
}

function groupPanel(group) {
  const { size, growth, words, nearest_label: nearest } = group;
  const name = hasTags() ? "Tags for them all" : "A label for them all";
  const field = html("input", {
    required: "",
    list: "known-labels",
    placeholder: name,
    "aria-label": name,
  });
  field.value = typed.get(group.id) ?? "";
  field.addEventListener("input", () => typed.set(group.id, field.value));
  const form = html(
    "form",
    { class: "row" },
    field,
    html("button", { class: "primary" }, `Label all ${count(size)}`),
  );
  const [recent, earlier] = [growth.last_week, growth.week_before].map(count);
  const facts = `${recent} came in the last week, and ${earlier} in the week before.`;
  const section = html(
    "section",
    { class: "panel group" },
    html(
      "header",
      {},
      html("h2", { class: "clipped" }, words.slice(0, 4).join(", ") || group.id),
      html("span", { class: "number" }, plural(size, "example")),
    ),
    html("p", { class: "muted" }, nearest ? `${facts} The nearest label is ${nearest}.` : facts),
    html("ol", { class: "list" }, ...group.samples.map(exampleRow)),
    html(
      "footer",
      { class: "stack" },
      form,
      html("div", { class: "outcome stack", role: "status" }),
    ),
  );
  onSubmit(form, () => act(section, () => labelAll(group, readTruth(field.value), form)));
  return section;
}

async function labelAll({ id, members }, truth, form) {
  const target = { [hasTags() ? "labels" : "label"]: truth };
  const events = members.map((each) => ({ id: each.id, if_version: each.version, ...target }));
  const { accepted, rejected, warnings } = await api.learnAll(events);
  tell("written");
  tell("bulk");
  if (accepted) {
    form.remove();
    typed.delete(id);
  }
  const left = `Left ${plural(rejected.length, "example")} unchanged.`;
  const refused = rejected.slice(0, 1).map(({ message }) => `${left} ${message}`);
  return [`Labelled ${plural(accepted, "example")}.`, ...refused, ...warnings];
}

onOpen("discover", load);
on("edited", () => panel.offsetParent && load());
byId("discovery-again").addEventListener("click", load);
