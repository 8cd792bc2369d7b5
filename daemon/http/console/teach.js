// Teaches the model: one typed example, or a whole file.

import * as api from "./api.js";
import { act, byId, onSubmit, setText, show } from "./dom.js";
import { count, plural } from "./format.js";
import { onFile, readDataUri, readTyped } from "./inputs.js";
import { hasTags, model, on, readTruth, spell, tell } from "./model.js";

const SHOWN_REJECTIONS = 5;

const text = byId("teach-text");
const image = byId("teach-image");
const label = byId("teach-label");

let file = null;

on("status", () => {
  const { input } = model.status;
  show(byId("teach"), input !== "context");
  show(text, input !== "image");
  show(image, input === "image");
  text.placeholder =
    input === "vector" ? "A JSON array of numbers" : "A text, or a description of the label";
  label.required = !hasTags();
  for (const each of document.querySelectorAll(".truth-name")) {
    setText(each, hasTags() ? "Tags, separated by semicolons" : "Label");
  }
});

async function teach() {
  const { input } = model.status;
  if (input === "image" && !image.files.length) throw new Error("Choose an image first.");
  const given =
    input === "image" ? await readDataUri(image.files[0]) : readTyped(input, text.value);
  const truth = readTruth(label.value);
  const { warnings } = await api.learn({ [input]: given, [hasTags() ? "labels" : "label"]: truth });
  text.value = image.value = "";
  (input === "image" ? image : text).focus();
  tell("written");
  tell("edited");
  return [`Learned as ${spell(truth)}.`, ...warnings];
}

async function sendFile() {
  const columns = {
    text_column: byId("file-text").value || null,
    label_column: byId("file-label").value || null,
  };
  if (byId("file-unlabeled").checked) columns.label_column = "";
  try {
    const { accepted, rejected, warnings, effects } = await api.learnFile(file, {
      name: file.name,
      ...columns,
    });
    const refusals = rejected
      .slice(0, SHOWN_REJECTIONS)
      .map((each) => `Line ${each.line ?? 1}: ${each.message}`);
    const taken = `${plural(accepted, "row")} accepted${describeEffects(effects)}`;
    const summary = `${file.name}: ${taken}. ${count(rejected.length)} rejected.`;
    return [summary, ...refusals, ...warnings.map(inPageWords)];
  } catch (error) {
    byId("file-columns").open = true;
    throw new Error(inPageWords(error.message));
  } finally {
    tell("written");
    tell("edited");
  }
}

function describeEffects(effects) {
  const names = { labeled: "labelled", unlabeled: "unlabelled", held: "waiting for their input" };
  const told = Object.entries(names)
    .filter(([effect]) => effects?.[effect])
    .map(([effect, name]) => `${count(effects[effect])} ${name}`);
  return told.length ? `: ${told.join(", ")}` : "";
}

/** The daemon words its advice for the command line. */
function inPageWords(message) {
  return message
    .replaceAll("pass --label-column ''", "tick “It has no labels”")
    .replace(/ \(or --vector-column\)/, "")
    .replace(/--(text|label)-column/g, (_, name) => `“Column of the ${name}”`);
}

const learnFile = () => file && act(byId("file"), sendFile, `Learning ${file.name}…`);

onSubmit(byId("teach-form"), () => act(byId("teach"), teach));
onSubmit(byId("file-form"), learnFile);
onFile(byId("file-drop"), byId("file-picker"), (chosen) => {
  file = chosen;
  byId("file-picker").value = "";
  byId("file-again").disabled = false;
  learnFile();
});
