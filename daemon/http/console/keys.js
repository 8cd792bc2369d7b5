// Routes keys and clicks to a panel's buttons. A button's `aria-keyshortcuts` is its key.

/** `perform` gets the button's data attributes, and whether a key was pressed for it. */
export function bindKeys(panel, perform) {
  panel.addEventListener("click", (event) => {
    const button = event.target.closest("[aria-keyshortcuts]");
    // The second click of a double click would land on the next item.
    if (button && event.detail < 2) perform(button.dataset);
  });

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (panel.offsetParent === null || document.querySelector("dialog[open]")) return;
    if (event.key === "Escape") panel.focus();
    const button = buttonFor(panel, event);
    if (!button) return;
    event.preventDefault();
    if (!event.repeat) perform(button.dataset, true);
  });
}

function buttonFor(panel, { key, target }) {
  // The view's link has the focus after it is clicked, and Enter there still follows it.
  const onLink = target.matches("nav a") && key !== "Enter";
  const inReach = target === document.body || onLink || panel.contains(target);
  if (!inReach || target.matches("input")) return undefined;
  if (key === "Enter" && target.matches("button")) return target;
  return [...panel.querySelectorAll("[aria-keyshortcuts]")].find(
    (button) => button.getAttribute("aria-keyshortcuts").toLowerCase() === key.toLowerCase(),
  );
}
