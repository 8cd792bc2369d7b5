// "Try an input": reads a text, a vector or an image, and asks the daemon about it.

import { describeAnswer } from "./answer.js";
import * as api from "./api.js";
import { byId, setText, show } from "./dom.js";
import { onFile, readDataUri, readTyped } from "./inputs.js";
import { on } from "./model.js";

const TOP_K = 3;

const form = byId("try-form");
const field = byId("try-text");
const question = byId("try-question");
const preview = byId("try-preview");

let kind = null;
let latest = 0;
let repeat = null;

export function offerInput({ input, encoder }) {
  kind = input;
  const prompts = {
    vector: `A JSON array of ${encoder.dimensions} numbers`,
    context: "A passage that holds the answer",
  };
  const prompt = prompts[kind] ?? "A text to classify";
  show(question, kind === "context");
  setText(byId("try-prompt"), prompt);
  field.placeholder = prompt;
  show(byId("try-typed"), kind !== "image");
  show(byId("try-drop"), kind === "image");
  show(form, true);
}

async function ask(readInput) {
  const turn = ++latest;
  repeat = () => ask(readInput);
  let parts = [];
  let problem = "";
  byId("try-answer").ariaBusy = true;
  try {
    const request = { [kind]: await readInput(), top_k: TOP_K, explain: true };
    if (kind === "context") request.question = question.value;
    const reply = await api.predict(request);
    parts = describeAnswer(reply, await Promise.all(reply.neighbors.map(withInput)));
  } catch (error) {
    problem = error.message;
  }
  if (turn !== latest) return;
  show(byId("try-empty"), false);
  setText(byId("try-error"), problem);
  byId("try-answer").replaceChildren(...parts);
  byId("try-answer").ariaBusy = false;
}

/** A neighbour may have been forgotten since the answer; it is then shown by its id. */
async function withInput(neighbor) {
  const stored = await api.example(neighbor.id).catch(() => null);
  return { ...stored, ...neighbor };
}

async function readImage(file) {
  show(preview, false);
  const uri = await readDataUri(file);
  preview.src = uri;
  return uri;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  ask(() => readTyped(kind, field.value));
});

field.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) {
    form.requestSubmit();
  }
});

preview.addEventListener("load", () => show(preview, true));
onFile(byId("try-drop"), byId("try-file"), (file) => ask(() => readImage(file)));
on("edited", () => repeat?.());
