// The review panel: shows the queue's current item, and carries out what the user decides.

import * as api from "./api.js";
import { closeCompletion, isCompleting, openCompletion, submitCompletion } from "./completion.js";
import { byId, html, setText, show } from "./dom.js";
import { inputOf, scoreParts } from "./example.js";
import { plural } from "./format.js";
import { bindKeys } from "./keys.js";
import { hasTags, model, on, spell, truthOf } from "./model.js";
import { Queue } from "./queue.js";

const RELOAD_MS = 30_000; // of an empty queue, while only the labelled examples change

const panel = byId("review");
const queue = new Queue();

let drawnItem;
let choices = []; // the drawn item's scores, and then the tags that it has beyond those
let chosen = new Set(); // of its tags
let loaded = { at: 0, examples: {} };
let loading = false;
let loadFailed = false;
let saving = false;

const actions = {
  accept: { possible: () => queue.current && (hasTags() || choices.length), run: accept },
  other: { possible: () => queue.current || saving, run: () => askForLabel() },
  keep: { possible: () => queue.current && truthOf(queue.current), run: keep },
  skip: { possible: () => queue.current, run: skip },
  previous: { possible: () => queue.items.length > 1, run: () => move(-1) },
  next: { possible: () => queue.items.length > 1, run: () => move(1) },
  undo: { possible: () => queue.canUndo, run: undo },
  refresh: { possible: () => !loading, run: refresh },
};

export function startReview() {
  if (hasTags()) setText(byId("accept-text"), "Save tags");
  bindKeys(panel, perform);
  on("status", lookAgain);
  on("status", offerStart);
  on("changed", hideIfErased);
  on("bulk", load);
  load();
}

/** While a write is under way only typing may start: a key would apply to an item not yet seen. */
function perform({ action, choice }, byKey = false) {
  if (isCompleting() && action === "accept") return submitCompletion();
  if (isCompleting() && byKey) return askForLabel();
  if ((saving || loading) && action === "other") return askForLabel();
  if (saving || (action && !actions[action].possible())) return;
  closeCompletion();
  panel.focus();
  if (action) actions[action].run();
  else choose(Number(choice));
}

function askForLabel(text) {
  openCompletion(takeTyped, () => panel.focus(), text);
}

function takeTyped(label) {
  if (saving || !queue.current) return false;
  if (hasTags()) toggle(label, true);
  else save(label, () => askForLabel(label));
  return true;
}

function accept() {
  if (hasTags()) save([...chosen]);
  else choose(0);
}

function choose(index) {
  if (!queue.current || !choices[index]) return;
  const { label } = choices[index];
  if (hasTags()) toggle(label, !chosen.has(label));
  else save(label);
}

function toggle(tag, applies) {
  if (applies) chosen.add(tag);
  else chosen.delete(tag);
  drawChoices();
}

function save(truth, onFailure) {
  const { id } = queue.current;
  write(async () => {
    const isNew = [truth].flat().some((label) => !model.labels.includes(label));
    report(`Labelled ${id} as ${spell(truth)}.`, await queue.label(truth));
    if (isNew) load(); // so that the new label is among the suggestions
  }, onFailure);
}

function keep() {
  const item = queue.current;
  write(async () => report(`Kept the label of ${item.id}.`, await queue.label(truthOf(item))));
}

function undo() {
  write(async () => {
    const warnings = await queue.undo();
    report(`Undone: ${queue.current.id} is as it was.`, warnings);
  });
}

function skip() {
  report(`Skipped ${queue.current.id}.`);
  queue.pass();
  advance();
}

function move(steps) {
  queue.move(steps);
  draw();
}

function refresh() {
  if (!queue.current) queue.offerSkippedAgain();
  load();
}

async function write(change, onFailure) {
  saving = true;
  draw();
  try {
    await change();
  } catch (error) {
    report("", [], error.message);
    if (error.stale) load();
    else onFailure?.();
  }
  saving = false;
  advance();
}

function advance() {
  if (queue.current || loading) draw();
  else load();
}

function offerStart() {
  const { labeled, unlabeled } = model.status.examples;
  show(byId("review-start"), labeled + unlabeled === 0);
}

function lookAgain() {
  const { examples } = model.status;
  const isDue = examples.labeled !== loaded.examples.labeled && Date.now() - loaded.at > RELOAD_MS;
  const isIdle = !(queue.current || loading || saving || loadFailed);
  if (isIdle && (isDue || examples.unlabeled > loaded.examples.unlabeled)) load();
  else loaded.examples.unlabeled = Math.min(loaded.examples.unlabeled, examples.unlabeled);
}

/** The item keeps its place, so that no other is swapped in under a key press. */
async function hideIfErased() {
  const item = queue.current;
  if (!item || item.isErased || (await api.example(item.id).catch(() => true))) return;
  Object.assign(item, { isErased: true, text: "This example has been erased.", image: null });
  drawnItem = null;
  draw();
}

async function load() {
  if (loading) return;
  if (loadFailed) setText(byId("review-error"), "");
  loading = true;
  loadFailed = false;
  loaded = { at: Date.now(), examples: { ...model.status.examples } };
  const arrived = queue.load();
  draw();
  try {
    await arrived;
  } catch (error) {
    loadFailed = true;
    setText(byId("review-error"), `The queue was not loaded. ${error.message}`);
  }
  loading = false;
  draw();
}

function report(done, warnings = [], error = "") {
  setText(byId("review-done"), done);
  setText(byId("review-warning"), warnings.join(" "));
  setText(byId("review-error"), error);
}

function draw() {
  const item = queue.current;
  panel.ariaBusy = saving;
  show(byId("review-item"), item);
  show(byId("review-empty"), !item);
  setText(byId("review-empty"), item ? "" : emptyText());
  setText(byId("review-position"), item ? `${queue.position + 1} of ${queue.items.length}` : "");
  if (item && item !== drawnItem) drawItem(item);
  if (!item) byId("review-input").replaceChildren();
  drawnItem = item;
  for (const button of panel.querySelectorAll("[data-action]")) {
    button.disabled = !actions[button.dataset.action].possible();
  }
}

function emptyText() {
  if (loading) return "Looking for examples that are worth a label…";
  if (loadFailed) return "Press R to try again.";
  if (queue.skipped)
    return `You have skipped ${plural(queue.skipped, "example")}. Press R to see them again.`;
  return "Nothing to review. Unlabelled examples, and labels that look wrong, appear here.";
}

function drawItem(item) {
  const [reason, truth] = [byId("review-reason"), truthOf(item)];
  reason.className = truth ? "tag warning" : "tag";
  if (truth) reason.replaceChildren("Looks wrong: labelled ", html("strong", {}, spell(truth)));
  else setText(reason, item.reason === "unfamiliar" ? "Unlabelled and unfamiliar" : "Unlabelled");
  setText(byId("review-id"), item.id);
  byId("review-input").replaceChildren(inputOf(item));
  choices = [...item.scores];
  chosen = new Set(item.suggested);
  drawChoices();
}

function drawChoices() {
  const others = [...chosen].filter((label) => !choices.some((each) => each.label === label));
  choices.push(...others.map((label) => ({ label, probability: null })));
  byId("review-choices").replaceChildren(...choices.map(choiceButton));
}

function choiceButton(score, index) {
  const key = String(index + 1);
  const attributes = { class: "score", "data-choice": index, "aria-keyshortcuts": key };
  if (hasTags()) attributes["aria-pressed"] = chosen.has(score.label);
  return html("button", attributes, html("kbd", {}, key), ...scoreParts(score));
}
