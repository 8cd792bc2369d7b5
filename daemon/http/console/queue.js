// The review queue: what waits, what was handled in this visit, and how to take that back.
// A suspect item has its stored `label`; an unlabelled one has none.

import * as api from "./api.js";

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
  async label(label) {
    const item = this.current;
    const warnings = await api.learn({ id: item.id, label, confirmed: true });
    this.#finish(item, true);
    return warnings;
  }

  pass() {
    this.#finish(this.current, false);
  }

  /** Makes the last handled item the current one again, and returns the daemon's warnings. */
  async undo() {
    const { item, written } = this.#handled.at(-1);
    const { id, label } = item;
    const event = label === undefined ? { op: "unlabel", id } : { id, label, confirmed: false };
    const warnings = written ? await api.learn(event) : [];
    this.#handled.pop();
    this.items.splice(this.position, 0, item);
    return warnings;
  }

  #finish(item, written) {
    this.#handled.push({ item, written });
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
    const mayReturn = ({ written }, index) => !written || index >= this.#handledAtLoad;
    return Math.min(BATCH + this.#handled.filter(mayReturn).length, MAX_LIMIT);
  }
}
