// Numbers as the console writes them.

export const count = (number) => number.toLocaleString("en-GB");

export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
