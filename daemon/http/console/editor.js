// The dialog for one stored example: correct its label, take that off, or erase the example.

import * as api from "./api.js";
import { act, byId, html, onConfirmed, onSubmit, openDialog, setText, show } from "./dom.js";
import { inputOf } from "./example.js";
import { moment } from "./format.js";
import { model, readTruth, spell, tell, truthOf } from "./model.js";
import { erase, setTruth } from "./writes.js";

const dialog = byId("editor");
const field = byId("editor-label");
const resetEraser = onConfirmed(byId("editor-erase"), "Erase for good", () =>
  change(erase, "Erased."),
);

let shown = null;

export function openExample(id) {
  draw(null);
  setText(byId("editor-id"), `Example ${id}`);
  openDialog(dialog);
  act(dialog, async () => {
    await load(id);
    field.select();
    if (!shown) throw new Error("This example is no longer stored.");
  });
}

async function load(id) {
  const example = await api.example(id);
  draw(example, example ? (await api.history({ id })).versions : []);
}

function draw(example, versions = []) {
  shown = example;
  show(byId("editor-form"), example);
  show(byId("editor-truth"), model.status.input !== "context");
  byId("editor-input").replaceChildren(...(example ? [inputOf(example)] : []));
  byId("editor-versions").replaceChildren(
    ...versions.toReversed().filter(isOfNote).map(versionRow),
  );
  show(byId("editor-history"), byId("editor-versions").children.length);
  resetEraser();
  if (!example) return;
  const facts = { subject: example.subject, ...example.features };
  const told = Object.entries(facts).filter(([, value]) => value !== null);
  setText(byId("editor-facts"), told.map((fact) => fact.join(": ")).join(" · "));
  field.value = [truthOf(example) ?? []].flat().join("; ");
  byId("editor-unlabel").disabled = truthOf(example) === null;
}

const isOfNote = ({ part, state }) => part === "label" || state !== "current";

function versionRow(version) {
  const value =
    version.part === "label"
      ? spell(truthOf(version)) || "no label"
      : (version.subject ?? version.text);
  return html(
    "li",
    {},
    html("span", { class: "excerpt" }, value ?? "another input"),
    html("span", { class: "tag" }, `${version.part}, ${version.state}`),
    html("span", { class: "number" }, moment(version.time)),
  );
}

function change(write, done) {
  const example = shown;
  act(dialog, async () => {
    try {
      const { warnings } = await write(example);
      await load(example.id);
      return [done, ...warnings];
    } catch (error) {
      if (error.stale) await load(example.id);
      throw error;
    } finally {
      tell("edited");
    }
  });
}

onSubmit(byId("editor-form"), () =>
  change((each) => setTruth(each, readTruth(field.value)), "Saved."),
);
byId("editor-unlabel").addEventListener("click", () =>
  change((each) => setTruth(each, null), "The label is taken off."),
);
byId("editor-close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || draw(null));
