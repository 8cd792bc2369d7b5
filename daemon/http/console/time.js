// A field that shows a time in the reader's zone, and gives it in UTC as the daemon writes it.

export class TimeField {
  #input;
  #microseconds;
  #exact = null;

  /** The field shows whole seconds. `microseconds` are the digits that follow a typed time. */
  constructor(input, microseconds) {
    this.#input = input;
    this.#microseconds = microseconds;
    input.addEventListener("input", () => (this.#exact = null));
  }

  get value() {
    if (!this.#input.value) return "";
    const second = new Date(this.#input.value).toISOString().slice(0, 19);
    return this.#exact ?? `${second}.${this.#microseconds}Z`;
  }

  /** Keeps the time exactly, since one rename may share its second with other changes. */
  set value(time) {
    const date = new Date(time);
    const local = new Date(date - 60_000 * date.getTimezoneOffset());
    this.#input.value = local.toISOString().slice(0, 19);
    this.#exact = time;
  }
}
