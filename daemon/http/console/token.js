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
  if (storedToken() !== null && refused !== storedToken()) return;
  if (form.hidden || storedToken() !== null) {
    sessionStorage.removeItem(KEY);
    setText(byId("token-error"), refused ? "The daemon did not accept that token." : "");
    showForm(true);
    field.focus();
  }
  await new Promise((resolve) => waiting.push(resolve));
}

/** The page shows again only once the daemon has taken a token, not when one is typed. */
export function acceptToken(sent) {
  if (form.hidden || sent === null || sent !== storedToken()) return;
  field.blur();
  showForm(false);
}

function showForm(visible) {
  show(form, visible);
  show(byId("panels"), !visible);
  if (visible) for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, field.value.trim());
  form.reset();
  setText(byId("token-error"), "");
  for (const resume of waiting.splice(0)) resume();
});
