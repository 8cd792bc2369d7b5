// The review panel: shows the queue's current item, and carries out what the user decides.

import { closeCompletion, openCompletion } from "./completion.js";
import { byId, html, setText, show } from "./dom.js";
import { inputOf, scoreParts } from "./example.js";
import { bindKeys } from "./keys.js";
import { Queue } from "./queue.js";

const panel = byId("review");
const queue = new Queue();

let afterWrite;
let drawnItem;
let loading = false;
let loadFailed = false;
let saving = false;

const actions = {
  accept: { possible: () => queue.current?.scores.length, run: () => choose(0) },
  other: { possible: () => queue.current, run: () => openCompletion(save, focusPanel) },
  keep: { possible: () => queue.current?.label, run: keep },
  skip: { possible: () => queue.current, run: skip },
  previous: { possible: () => queue.items.length > 1, run: () => move(-1) },
  next: { possible: () => queue.items.length > 1, run: () => move(1) },
  undo: { possible: () => queue.canUndo, run: undo },
  refresh: { possible: () => !loading, run: load },
};

export function startReview({ onWrite }) {
  afterWrite = onWrite;
  bindKeys(panel, perform);
  load();
}

/** While a write is under way nothing is done: a key would apply to an item not yet seen. */
function perform({ action, choice }) {
  if (saving || (action && !actions[action].possible())) return;
  closeCompletion();
  focusPanel();
  if (action) actions[action].run();
  else choose(Number(choice));
}

function focusPanel() {
  panel.focus();
}

function choose(index) {
  const score = queue.current?.scores[index];
  if (score) save(score.label);
}

function save(label) {
  const { id } = queue.current;
  write("The label was not saved.", async () => {
    report(`Labelled ${id} as ${label}.`, await queue.label(label));
  });
}

function keep() {
  const { id, label } = queue.current;
  write("The label was not confirmed.", async () => {
    report(`Kept the label of ${id}.`, await queue.label(label));
  });
}

function undo() {
  write("Nothing was undone.", async () => {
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

async function write(failure, change) {
  saving = true;
  draw();
  try {
    await change();
    afterWrite();
  } catch (error) {
    report("", [], `${failure} ${error.message}`);
  }
  saving = false;
  advance();
}

function advance() {
  if (queue.current || loading) draw();
  else load();
}

async function load() {
  if (loadFailed) setText(byId("review-error"), "");
  loading = true;
  loadFailed = false;
  const loaded = queue.load();
  draw();
  try {
    await loaded;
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
  for (const button of panel.querySelectorAll("[data-action]")) {
    button.disabled = !actions[button.dataset.action].possible();
  }
  if (item && item !== drawnItem) drawItem(item);
  drawnItem = item;
}

function emptyText() {
  if (loading) return "Looking for examples that are worth a label…";
  if (loadFailed) return "Press R to try again.";
  return (
    "Nothing to review. Unlabelled examples, and labels that look wrong, appear here." +
    " Press R to look again."
  );
}

function drawItem(item) {
  const reason = byId("review-reason");
  reason.className = item.label ? "tag warning" : "tag";
  if (item.label) reason.replaceChildren("Suspect: labelled ", html("strong", {}, item.label));
  else setText(reason, item.reason === "unfamiliar" ? "Unlabelled and unfamiliar" : "Unlabelled");
  setText(byId("review-id"), item.id);
  byId("review-input").replaceChildren(inputOf(item));
  byId("review-choices").replaceChildren(...item.scores.map(choiceButton));
}

function choiceButton(score, index) {
  const key = String(index + 1);
  const attributes = { class: "score", "data-choice": index, "aria-keyshortcuts": key };
  return html("button", attributes, html("kbd", {}, key), ...scoreParts(score));
}
