// Builds elements. A string child becomes a text node, so users' text is never parsed as markup.

export const byId = (id) => document.getElementById(id);

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function show(element, visible) {
  element.toggleAttribute("hidden", !visible);
}

/** Leaves equal text alone: a screen reader would announce it again, and a selection would end. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function button(text, onClick, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, text);
  element.addEventListener("click", onClick);
  return element;
}

/**
 * Runs a panel's action, unless one is under way, and shows what came of it in the panel's own
 * `.outcome`. The action may resolve to a sentence, or to one and its warnings.
 */
export async function act(panel, action, waiting = "") {
  if (panel.ariaBusy === "true") return;
  const outcome = panel.querySelector(".outcome");
  const line = (kind, text) => html("p", { class: kind }, text);
  panel.ariaBusy = true;
  outcome.replaceChildren(line("muted", waiting));
  try {
    const [done = "", ...warnings] = [await action()].flat();
    outcome.replaceChildren(
      line("muted", done),
      ...warnings.map((w) => line("message warning", w)),
    );
  } catch (error) {
    outcome.replaceChildren(line("message error", error.message));
  }
  panel.ariaBusy = false;
}

/** Opens a dialog. If its opener is redrawn meanwhile, the focus returns to the replacement. */
export function openDialog(dialog) {
  const opener = document.activeElement;
  const list = opener.closest("[id]");
  const restore = () => opener.isConnected || focusNamed(list, opener.ariaLabel);
  dialog.addEventListener("close", restore, { once: true });
  dialog.showModal();
}

/** Replaces a list's rows, and keeps the focus on the button of the same name. */
export function replaceRows(list, rows) {
  const name = list.contains(document.activeElement) && document.activeElement.ariaLabel;
  list.replaceChildren(...rows);
  focusNamed(list, name);
}

function focusNamed(parent, name) {
  const buttons = name && parent ? [...parent.querySelectorAll("button")] : [];
  buttons.find((each) => each.ariaLabel === name)?.focus();
}

/** Makes a button ask again before it acts. Returns a function that withdraws the question. */
export function onConfirmed(element, question, action) {
  const text = element.textContent.trim();
  element.addEventListener("click", (event) => {
    if (element.textContent !== question) setText(element, question);
    else if (event.detail < 2) action();
  });
  // Neither a double click nor a held key is an answer.
  element.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  return () => setText(element, text);
}

export function onSubmit(form, listener) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    listener(event);
  });
}
