// Changes one example, unless it has changed since the page saw it, and finds out what happened.

import * as api from "./api.js";
import { model, spell, tell, truthOf } from "./model.js";

const same = (one, other) => JSON.stringify(sorted(one)) === JSON.stringify(sorted(other));
const sorted = (truth) => (Array.isArray(truth) ? truth.toSorted() : truth);

/** `stale` says that the page was out of date, and `now` is then the example or null. */
export class WriteError extends Error {
  constructor(message, stale = false, now = null) {
    super(message);
    Object.assign(this, { stale, now });
  }
}

/** Gives a label, tags, or with null neither. Resolves to the warnings and the new version. */
export function setTruth({ id, version }, truth, confirmed = true) {
  const field = Array.isArray(truth) ? "labels" : "label";
  const event = truth === null ? { op: "unlabel" } : { [field]: truth, confirmed };
  const isDone = (now) =>
    now && same(truthOf(now), truth) && (truth === null || now.confirmed === confirmed);
  return write({ ...event, id, if_version: version }, isDone);
}

export const erase = ({ id, version }) =>
  write({ op: "forget", id, if_version: version }, (now) => !now);

async function write(event, isDone) {
  let warnings = [];
  let failure = null;
  try {
    ({ warnings } = await api.learn(event));
  } catch (error) {
    failure = error;
  }
  tell("written");
  if (failure?.code && !["conflict", "unavailable"].includes(failure.code)) {
    throw new WriteError(`It was not saved. ${failure.message}`);
  }
  // A reply may be lost after the write was made, so the stored example decides.
  const now = await api.example(event.id).catch(() => undefined);
  if (!failure || (now !== undefined && isDone(now))) {
    return { warnings, version: now && isDone(now) ? now.version : event.if_version };
  }
  if (failure.code === "conflict") throw new WriteError(staleMessage(now), true, now ?? null);
  const isKnown = now !== undefined && model.status?.lag === null;
  const outcome = isKnown
    ? "It was not saved."
    : "It may not have been saved; it is safe to try again.";
  throw new WriteError(`${outcome} ${failure.message}`);
}

function staleMessage(now) {
  if (now === null) return "It was not saved: the example has been erased.";
  const state = now && (truthOf(now) === null ? "unlabelled" : `labelled ${spell(truthOf(now))}`);
  const cause = "It was not saved: the example or a label's name was changed meanwhile.";
  return state ? `${cause} It is now ${state}.` : cause;
}
