// What the page knows of its model. The panels listen here for changes.

export const model = { status: null, labels: [] };

const events = new EventTarget();

/**
 * "status" follows each poll, and "changed" a change of the model. "written" follows each of this
 * page's writes, "edited" those of the example dialog, and "bulk" its changes of many examples.
 */
export const on = (name, listener) => events.addEventListener(name, () => listener());
export const tell = (name) => events.dispatchEvent(new Event(name));

export const hasTags = () => model.status?.task === "tag";

/** An example's label, or its list of tags. It is null if it has neither. */
export const truthOf = (example) => example.labels ?? example.label ?? example.answer?.text ?? null;

export function spell(truth) {
  if (!Array.isArray(truth)) return truth ?? "";
  return truth.length ? truth.join(", ") : "no tags";
}

/** Reads what was typed for a label. Tags are separated by semicolons, as one may hold a comma. */
export function readTruth(typed) {
  const tidy = (text) => text.trim().normalize("NFC");
  if (!hasTags()) return tidy(typed);
  return [...new Set(typed.split(";").map(tidy).filter(Boolean))];
}
