// Starts the panels, and keeps them up to date while the tab is visible.

import * as api from "./api.js";
import { showCurve } from "./curve.js";
import { showOutage, showStatus } from "./header.js";
import { showLabels } from "./labels.js";
import { offerLabels } from "./completion.js";
import { startReview } from "./review.js";
import { offerInput } from "./trial.js";

const POLL_MS = 2000;

let timer;
let polling = false;
let shown = null;

async function update() {
  const status = await api.status();
  showStatus(status);
  offerInput(status);
  // The labels and the curve can be long, and they move only when one of these does.
  const current = JSON.stringify([status.model_version, status.quality]);
  if (current === shown) return;
  const [labels, points] = await Promise.all([api.labels(), api.quality()]);
  showLabels(labels);
  offerLabels(labels.map((row) => row.label));
  showCurve(points);
  shown = current;
}

async function poll() {
  if (polling || document.hidden) return;
  clearTimeout(timer);
  polling = true;
  try {
    await update();
  } catch (error) {
    shown = null;
    showOutage(error);
  }
  polling = false;
  timer = setTimeout(poll, POLL_MS);
}

document.addEventListener("visibilitychange", poll);
poll();
startReview({ onWrite: poll });
