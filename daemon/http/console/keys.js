// Routes keys and clicks to a panel's buttons. A button's `aria-keyshortcuts` is its key.

/** `perform` gets the button's data attributes. */
export function bindKeys(panel, perform) {
  panel.addEventListener("click", (event) => {
    const button = event.target.closest("[aria-keyshortcuts]");
    // The second click of a double click would land on the next item's label.
    if (button && !(event.detail > 1 && button.dataset.choice)) perform(button.dataset);
  });

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (panel.offsetParent === null) return;
    if (event.key === "Escape") panel.focus();
    const button = buttonFor(panel, event);
    if (!button) return;
    event.preventDefault();
    if (!event.repeat) perform(button.dataset);
  });
}

function buttonFor(panel, { key, target }) {
  const inReach = target === document.body || panel.contains(target);
  if (!inReach || target.matches("input")) return undefined;
  if (key === "Enter" && target.matches("button")) return target;
  return [...panel.querySelectorAll("[aria-keyshortcuts]")].find(
    (button) => button.getAttribute("aria-keyshortcuts").toLowerCase() === key.toLowerCase(),
  );
}
