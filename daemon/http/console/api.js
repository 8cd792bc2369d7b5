// Calls the daemon. Paths are relative to the page, which may sit behind a path prefix.

import { askForToken, storedToken } from "./token.js";

// A daemon that hangs should show as unreachable soon, but a review or a write may take a while.
const STATUS_TIMEOUT_MS = 10_000;
const TIMEOUT_MS = 120_000;

export const status = () => call("status", { timeout: STATUS_TIMEOUT_MS });
export const labels = async () => (await call("labels")).labels;
export const quality = async () => (await call("quality")).points;
export const review = (limit) => call(`review?limit=${limit}`);
export const example = (id) => call(`examples?id=${encodeURIComponent(id)}`);
export const predict = (request) => call("predict", { message: request });

/** Writes one event and returns its warnings. Throws if the daemon rejects it. */
export async function learn(event) {
  const { rejected, warnings } = await call("examples", { message: event });
  if (rejected.length) throw new Error(rejected[0].message);
  return warnings;
}

async function call(path, options = {}) {
  const token = storedToken();
  const response = await send(path, token, options);
  if (response.status === 401) {
    await askForToken(token);
    return call(path, options);
  }
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw new Error(
    reply?.error?.message ?? `The daemon cannot be reached (status ${response.status}).`,
  );
}

async function send(path, token, { message, timeout = TIMEOUT_MS }) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const request = { headers, signal: AbortSignal.timeout(timeout) };
  if (message) {
    headers["Content-Type"] = "application/json";
    Object.assign(request, { method: "POST", body: JSON.stringify(message) });
  }
  try {
    return await fetch(`v1/${path}`, request);
  } catch (cause) {
    const problem = cause.name === "TimeoutError" ? "did not answer in time" : "cannot be reached";
    throw new Error(`The daemon ${problem}.`, { cause });
  }
}
