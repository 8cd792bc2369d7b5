// Numbers as the console writes them.

export const count = (number) => number.toLocaleString("en-GB");

export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const moment = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
