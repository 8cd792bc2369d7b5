// Asks for the bearer token, and keeps it for as long as the tab is open.

import { byId, setText, show } from "./dom.js";

// Daemons behind different path prefixes share an origin, and so a storage.
const KEY = `everlearn.token:${location.pathname}`;

const form = byId("token-form");
const field = byId("token");
const waiting = [];

export const storedToken = () => sessionStorage.getItem(KEY);

/** Resolves once there is another token to try. `refused` is null if none was sent. */
export async function askForToken(refused) {
  if (form.hidden) {
    if (refused !== storedToken()) return;
    sessionStorage.removeItem(KEY);
    setText(byId("token-error"), refused ? "The daemon did not accept that token." : "");
    showForm(true);
    field.focus();
  }
  await new Promise((resolve) => waiting.push(resolve));
}

function showForm(visible) {
  show(form, visible);
  show(byId("panels"), !visible);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, field.value.trim());
  form.reset();
  field.blur();
  showForm(false);
  for (const resume of waiting.splice(0)) resume();
});
