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
