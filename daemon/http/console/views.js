// The views, of which the address's fragment shows one.

import { show } from "./dom.js";

const links = [...document.querySelectorAll("nav a")];
const listeners = {};

/** Calls `load` each time that a view is opened. */
export function onOpen(name, load) {
  listeners[name] = load;
}

export function showView() {
  const current = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    show(document.getElementById(`${link.hash.slice(2)}-view`), link === current);
  }
  document.title = `${current.textContent} · everlearn`;
  listeners[current.hash.slice(2)]?.();
}
