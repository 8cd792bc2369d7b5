// The review queue: what waits, what was handled in this visit, and how to take that back.
// A suspect item has its stored `label` or `labels`; an unlabelled one has neither.

import * as api from "./api.js";
import { truthOf } from "./model.js";
import { setTruth, WriteError } from "./writes.js";

const BATCH = 20;
const MAX_LIMIT = 500;

export class Queue {
  items = [];
  position = 0;
  #handled = [];
  #handledAtLoad = 0;

  get current() {
    return this.items[this.position];
  }

  get canUndo() {
    return this.#handled.length > 0;
  }

  get skipped() {
    return this.#handled.filter(({ version }) => !version).length;
  }

  offerSkippedAgain() {
    this.#handled = this.#handled.filter(({ version }) => version);
    this.#handledAtLoad = 0;
  }

  /** Empties the queue at once, so that the reply swaps no item under a key press. */
  async load() {
    const earlier = this.items;
    this.items = [];
    this.position = 0;
    try {
      const { suspect, unlabeled } = await api.review(this.#limit());
      this.#handledAtLoad = this.#handled.length;
      for (const found of [suspect, unlabeled]) {
        this.items.push(...this.#unseen(found).slice(0, BATCH));
      }
    } catch (error) {
      this.items.push(...earlier);
      throw error;
    }
  }

  move(steps) {
    this.position = (this.position + steps + this.items.length) % this.items.length;
  }

  /** Returns the daemon's warnings. The item leaves the queue only once its label is durable. */
  async label(truth) {
    const item = this.current;
    const { warnings, version } = await setTruth(item, truth);
    this.#finish(item, version);
    return warnings;
  }

  pass() {
    this.#finish(this.current, null);
  }

  /** Makes the last handled item the current one again, and returns the daemon's warnings. */
  async undo() {
    const { item, version } = this.#handled.at(-1);
    let warnings = [];
    try {
      if (version) {
        const undone = await setTruth({ id: item.id, version }, truthOf(item), false);
        [warnings, item.version] = [undone.warnings, undone.version];
      } else if (!(await api.example(item.id))) {
        throw new WriteError("Nothing was undone: the example has been erased.", true);
      }
    } catch (error) {
      if (error.stale) this.#handled.pop();
      throw error;
    }
    this.#handled.pop();
    this.items.splice(this.position, 0, item);
    return warnings;
  }

  /** `version` is the example's after the write, or null if it was only skipped. */
  #finish(item, version) {
    this.#handled.push({ item, version });
    this.items = this.items.filter((other) => other !== item);
    if (this.position >= this.items.length) this.position = 0;
  }

  #unseen(found) {
    const handled = this.#handled.map(({ item }) => item);
    const seen = new Set([...this.items, ...handled].map((item) => item.id));
    return found.filter((item) => !seen.has(item.id));
  }

  /** The daemon offers again what was passed over, and with Kafka what was only just written. */
  #limit() {
    const mayReturn = ({ version }, index) => !version || index >= this.#handledAtLoad;
    return Math.min(BATCH + this.#handled.filter(mayReturn).length, MAX_LIMIT);
  }
}
